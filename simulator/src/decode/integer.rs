//! Integer arithmetic.

use super::{Decoded, Statement, lanes, unknown};
use crate::numeric::types::Type;
use crate::program::{CARRY, Op, Source};

const INSTRUCTIONS: [&str; 18] = [
    "add", "sub", "mul", "mad", "addc", "subc", "madc", "mul24", "mad24", "div", "rem", "abs", "neg", "min", "max",
    "sad", "dp4a", "dp2a",
];

pub(super) fn decode(s: &mut Statement) -> Decoded {
    if !INSTRUCTIONS.contains(&s.name) {
        return unknown();
    }
    let ty = s.ty()?;
    if s.has("cc") || matches!(s.name, "addc" | "subc" | "madc") {
        return with_carry(s, ty);
    }
    let saturates = matches!(s.name, "add" | "sub") && s.take("sat");
    match s.name {
        "add" if saturates => s.compute(2, ty, move |[a, b, ..]| ty.clamp(ty.value(a) + ty.value(b))),
        "sub" if saturates => s.compute(2, ty, move |[a, b, ..]| ty.clamp(ty.value(a) - ty.value(b))),
        "add" if ty.count == 1 => s.compute(2, ty, |[a, b, ..]| a.wrapping_add(b)),
        "add" => s.compute_each(2, ty, |[a, b, ..]| a.wrapping_add(b)),
        "sub" => s.compute_each(2, ty, |[a, b, ..]| a.wrapping_sub(b)),
        "neg" => s.compute_each(1, ty, |[a, ..]| a.wrapping_neg()),
        "abs" => s.compute_each(1, ty, move |[a, ..]| ty.value(a).unsigned_abs() as u64),
        "min" | "max" => {
            let (greater, floor) = (s.name == "max", if s.take("relu") { 0 } else { i128::MIN });
            s.compute_each(2, ty, move |[a, b, ..]| {
                let (a, b) = (ty.value(a), ty.value(b));
                (if greater { a.max(b) } else { a.min(b) }).max(floor) as u64
            })
        }
        // Division by zero is unspecified. It gives all ones.
        "div" => s.compute(2, ty, move |[a, b, ..]| ty.value(a).checked_div(ty.value(b)).unwrap_or(-1) as u64),
        "rem" => s.compute(2, ty, move |[a, b, ..]| ty.value(a).checked_rem(ty.value(b)).unwrap_or(-1) as u64),
        "sad" => s.compute(3, ty, move |[a, b, c, _]| c.wrapping_add(ty.value(a).abs_diff(ty.value(b)) as u64)),
        "dp4a" | "dp2a" => dot_product(s, ty),
        _ => multiply(s, ty),
    }
}

fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    (ty.value(a).wrapping_mul(ty.value(b)) >> ty.bits) as u64
}

fn multiply(s: &mut Statement, ty: Type) -> Decoded {
    let (count, addend) = if s.name.starts_with("mad") { (3, u64::MAX) } else { (2, 0) };
    let is_short = s.name.ends_with("24");
    let factor = if is_short { Type { bits: 24, ..ty } } else { ty };
    let product = move |a, b| factor.extend(a).wrapping_mul(factor.extend(b));
    let high = move |a, b| if is_short { product(a, b) >> 16 } else { high_product(ty, a, b) };
    match s.take_any(&["lo", "wide", "hi"]) {
        Some("hi") if count == 3 && s.take("sat") => {
            s.compute(3, ty, move |[a, b, c, _]| ty.clamp(ty.value(high(a, b)) + ty.value(c)))
        }
        Some("hi") => s.compute(count, ty, move |[a, b, c, _]| high(a, b).wrapping_add(c & addend)),
        Some(_) => s.compute(count, ty, move |[a, b, c, _]| product(a, b).wrapping_add(c & addend)),
        None => Err("it needs `.lo`, `.hi` or `.wide`".to_owned()),
    }
}

fn with_carry(s: &mut Statement, ty: Type) -> Decoded {
    let (multiplies, subtracts) = (s.name.starts_with("mad"), s.name.starts_with("sub"));
    let high = multiplies && s.take_any(&["lo", "hi"]) == Some("hi");
    let mut inputs = s.inputs(2 + usize::from(multiplies), ty)?;
    inputs.resize(3, Source::Constant(0));
    inputs.push(if s.name.ends_with('c') { Source::Register(CARRY) } else { Source::Constant(0) });
    let total = move |[a, b, c, carry]: [u64; 4]| {
        let product = if high { high_product(ty, a, b) } else { a.wrapping_mul(b) };
        let (left, right) = if multiplies { (product, c) } else { (a, b) };
        let (left, right) = (i128::from(left & ty.mask()), i128::from(right & ty.mask()) + i128::from(carry & 1));
        if subtracts { left - right } else { left + right }
    };
    let mut outputs = vec![(s.register(0)?, lanes(move |operands| total(operands) as u64))];
    if s.take("cc") {
        outputs.push((CARRY, lanes(move |operands| u64::from(total(operands) >> ty.bits != 0))));
    }
    Ok(Op::Compute { inputs, outputs })
}

fn dot_product(s: &mut Statement, a_type: Type) -> Decoded {
    let terms = if s.name == "dp4a" { 4 } else { 2 };
    let (a_part, b_part) = (Type { bits: 32 / terms, ..a_type }, Type { bits: 8, ..s.ty()? });
    let b_shift = if terms == 2 && s.take_any(&["lo", "hi"]) == Some("hi") { 16 } else { 0 };
    s.compute(3, a_type, move |[a, b, c, _]| {
        let term = |i| a_part.extend(a >> (i * a_part.bits)).wrapping_mul(b_part.extend(b >> (b_shift + 8 * i)));
        (0..terms).map(term).fold(c, u64::wrapping_add)
    })
}
