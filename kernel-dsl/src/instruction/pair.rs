//! Arithmetic on two 16-bit floats in one word, the first in its low half.

use super::special::is_hopper;

/// The bits of a pair that are not signs.
pub const MAGNITUDES: u32 = 0x7FFF_7FFF;

operations! {
    u32, out;
    fn min_f16(a, b) = "min.f16x2 {}, {}, {};";
    fn min_abs_f16(a, b) = "min.xorsign.abs.f16x2 {}, {}, {};";
    fn max_f16(a, b) = "max.NaN.f16x2 {}, {}, {};";
    fn max_bf16(a, b) = "max.NaN.bf16x2 {}, {}, {};";
    fn max_abs_f16(a, b) = "max.NaN.xorsign.abs.f16x2 {}, {}, {};";
    fn max_abs_bf16(a, b) = "max.NaN.xorsign.abs.bf16x2 {}, {}, {};";
    /// `fma.rn.f16x2`.
    pub fn fma_f16(a, b, c) = "fma.rn.f16x2 {}, {}, {}, {};";
    /// `fma.rn.bf16x2`.
    pub fn fma_bf16(a, b, c) = "fma.rn.bf16x2 {}, {}, {}, {};";
    /// `lop3`: `a & b ^ c`. Written with operators and two constants, it would take two instructions.
    pub fn mask_and_flip(a, b, c) = "lop3.b32 {}, {}, {}, {}, 0x6A;";
}

instructions! {
    /// Clamps the magnitudes of two `f16` to the positive `limits`, keeping their signs. NaN becomes the limit.
    pub fn clamp_f16(values: u32, limits: u32) -> u32 {
        if const { is_hopper() } {
            min_abs_f16(values, limits)
        } else {
            min_f16(values & MAGNITUDES, limits) | values & !MAGNITUDES
        }
    }

    /// The larger magnitudes of two pairs of `f16`, or NaN where either is NaN. Their signs are unspecified.
    pub fn larger_f16(a: u32, b: u32) -> u32 {
        if const { is_hopper() } { max_abs_f16(a, b) } else { max_f16(a & MAGNITUDES, b & MAGNITUDES) }
    }

    /// As [`larger_f16`], for `bf16`.
    pub fn larger_bf16(a: u32, b: u32) -> u32 {
        if const { is_hopper() } { max_abs_bf16(a, b) } else { max_bf16(a & MAGNITUDES, b & MAGNITUDES) }
    }
}
