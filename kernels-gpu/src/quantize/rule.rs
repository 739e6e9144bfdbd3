//! Each recipe's rule for deriving a scale from an amax. Every operation is correctly rounded.

use super::segment::two_e4m3;

const FRACTION: u32 = (1 << 23) - 1;
/// The largest e4m3 times the largest E2M1.
const NV_LARGEST: f32 = 448.0 * 6.0;

/// Whether a scale can be derived from `amax`, which must not be 0, infinite or NaN.
#[inline(always)]
pub fn is_usable(amax: f32) -> bool {
    (amax > 0.0) & (amax < f32::INFINITY)
}

/// The scale `largest / amax`, or `cap` if that overflows, or 1 if `amax` is not usable.
#[inline(always)]
pub fn fp8_scale(amax: f32, largest: f32, cap: f32, is_power_of_two: bool) -> f32 {
    let quotient = largest / if is_usable(amax) { amax } else { largest };
    let scale = if quotient == f32::INFINITY { cap } else { quotient };
    f32::from_bits(scale.to_bits() & if is_power_of_two { !FRACTION } else { u32::MAX })
}

/// The E8M0 byte of `amax / largest`, rounded up so that nothing saturates.
#[inline(always)]
pub fn mx_exponent(amax: f32, inverse_largest: f32) -> u32 {
    let ratio = amax * inverse_largest;
    let bits = ratio.to_bits();
    // E8M0 byte 0 is 2^-127, which is the `f32` subnormal with bits `1 << 22`.
    let exponent = if bits <= 1 << 22 { 0 } else { (bits.wrapping_add(FRACTION) >> 23).min(254) };
    if ratio.is_nan() { 255 } else { exponent }
}

/// 2^(127 - exponent).
#[inline(always)]
pub fn mx_scale(exponent: u32) -> f32 {
    from_e8m0(if exponent == 255 { 255 } else { 254 - exponent })
}

#[inline(always)]
pub fn from_e8m0(byte: u32) -> f32 {
    f32::from_bits(byte << 23 | u32::from((byte == 0) | (byte == 255)) << 22)
}

/// NVFP4's per-tensor scale, in the two forms that blocks need: its reciprocal, and the scale divided by 6.
#[derive(Clone, Copy)]
pub struct NvScale {
    pub inverse: f32,
    pub sixth: f32,
}

impl NvScale {
    #[inline(always)]
    pub fn new(amax: f32) -> Self {
        let scale = fp8_scale(amax, NV_LARGEST, f32::MAX, false);
        Self { inverse: 1.0 / scale, sixth: scale * (1.0 / 6.0) }
    }

    /// The multiplier for the values of a block whose e4m3 scale is `stored`. The cap keeps an all-zero block at zero.
    #[inline(always)]
    pub fn factor(self, stored: u8) -> f32 {
        (1.0 / (two_e4m3(stored.into())[0] * self.inverse)).min(f32::MAX)
    }
}
