//! `cvt`.

use super::{Decoded, Statement, unknown};
use crate::numeric::float::{Float, Unrounded};
use crate::numeric::narrow::{Cvt, Format, Rounding};
use crate::numeric::types::Type;

pub(super) fn decode(s: &mut Statement) -> Decoded {
    if s.take("pack") {
        return pack(s);
    }
    if s.has("ue8m0x2") {
        return exponents(s);
    }
    let (to, from) = (s.ty()?, s.ty()?);
    let saturate = s.take("sat");
    let integral = s.pick::<fn(f64) -> f64>(&[
        ("rni", f64::round_ties_even),
        ("rzi", f64::trunc),
        ("rmi", f64::floor),
        ("rpi", f64::ceil),
    ]);
    // `.ftz` acts on f32 alone, and the GPU ignores it on the way to f16.
    let flushes = s.take("ftz") && to.float() != Some(Float::Narrow(Format::F16));
    let flushed = move |float: Float, word| float.flushed(word, flushes && float == Float::Single);
    let Some(target) = to.float() else {
        return match (from.float(), integral) {
            (None, None) if saturate => s.compute(1, from, move |[a, ..]| to.clamp(from.value(a))),
            (None, None) => s.compute(1, from, move |[a, ..]| to.extend(from.extend(a))),
            (Some(source), Some(integral)) => {
                let for_nan = if source == Float::Double || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
                s.compute(1, from, move |[a, ..]| match integral(source.value(flushed(source, a))) {
                    value if value.is_nan() => for_nan,
                    value => to.clamp(value as i128),
                })
            }
            _ => unknown(),
        };
    };
    let is_narrow = matches!(target, Float::Narrow(_));
    let rounding = if is_narrow && s.take("rna") { Rounding::NearestAway } else { s.rounding().unwrap_or_default() };
    let cvt = Cvt { rounding, satfinite: is_narrow && s.take("satfinite"), relu: is_narrow && s.take("relu") };
    let element = move |word: u64| {
        let value = match from.float() {
            Some(Float::Double) if f64::from_bits(word).is_nan() && !saturate => return target.nan_from_double(word),
            Some(source) => {
                let value = source.value(flushed(source, word));
                Unrounded::exact(integral.map_or(value, |integral| integral(value)))
            }
            None => Unrounded::integer(from.value(word)),
        };
        let result = target.round_flushing(value, cvt, flushes && target == Float::Single);
        if saturate { target.saturated(result) } else { result }
    };
    let is_shift = from.float() == Some(Float::Narrow(Format::Bf16)) && target == Float::Single;
    let is_plain_single = from.float() == Some(Float::Single) && integral.is_none() && !saturate && !flushes;
    match (to.count, from.count) {
        (1, 1) if is_plain_single && target == Float::Single => s.compute(1, from, |[a, ..]| a),
        (1, 1) if is_plain_single && target == Float::Narrow(Format::Tf32) => {
            s.compute(1, from, move |[a, ..]| Format::Tf32.narrow(f32::from_bits(a as u32), cvt).into())
        }
        (1, 1) if is_shift && !saturate && !flushes => s.compute(1, from, |[a, ..]| a << 16),
        (1, 1) => s.compute(1, from, move |[a, ..]| element(a)),
        (2, 1) => s.compute(2, from, move |[high, low, ..]| element(high) << to.bits | element(low)),
        (2, 2) => s.compute(1, from, move |[a, ..]| element(a >> from.bits) << to.bits | element(a)),
        _ => unknown(),
    }
}

/// The conversions to and from `ue8m0x2`, whose byte e stands for 2^(e - 127), and 255 for NaN.
fn exponents(s: &mut Statement) -> Decoded {
    let (rounding, is_finite) = (s.rounding(), s.take("satfinite"));
    // A value's sign is ignored. Its exponent field is the result, unless it rounds up.
    let narrow = move |bits: u64| {
        let magnitude = bits as u32 & u32::MAX >> 1;
        let rounds_up = rounding == Some(Rounding::Up) && magnitude & 0x7F_FFFF != 0 && magnitude > 1 << 22;
        let largest = if is_finite && !f32::from_bits(magnitude).is_nan() { 254 } else { 255 };
        u64::from(((magnitude >> 23) + u32::from(rounds_up)).min(largest))
    };
    let widen = |byte: u64| match byte & 0xFF {
        0 => 0x40,
        255 => 0x7FFF,
        exponent => exponent << 7,
    };
    match (s.take_with(Some), s.take_with(Some)) {
        (Some("ue8m0x2"), Some("f32")) => {
            s.compute(2, Type::U32, move |[high, low, ..]| narrow(high) << 8 | narrow(low))
        }
        (Some("ue8m0x2"), Some("bf16x2")) => {
            s.compute(1, Type::U32, move |[a, ..]| narrow(a & 0xFFFF_0000) << 8 | narrow(a << 16))
        }
        (Some("bf16x2"), Some("ue8m0x2")) => s.compute(1, Type::U32, move |[a, ..]| widen(a >> 8) << 16 | widen(a)),
        _ => unknown(),
    }
}

fn pack(s: &mut Statement) -> Decoded {
    let part = s.take_with(|name| Type::packed_integer(name, &["u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"]));
    let (Some(part), from) = (part, s.ty()?) else { return unknown() };
    s.ignore(&["sat", "b32"]);
    s.compute(if part.bits == 16 { 2 } else { 3 }, from, move |[high, low, rest, _]| {
        let clamped = |word| part.clamp(from.value(word)) & part.mask();
        (rest << part.bits | clamped(high)) << part.bits | clamped(low)
    })
}
