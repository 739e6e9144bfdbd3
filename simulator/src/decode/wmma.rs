//! `wmma.load`, `wmma.store` and `wmma.mma`.

use super::matrix::{double_operands, inputs, shape};
use super::{Decoded, Statement, unknown};
use crate::numeric::narrow::Format;
use crate::numeric::types::Type;
use crate::program::{Fragment, Matrix, MmaOperands, Source};
use crate::tensor_core::{Accumulator, Datapath, Inputs, Mma, Role, Wmma};

/// An f16 fragment of A or B has this many registers, whatever its shape.
const F16_REGISTERS: usize = 8;

pub(super) fn decode(s: &mut Statement) -> Decoded<Matrix> {
    s.ignore(&["sync", "aligned"]);
    let shape = Wmma::new(shape(s)?).ok_or("`wmma` has no such shape")?;
    match s.take_any(&["load", "store", "mma"]) {
        Some("mma") => multiply(s, shape),
        Some(verb) => transfer(s, shape, verb == "store"),
        None => unknown(),
    }
}

fn transfer(s: &mut Statement, shape: Wmma, stores: bool) -> Decoded<Matrix> {
    let role = s.pick(&[("a", Role::A), ("b", Role::B), ("c", Role::Accumulator), ("d", Role::Accumulator)]);
    let (Some(role), Some(is_row_major)) = (role, s.pick(&[("row", true), ("col", false)])) else { return unknown() };
    let (space, repeats) = (s.space(), s.has("f16") && role != Role::Accumulator);
    let bits = s.pick(&[("u4", 4), ("s4", 4), ("b1", 1)]).map_or_else(|| s.ty().map(|ty| ty.bits as usize), Ok)?;
    let is_legal = match role {
        Role::Accumulator => bits >= 16,
        _ => shape.k * bits == 256 || shape.k * bits == 128 && bits <= 8,
    };
    if !is_legal || bits < 8 && is_row_major != (role == Role::A) {
        return Err("this shape, layout and type do not go together".to_owned());
    }
    let count = if repeats { F16_REGISTERS } else { shape.registers(role, bits) };
    let dense = Source::Constant(shape.extents(role)[usize::from(is_row_major)] as u64);
    Ok(Matrix::Fragment(Box::new(Fragment {
        shape,
        role,
        bits,
        is_row_major,
        address: s.address(usize::from(!stores), space)?,
        stride: if s.operands.len() > 2 { s.source(2)? } else { dense },
        results: if stores { Vec::new() } else { s.registers(0, count)? },
        values: if stores { s.sources(1, count, Type { bits: bits.max(32) as u32, ..Type::U32 })? } else { Vec::new() },
    })))
}

fn multiply(s: &mut Statement, shape: Wmma) -> Decoded<Matrix> {
    s.ignore(&["row", "col"]);
    let (m, k) = (shape.tile_rows() as u32, shape.k as u32);
    if s.has("f64") {
        return double_operands(s, m, k);
    }
    // With f16 inputs, the instruction names only the types of D and C.
    let is_f16 = !["bf16", "tf32", "s32"].iter().any(|name| s.has(name));
    let sums = [("f16", Accumulator::F16), ("f32", Accumulator::F32)];
    let inputs = match s.pick(if is_f16 { &sums } else { &[] }) {
        Some(accumulator) => Inputs::Floats(Datapath { accumulator, a: Format::F16, b: Format::F16 }),
        None => inputs(s)?,
    };
    // ptxas makes a tf32 product of two steps along K.
    let (form, steps) = match inputs {
        Inputs::Integers(path) if s.take("s32") => (Mma::Integer { m, k, path }, 1),
        Inputs::Floats(path) if m == 16 && s.pick(&sums) == Some(path.accumulator) => {
            let steps = if path.a.bytes() == 4 { 2 } else { 1 };
            (Mma::Narrow { k: k / steps, path }, steps as usize)
        }
        _ => return Err("C and D must have the same type".to_owned()),
    };
    let [a_count, b_count, d_count] = form.registers()?;
    let shares: Vec<_> = shape.tiles([a_count * steps, b_count * steps, d_count]).collect();
    let [a_len, b_len, d_len] = shares[shares.len() - 1].clone().map(|share| share.end);
    let input = |index, len| s.sources(index, if is_f16 { F16_REGISTERS } else { len }, Type::U32);
    let [first, second] = if shape.is_swapped { [2, 1] } else { [1, 2] };
    let (d, a, b, c) =
        (s.registers(0, d_len)?, input(first, a_len)?, input(second, b_len)?, s.sources(3, d_len, Type::U32)?);
    let tiles = shares.into_iter().map(|[in_a, in_b, in_d]| MmaOperands {
        d: d[in_d.clone()].to_vec(),
        a: a[in_a].to_vec(),
        b: b[in_b].to_vec(),
        c: c[in_d].to_vec(),
    });
    Ok(Matrix::Mma { form, tiles: tiles.collect() })
}
