//! The float formats narrower than f32, and conversions as PTX's `cvt` does them.

/// The only NaN that the GPU's f32 arithmetic gives.
pub(crate) const CANONICAL_NAN: u32 = 0x7FFF_FFFF;

/// A narrow float. Its bits travel in the low end of a `u32`, except that tf32 is laid out as an f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F16,
    Bf16,
    Tf32,
    E4m3,
    E5m2,
    E2m3,
    E3m2,
    E2m1,
}

/// The rounding modifier of a `cvt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// `.rn`
    #[default]
    NearestEven,
    /// `.rna`
    NearestAway,
    /// `.rz`
    TowardZero,
    /// `.rm`
    Down,
    /// `.rp`
    Up,
}

/// The modifiers of a narrowing `cvt`. The default is plain `.rn`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cvt {
    pub rounding: Rounding,
    /// Overflow and infinity become the largest finite value. A format with no infinity always saturates.
    pub satfinite: bool,
    /// Negative values become +0.
    pub relu: bool,
}

/// 2^`exponent`, which must be a normal f64.
#[inline]
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// The size of one value in a register or in memory.
    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::E4m3 | Self::E5m2 | Self::E2m3 | Self::E3m2 | Self::E2m1 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::Tf32 => 4,
        }
    }

    /// The bits of one value.
    #[inline]
    pub const fn bits(self) -> u32 {
        1 + self.exponent_bits() + self.fraction_bits()
    }

    #[inline]
    const fn has_infinity(self) -> bool {
        self.exponent_bits() > 4
    }

    /// The exponent of the smallest normal value, which subnormals share.
    #[inline]
    pub const fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits() - 1))
    }

    #[inline]
    const fn exponent_bits(self) -> u32 {
        match self {
            Self::E2m1 | Self::E2m3 => 2,
            Self::E3m2 => 3,
            Self::E4m3 => 4,
            Self::F16 | Self::E5m2 => 5,
            Self::Bf16 | Self::Tf32 => 8,
        }
    }

    #[inline]
    const fn fraction_bits(self) -> u32 {
        match self {
            Self::E2m1 => 1,
            Self::E5m2 | Self::E3m2 => 2,
            Self::E4m3 | Self::E2m3 => 3,
            Self::Bf16 => 7,
            Self::F16 | Self::Tf32 => 10,
        }
    }

    #[inline]
    const fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits() + self.fraction_bits())
    }

    #[inline]
    const fn max_finite(self) -> u32 {
        match self {
            Self::E4m3 => 0x7E,
            Self::E2m3 | Self::E3m2 | Self::E2m1 => self.sign_bit() - 1,
            _ => self.sign_bit() - (1 << self.fraction_bits()) - 1,
        }
    }

    /// The exact value of `bits`; whatever lies outside the format's own bits is ignored.
    ///
    /// bf16 and tf32 widen by a shift or a mask and so keep a NaN's payload. Other NaNs become [`CANONICAL_NAN`].
    #[inline(always)]
    pub fn widen(self, bits: u32) -> f32 {
        match self {
            Self::Bf16 => f32::from_bits(bits << 16),
            Self::Tf32 => f32::from_bits(bits & 0xFFFF_E000),
            _ => {
                let fraction_bits = self.fraction_bits();
                let magnitude = bits & (self.sign_bit() - 1);
                let sign = if bits & self.sign_bit() == 0 { 0 } else { 1 << 31 };
                let quantum = power_of_two(self.min_exponent() - fraction_bits as i32) as f32;
                let rebias = ((126 + self.min_exponent()) as u32) << 23;
                f32::from_bits(if magnitude < 1 << fraction_bits {
                    sign | (magnitude as i32 as f32 * quantum).to_bits()
                } else if magnitude <= self.max_finite() {
                    sign | (magnitude << (23 - fraction_bits)).wrapping_add(rebias)
                } else if self.has_infinity() && magnitude == self.max_finite() + 1 {
                    sign | f32::INFINITY.to_bits()
                } else {
                    CANONICAL_NAN
                })
            }
        }
    }

    /// Converts an f32. A NaN becomes all ones but the sign, except in `cvt.rna.tf32`. With no NaN, that is the largest value.
    #[inline(always)]
    pub fn narrow(self, value: f32, cvt: Cvt) -> u32 {
        if self == Self::Tf32 && cvt.rounding == Rounding::NearestAway && value.is_nan() {
            // ptxas does this form in integers: it masks a NaN, and `.satfinite` steps it down as it does infinity.
            return (value.to_bits() & 0xFFFF_E000) - (u32::from(cvt.satfinite) << 13);
        }
        self.narrow_f64(f64::from(value), cvt)
    }

    /// [`narrow`](Self::narrow) from an f64, with a single rounding.
    #[inline(always)]
    pub fn narrow_f64(self, value: f64, cvt: Cvt) -> u32 {
        let negative = value.is_sign_negative();
        let bits = if value.is_nan() {
            self.sign_bit() - 1
        } else if negative && cvt.relu {
            0
        } else {
            let inward = match cvt.rounding {
                Rounding::TowardZero => true,
                Rounding::Down => !negative,
                Rounding::Up => negative,
                Rounding::NearestEven | Rounding::NearestAway => false,
            };
            let saturates = cvt.satfinite || !self.has_infinity() || (inward && value.is_finite());
            let limit = self.max_finite() + u32::from(!saturates);
            let magnitude = self.round_magnitude(value, if inward { Rounding::TowardZero } else { cvt.rounding });
            magnitude.min(limit) | if negative { self.sign_bit() } else { 0 }
        };
        if self == Self::Tf32 { bits << 13 } else { bits }
    }

    /// Encodes |`value`| as if the exponent field had no top. `Down` and `Up` both round away from zero here.
    #[inline(always)]
    fn round_magnitude(self, value: f64, rounding: Rounding) -> u32 {
        let bits = value.abs().to_bits();
        let exponent = (bits >> 52) as i32 - 1023;
        let significand = bits & ((1 << 52) - 1) | u64::from(exponent > -1023) << 52;
        let binade = exponent.max(self.min_exponent());
        let dropped_bits = (52 - self.fraction_bits() + (binade - exponent) as u32).min(63);
        let half = 1u64 << (dropped_bits - 1);
        let increment = match rounding {
            Rounding::NearestEven => half - 1 + (significand >> dropped_bits & 1),
            Rounding::NearestAway => half,
            Rounding::TowardZero => 0,
            Rounding::Down | Rounding::Up => 2 * half - 1,
        };
        // The leading one, or a carry out of the fraction, lands in the exponent field.
        (((binade - self.min_exponent()) as u32) << self.fraction_bits())
            + ((significand + increment) >> dropped_bits) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::{Format::*, Rounding::*, *};
    use proptest::prelude::*;

    const ALL: [Format; 5] = [F16, Bf16, Tf32, E4m3, E5m2];

    fn round(rounding: Rounding) -> Cvt {
        Cvt { rounding, ..Cvt::default() }
    }

    fn stored(format: Format, code: u32) -> u32 {
        if format == Tf32 { code << 13 } else { code }
    }

    #[test]
    fn widening_agrees_with_the_half_crate() {
        let canonical = |value: f32| if value.is_nan() { CANONICAL_NAN } else { value.to_bits() };
        for bits in 0..=u16::MAX {
            let expected = canonical(half::f16::from_bits(bits).to_f32());
            assert_eq!(F16.widen(bits.into()).to_bits(), expected);
            assert_eq!(canonical(Bf16.widen(bits.into())), canonical(half::bf16::from_bits(bits).to_f32()));
            if bits & 0xFF == 0 {
                assert_eq!(E5m2.widen(u32::from(bits >> 8)).to_bits(), expected);
            }
        }
    }

    #[test]
    fn e4m3_has_one_nan_and_no_infinity() {
        let values = [0x01, 0x08, 0x38, 0x78, 0x7E, 0xFE].map(|bits| E4m3.widen(bits));
        assert_eq!(values, [1.0 / 512.0, 1.0 / 64.0, 1.0, 256.0, 448.0, -448.0]);
        assert_eq!([0x7F, 0xFF].map(|bits| E4m3.widen(bits).to_bits()), [CANONICAL_NAN; 2]);
    }

    #[test]
    fn every_gap_between_neighbours_rounds_by_its_mode() {
        for format in ALL {
            for code in 0..format.max_finite() {
                for sign in [0, format.sign_bit()] {
                    let [near, far] = [code, code + 1].map(|code| stored(format, sign | code));
                    let [from, to] = [near, far].map(|bits| f64::from(format.widen(bits)));
                    let (down, up) = if sign == 0 { (near, far) } else { (far, near) };
                    let even = if code % 2 == 0 { near } else { far };
                    for (part, expected) in [
                        (0.0, [near; 5]),
                        (0.499, [near, near, near, down, up]),
                        (0.5, [even, far, near, down, up]),
                        (0.501, [far, far, near, down, up]),
                    ] {
                        let value = (from + (to - from) * part).copysign(to);
                        let modes = [NearestEven, NearestAway, TowardZero, Down, Up];
                        let rounded = modes.map(|mode| format.narrow_f64(value, round(mode)));
                        assert_eq!(rounded, expected, "{format:?} {value:e}");
                    }
                }
            }
        }
    }

    #[test]
    fn overflow_follows_the_mode_and_satfinite() {
        let modes = [NearestEven, TowardZero, Down, Up];
        assert_eq!(modes.map(|mode| F16.narrow(65520.0, round(mode))), [0x7C00, 0x7BFF, 0x7BFF, 0x7C00]);
        assert_eq!(modes.map(|mode| F16.narrow(-1e9, round(mode))), [0xFC00, 0xFBFF, 0xFC00, 0xFBFF]);
        assert_eq!(modes.map(|mode| F16.narrow(f32::INFINITY, round(mode))), [0x7C00; 4]);
        let satfinite = Cvt { satfinite: true, ..Cvt::default() };
        for value in [f32::MAX, f32::INFINITY] {
            assert_eq!(ALL.map(|format| format.narrow(value, satfinite)), [0x7BFF, 0x7F7F, 0x7F7F_E000, 0x7E, 0x7B]);
        }
    }

    #[test]
    fn values_far_below_the_subnormals_round_by_direction() {
        assert_eq!([NearestEven, Down, Up].map(|mode| E4m3.narrow_f64(-5e-324, round(mode))), [0x80, 0x81, 0x80]);
    }

    #[test]
    fn relu_clears_negatives_and_keeps_nan() {
        let relu = Cvt { relu: true, satfinite: true, ..Cvt::default() };
        assert_eq!([-3.0, -0.0, f32::NEG_INFINITY, 1.0].map(|value| F16.narrow(value, relu)), [0, 0, 0, 0x3C00]);
        assert_eq!(ALL.map(|format| format.narrow(-f32::NAN, relu)), [0x7FFF, 0x7FFF, 0x7FFF_E000, 0x7F, 0x7F]);
    }

    #[test]
    fn rna_to_tf32_only_masks_a_nan() {
        let narrowed = [0xFFC0_1234, 0x7F80_0001].map(|bits| Tf32.narrow(f32::from_bits(bits), round(NearestAway)));
        assert_eq!(narrowed, [0xFFC0_0000, f32::INFINITY.to_bits()]);
    }

    proptest! {
        #[test]
        fn narrowing_agrees_with_the_half_crate(value in any::<f32>()) {
            prop_assert_eq!(F16.narrow(value, Cvt::default()), u32::from(half::f16::from_f32(value).to_bits()));
            prop_assert_eq!(Bf16.narrow(value, Cvt::default()), u32::from(half::bf16::from_f32(value).to_bits()));
        }
    }
}
