//! The video instructions: arithmetic on chosen bytes and halves of words.

use super::compare::integer_test;
use super::{Decoded, Operand, Statement, unknown};
use crate::numeric::types::Type;
use crate::program::Source;

const OPERATIONS: [&str; 9] = ["vadd", "vsub", "vabsdiff", "vavrg", "vmin", "vmax", "vset", "vshl", "vshr"];

type Operation = Box<dyn Fn(i128, i128) -> i128 + Send + Sync>;

/// `.b0` to `.b3`, `.h0`, `.h1`, or several of them as in `.b3210`: the width, and the positions from the lowest up.
struct Selector {
    bits: u32,
    positions: Vec<u32>,
}

impl Selector {
    /// `words` is how many words the positions may reach into.
    fn parse(text: &str, words: u32) -> Decoded<Self> {
        let bits = if text.starts_with('b') { 8 } else { 16 };
        let position = |digit: char| digit.to_digit(10).filter(|position| position * bits < 32 * words);
        let positions = text.chars().skip(1).map(position).collect::<Option<Vec<_>>>();
        let positions = positions.ok_or_else(|| format!("`.{text}` selects no part of a word"))?;
        Ok(Self { bits, positions: positions.into_iter().rev().collect() })
    }

    /// The one part that a scalar instruction names, as a type and a shift.
    fn scalar(text: Option<&str>, ty: Type) -> Decoded<(Type, u32)> {
        match text.map(|text| Self::parse(text, 1)).transpose()? {
            None => Ok((ty, 0)),
            Some(Self { bits, positions }) if positions.len() == 1 => Ok((Type { bits, ..ty }, positions[0] * bits)),
            Some(_) => Err("a selector must name one part here".to_owned()),
        }
    }
}

pub(super) fn is_video(name: &str) -> bool {
    OPERATIONS.contains(&name.trim_end_matches(['2', '4']))
}

/// Removes the selector from an operand, which becomes a plain register, and returns the selector.
fn take_selector<'a>(s: &mut Statement<'a>, index: usize) -> Option<&'a str> {
    let operand = s.operands.get_mut(index)?;
    let Operand::Part(register, selector) = *operand else { return None };
    *operand = Operand::Value(Source::Register(register));
    Some(selector)
}

fn operation(s: &mut Statement) -> Decoded<Operation> {
    let clamps = s.name.starts_with("vsh") && s.take_any(&["clamp", "wrap"]) == Some("clamp");
    let count = move |count: i128| if clamps { count.clamp(0, 32) } else { count & 31 };
    Ok(match s.name.trim_end_matches(['2', '4']) {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        // The intermediate result has 34 bits.
        "vshl" => Box::new(move |a, b| a << count(b) << 94 >> 94),
        "vshr" => Box::new(move |a, b| a >> count(b)),
        _ => {
            let holds = integer_test(s)?;
            Box::new(move |a, b| holds(a, b).into())
        }
    })
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let selectors = [0, 1, 2].map(|index| take_selector(s, index));
    let d_type = if s.name.starts_with("vset") { Type::U32 } else { s.ty()? };
    let types = [d_type, s.ty()?, s.ty()?];
    if types.iter().any(|ty| ty.bits != 32 || ty.float().is_some()) {
        return unknown();
    }
    let operation = operation(s)?;
    match s.name.chars().last() {
        Some('2') => simd(s, 16, types, selectors, operation),
        Some('4') => simd(s, 8, types, selectors, operation),
        _ => scalar(s, types, selectors, operation),
    }
}

fn scalar(s: &mut Statement, types: [Type; 3], selectors: [Option<&str>; 3], operation: Operation) -> Decoded {
    let part = |index: usize| Selector::scalar(selectors[index], types[index]);
    let ((d_part, d_shift), (a_part, a_shift), (b_part, b_shift)) = (part(0)?, part(1)?, part(2)?);
    let second = s.pick::<fn(i128, i128) -> i128>(&[("add", |x, c| x + c), ("min", i128::min), ("max", i128::max)]);
    let (saturates, count) = (s.take("sat"), 2 + usize::from(second.is_some() || selectors[0].is_some()));
    if saturates && selectors[0].is_some() {
        // The GPU departs from the PTX ISA here: `vsub` into `.b1` turns negative results into the largest value.
        return Err("`.sat` into a part of the destination is not modelled".to_owned());
    }
    s.compute(count, Type::U32, move |[a, b, c, _]| {
        let exact = operation(a_part.value(a >> a_shift), b_part.value(b >> b_shift));
        let value = if saturates { d_part.value(d_part.clamp(exact)) } else { exact };
        let value = second.map_or(value, |second| second(value, types[0].value(c))) as u64;
        c & !(d_part.mask() << d_shift) | (value & d_part.mask()) << d_shift
    })
}

fn simd(s: &mut Statement, bits: u32, types: [Type; 3], selectors: [Option<&str>; 3], operation: Operation) -> Decoded {
    let count = 32 / bits;
    let positions = |index: usize, words: u32, first: u32| match selectors[index] {
        None => Ok((first..first + count).collect()),
        Some(text) => match Selector::parse(text, words)? {
            found if found.bits == bits && (index == 0 || found.positions.len() == count as usize) => {
                Ok(found.positions)
            }
            _ => Err(format!("`.{text}` does not select {count} parts of {bits} bits")),
        },
    };
    let (written, from_a, from_b) = (positions(0, 1, 0)?, positions(1, 2, 0)?, positions(2, 2, count)?);
    let [d_part, a_part, b_part] = types.map(|ty| Type { bits, ..ty });
    let (saturates, sums) = (s.take("sat"), s.take("add"));
    s.compute(3, Type::U32, move |[a, b, c, _]| {
        let both = b << 32 | a & u64::from(u32::MAX);
        written.iter().fold(c, |all, &at| {
            let [a, b] = [&from_a, &from_b].map(|from| both >> (from[at as usize] * bits));
            let exact = operation(a_part.value(a), b_part.value(b));
            let value = if saturates { d_part.clamp(exact) } else { exact as u64 };
            let mask = d_part.mask() << (at * bits);
            if sums { all.wrapping_add(value) } else { all & !mask | value << (at * bits) & mask }
        })
    })
}
