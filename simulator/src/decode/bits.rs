//! Moves, logic, shifts and bit fields.

use super::{Decoded, Statement, lanes, unknown};
use crate::numeric::types::Type;
use crate::program::Op;

/// A mask of the low `count` bits. `count` may exceed 64.
fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn mov(s: &mut Statement) -> Decoded {
    let (len, ty) = s.vector_type()?;
    s.expect_operands(2)?;
    let part_bits = |parts: usize| ty.bytes() * 8 / parts as u32;
    let (inputs, outputs) = match (s.items(0).len(), s.items(1).len()) {
        (1, 1) if len == 1 => return s.compute(1, ty, |[a, ..]| a),
        (2 | 4, _) if matches!(len, 2 | 4) => {
            let registers = s.registers(0, len)?.into_iter().enumerate();
            (s.sources(1, len, ty)?, registers.map(|(index, to)| (to, lanes(move |from| from[index]))).collect())
        }
        (1, parts @ (2 | 4)) if len == 1 => {
            let bits = part_bits(parts);
            let pack =
                move |from: [u64; 4]| from[..parts].iter().rfold(0, |all, x| all << bits | x & ones(bits.into()));
            (s.sources(1, parts, Type::U32)?, vec![(s.register(0)?, lanes(pack))])
        }
        (parts @ (2 | 4), 1) if len == 1 => {
            let (bits, registers) = (part_bits(parts), s.registers(0, parts)?.into_iter().zip(0..));
            (s.inputs(1, ty)?, registers.map(|(to, index)| (to, lanes(move |[a, ..]| a >> (bits * index)))).collect())
        }
        _ => return unknown(),
    };
    Ok(Op::Compute { inputs, outputs })
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let ty = s.ty()?;
    let bits = u64::from(ty.bits);
    match s.name {
        "and" => s.compute(2, ty, |[a, b, ..]| a & b),
        "or" => s.compute(2, ty, |[a, b, ..]| a | b),
        "xor" => s.compute(2, ty, |[a, b, ..]| a ^ b),
        "not" => s.compute(1, ty, |[a, ..]| !a),
        "cnot" => s.compute(1, ty, move |[a, ..]| u64::from(a & ty.mask() == 0)),
        "shl" => s.compute(2, ty, |[a, b, ..]| a.unbounded_shl(b as u32)),
        "shr" if ty.is_signed() => {
            s.compute(2, ty, move |[a, b, ..]| (ty.extend(a) as i64).unbounded_shr(b as u32) as u64)
        }
        "shr" => s.compute(2, ty, move |[a, b, ..]| (a & ty.mask()).unbounded_shr(b as u32)),
        "shf" => {
            let (left, limit) = (s.take_any(&["l", "r"]) == Some("l"), limiter(s));
            s.compute(3, ty, move |[low, high, count, _]| {
                let both = high << 32 | low & ones(32);
                if left { both << limit(count) >> 32 } else { both >> limit(count) }
            })
        }
        "popc" => s.compute(1, ty, move |[a, ..]| (a & ty.mask()).count_ones().into()),
        "clz" => s.compute(1, ty, move |[a, ..]| u64::from((a & ty.mask()).leading_zeros()) - (64 - bits)),
        "brev" => s.compute(1, ty, move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = s.take("shiftamt");
            s.compute(1, ty, move |[a, ..]| {
                let significant = if ty.value(a) < 0 { !a } else { a } & ty.mask();
                let position = significant.checked_ilog2().map(u64::from);
                position.map_or(u64::MAX, |position| if as_shift { bits - 1 - position } else { position })
            })
        }
        "bfe" => s.compute(3, ty, move |[a, start, len, _]| match (start & 0xFF, len & 0xFF) {
            (_, 0) => 0,
            (start, len) => Type { bits: len.min(64) as u32, ..ty }.extend((ty.value(a) >> start.min(64)) as u64),
        }),
        "bfi" => s.compute(4, ty, |[field, base, start, len]| {
            let start = start as u32 & 0xFF;
            let mask = ones(len & 0xFF).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        }),
        "bmsk" => {
            let limit = limiter(s);
            s.compute(2, ty, move |[start, len, ..]| ones(limit(len).into()) << limit(start))
        }
        "szext" => {
            let limit = limiter(s);
            s.compute(2, ty, move |[a, len, ..]| match limit(len) {
                0 => 0,
                bits => Type { bits, ..ty }.extend(a),
            })
        }
        "fns" => s.compute(3, ty, |[mask, base, offset, _]| nth_set_bit(mask, base & 31, offset as i32)),
        "lop3" => lookup(s, ty),
        _ => permute(s, ty),
    }
}

/// How `.clamp` or `.wrap` limits a count of bits.
fn limiter(s: &mut Statement) -> impl Fn(u64) -> u32 + use<> {
    let clamps = s.take_any(&["clamp", "wrap"]) == Some("clamp");
    move |count| if clamps { (count as u32).min(32) } else { count as u32 & 31 }
}

fn nth_set_bit(mask: u64, base: u64, offset: i32) -> u64 {
    let is_set = |position: &u64| mask >> position & 1 == 1;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(offset as usize - 1),
        _ => (0..=base).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
    };
    found.unwrap_or(u64::MAX)
}

fn lookup(s: &mut Statement, ty: Type) -> Decoded {
    let table = s.constant(4)?;
    let result = move |[a, b, c, _]: [u64; 4]| {
        let either = |value: u64, wanted: u32| if wanted == 0 { !value } else { value };
        let minterm = |row: u32| either(a, row & 4) & either(b, row & 2) & either(c, row & 1);
        (0..8).filter(|row| table >> row & 1 == 1).fold(0, |all, row| all | minterm(row))
    };
    let Some(join) = s.take_any(&["and", "or"]) else { return s.compute(4, ty, result) };
    s.operands.remove(4);
    let ((value, predicate), both) = (s.register_pair(0)?, join == "and");
    let test = move |operands: [u64; 4]| {
        let nonzero = u64::from(result(operands) as u32 != 0);
        if both { nonzero & operands[3] } else { nonzero | operands[3] }
    };
    Ok(Op::Compute { inputs: s.inputs(4, ty)?, outputs: vec![(value, lanes(result)), (predicate, lanes(test))] })
}

fn permute(s: &mut Statement, ty: Type) -> Decoded {
    // Each mode is four fixed selectors, of which the operand's two low bits choose one.
    let selectors: Option<[u64; 4]> = s.pick(&[
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ]);
    s.compute(3, ty, move |[low, high, selector, _]| {
        let bytes = (high << 32 | low & ones(32)).to_le_bytes();
        let selector = selectors.map_or(selector, |fixed| fixed[selector as usize & 3]);
        let chosen = [0, 4, 8, 12].map(|shift| {
            let byte = bytes[(selector >> shift) as usize & 7];
            if selector >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        });
        u32::from_le_bytes(chosen).into()
    })
}
