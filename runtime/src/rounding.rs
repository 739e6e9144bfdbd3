//! Conversions between host numbers and the bits of an element, with one rounding.

use crate::{DType, Element, bf16, e4m3, e5m2, f16};

/// The value of the element whose bits are in the low end of `word`. It is exact, except for large 64-bit integers.
#[inline]
pub fn widen(dtype: DType, word: u64) -> f64 {
    match dtype {
        DType::F32 => f32::from_word(word).into(),
        DType::F16 => f16::from_word(word).to_f32().into(),
        DType::BF16 => bf16::from_word(word).to_f32().into(),
        DType::E4M3 => e4m3::from_word(word).to_f32().into(),
        DType::E5M2 => e5m2::from_word(word).to_f32().into(),
        DType::F64 => f64::from_word(word),
        DType::I8 => i8::from_word(word).into(),
        DType::I16 => i16::from_word(word).into(),
        DType::I32 => i32::from_word(word).into(),
        DType::I64 => i64::from_word(word) as f64,
        _ => word as f64,
    }
}

/// The word that holds these little-endian bytes, of which there are at most 8.
#[inline]
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The bits of the `dtype` nearest to `value`, or `None` if that is no float type. The 8-bit types saturate.
#[inline]
pub fn round(dtype: DType, value: f64) -> Option<u64> {
    Some(match dtype {
        DType::F64 => value.to_word(),
        DType::F32 => (value as f32).to_word(),
        DType::F16 => f16::from_f32(round_to_odd(value)).to_word(),
        DType::BF16 => bf16::from_f32(round_to_odd(value)).to_word(),
        DType::E4M3 => e4m3::from_f32(round_to_odd(value)).to_word(),
        DType::E5M2 => e5m2::from_f32(round_to_odd(value)).to_word(),
        _ => return None,
    })
}

/// As [`round`], for an integer that `f64` may not hold.
pub fn round_integer(dtype: DType, value: i128) -> Option<u64> {
    let magnitude = value.unsigned_abs();
    let excess = (u128::BITS - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    if excess == 0 || dtype == DType::F64 {
        return round(dtype, value as f64);
    }
    let odd = magnitude >> excess | u128::from(magnitude.trailing_zeros() < excess);
    round(dtype, ((odd << excess) as f64).copysign(value as f64))
}

/// Truncates towards zero, and sets the last bit if the result is inexact. That never creates a tie for a type at least
/// two bits narrower, so a second rounding gives the same result as rounding `value` directly.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let overshot = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_beside_every_tie_round_away_from_it() {
        for (dtype, largest) in [(DType::F16, 0x7BFF), (DType::BF16, 0x7F7F), (DType::E4M3, 0x7E), (DType::E5M2, 0x7B)]
        {
            for low in 0..largest {
                let tie = (widen(dtype, low) + widen(dtype, low + 1)) / 2.0;
                let rounded = [tie.next_down(), tie, tie.next_up()].map(|value| round(dtype, value).unwrap());
                assert_eq!(rounded, [low, low + low % 2, low + 1], "{dtype} at {tie}");
            }
        }
    }

    #[test]
    fn wide_integers_round_once() {
        let nearest = |dtype, value| widen(dtype, round_integer(dtype, value).unwrap()) as i128;
        assert_eq!(nearest(DType::BF16, (1 << 60) + (1 << 52) + 1), (1 << 60) + (1 << 53));
        assert_eq!(nearest(DType::BF16, (1 << 60) + (1 << 52)), 1 << 60);
        assert_eq!(nearest(DType::F32, -(1 << 60) - (1 << 36) - 1), -(1 << 60) - (1 << 37));
    }

    #[test]
    fn values_beyond_f32_overflow_or_saturate() {
        let nearest = |dtype, value| widen(dtype, round(dtype, value).unwrap());
        assert_eq!(nearest(DType::BF16, -1e300), f64::NEG_INFINITY);
        assert_eq!(nearest(DType::E4M3, 1e300), 448.0);
        assert_eq!(nearest(DType::BF16, 1e-300), 0.0);
    }
}
