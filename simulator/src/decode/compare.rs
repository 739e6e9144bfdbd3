//! Comparisons and selections.

use std::cmp::Ordering;

use super::{Decoded, Statement, lanes, unknown};
use crate::numeric::types::Type;
use crate::program::Op;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which a comparison holds.
fn outcomes(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => outcomes(&name[..2])? | UNORDERED,
        _ => return None,
    })
}

/// Consumes a comparison modifier, and returns that comparison on integers.
pub(super) fn integer_test(s: &mut Statement) -> Decoded<impl Fn(i128, i128) -> bool + use<>> {
    let outcomes = s.take_with(outcomes).ok_or("it needs a comparison")?;
    Ok(move |a: i128, b: i128| outcomes & outcome(Some(a.cmp(&b))) != 0)
}

#[inline]
fn outcome(order: Option<Ordering>) -> u8 {
    match order {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    }
}

#[derive(Clone, Copy)]
struct Comparison {
    ty: Type,
    outcomes: u8,
    flush: bool,
    /// The truth table that joins the outcome (bit 1 of the row) with the third operand (bit 0).
    join: u8,
}

impl Comparison {
    /// Consumes the modifiers of a comparison. Returns the comparison and its number of inputs.
    fn take(s: &mut Statement) -> Decoded<(Self, usize)> {
        let outcomes = s.take_with(outcomes).ok_or("it needs a comparison")?;
        let join = s.pick(&[("and", 0b1000), ("or", 0b1110), ("xor", 0b0110)]);
        let comparison = Self { ty: s.ty()?, outcomes, flush: s.take("ftz"), join: join.unwrap_or(0b1100) };
        Ok((comparison, 2 + usize::from(join.is_some())))
    }

    #[inline]
    fn holds(self, a: u64, b: u64) -> bool {
        let order = match self.ty.float() {
            Some(float) => {
                let value = |word| float.value(float.flushed(word, self.flush));
                value(a).partial_cmp(&value(b))
            }
            None => Some(self.ty.value(a).cmp(&self.ty.value(b))),
        };
        self.outcomes & outcome(order) != 0
    }

    #[inline]
    fn joined(self, holds: bool, predicate: u64) -> u64 {
        u64::from(self.join) >> (2 * u64::from(holds) + (predicate & 1)) & 1
    }
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    match s.name {
        "setp" => set_predicates(s),
        "set" => {
            let result = s.ty()?;
            let (test, count) = Comparison::take(s)?;
            let truth = result.float().map_or(u64::MAX, |float| float.nearest(1.0));
            s.compute(count, test.ty, move |operands| {
                test.ty.each(operands, |[a, b, ..]| truth * test.joined(test.holds(a, b), operands[2]))
            })
        }
        "selp" => {
            let ty = s.ty()?;
            s.compute(3, ty, |[a, b, choice, _]| if choice & 1 == 1 { a } else { b })
        }
        "slct" => {
            let (result, ty) = (s.ty()?, s.ty()?);
            let test = Comparison { ty, outcomes: GREATER | EQUAL, flush: s.take("ftz"), join: 0 };
            let inputs = vec![s.typed_source(1, result)?, s.typed_source(2, result)?, s.typed_source(3, ty)?];
            let select = lanes(move |[a, b, c, _]| if test.holds(c, 0) { a } else { b });
            Ok(Op::Compute { inputs, outputs: vec![(s.register(0)?, select)] })
        }
        _ => classify(s),
    }
}

fn set_predicates(s: &mut Statement) -> Decoded {
    let (test, count) = Comparison::take(s)?;
    let (first, second) = s.register_pair(0)?;
    let mut outputs = vec![(first, lanes(move |[a, b, c, _]| test.joined(test.holds(a, b), c)))];
    if s.register(0).is_err() {
        // The second predicate is the upper halves' for a packed type, and otherwise the opposite.
        let holds =
            move |a: u64, b: u64| if test.ty.count == 2 { test.holds(a >> 16, b >> 16) } else { !test.holds(a, b) };
        outputs.push((second, lanes(move |[a, b, c, _]| test.joined(holds(a, b), c))));
    }
    Ok(Op::Compute { inputs: s.inputs(count, test.ty)?, outputs })
}

fn classify(s: &mut Statement) -> Decoded {
    let ty = s.ty()?;
    let Some(float) = ty.float() else { return unknown() };
    // Each test takes the value, and whether it is subnormal. PTX counts zero as normal.
    let test = s.pick::<fn(f64, bool) -> bool>(&[
        ("finite", |x, _| x.is_finite()),
        ("infinite", |x, _| x.is_infinite()),
        ("number", |x, _| !x.is_nan()),
        ("notanumber", |x, _| x.is_nan()),
        ("normal", |x, subnormal| x.is_finite() && !subnormal),
        ("subnormal", |_, subnormal| subnormal),
    ]);
    let test = test.ok_or("it needs a class")?;
    s.compute(1, ty, move |[a, ..]| {
        let value = float.value(a);
        test(value, value != 0.0 && float.value(float.flushed(a, true)) == 0.0).into()
    })
}
