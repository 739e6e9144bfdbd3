//! The floats that Rust lacks: `tf32`, and the 16- and 8-bit types.
#![allow(non_camel_case_types)]

use core::fmt;

#[cfg(not(target_arch = "nvptx64"))]
use self::host as convert;
#[cfg(target_arch = "nvptx64")]
use crate::instruction::convert;

use crate::element::{DType, Element, Float, Multiplicand, element, sealed};

/// An `f32` of which tensor cores read only the top 10 fraction bits. An operand of this type takes `f32` tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct tf32(f32);

element!(tf32 F32 |value| value.0.to_word(), |word| Self(f32::from_word(word)), f32 Float::to_f32, Float::from_f32;);

impl Float for tf32 {
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        const DROPPED: u32 = (1 << 13) - 1;
        let bits = value.to_bits();
        Self(if value.is_nan() { f32::NAN } else { f32::from_bits((bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED) })
    }
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.0
    }
}

impl Multiplicand for tf32 {}

/// Two fp4 values, of which the first is in the low four bits. A tensor holds them as a `u8`.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
#[allow(non_camel_case_types, reason = "it is named as the PTX ISA names it")]
pub struct e2m1x2(u8);

element!(e2m1x2 U8 |value| value.0.into(), |word| Self(word as u8), u32 |pair: Self| pair.0.into(), |wide| Self(wide as u8););

impl Multiplicand for e2m1x2 {}

macro_rules! narrow_float {
    ($($(#[$doc:meta])* $type:ident($bits:ident) $dtype:ident $round:ident $widen:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $type($bits);

        impl $type {
            /// The value with these bits.
            #[inline(always)]
            pub const fn from_bits(bits: $bits) -> Self {
                Self(bits)
            }
            /// The bits of this value.
            #[inline(always)]
            pub const fn to_bits(self) -> $bits {
                self.0
            }
            /// See [`Float::from_f32`].
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self(convert::$round(value))
            }
            /// See [`Float::to_f32`].
            #[inline(always)]
            pub fn to_f32(self) -> f32 {
                convert::$widen(self.0)
            }
        }

        element!($type $dtype |value| value.0.into(), |word| Self(word as $bits), f32 Self::to_f32, Self::from_f32;);

        impl Float for $type {
            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                Self::from_f32(value)
            }
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self.to_f32()
            }
        }

        impl Multiplicand for $type {}

        impl PartialEq for $type {
            #[inline(always)]
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl From<$type> for f32 {
            #[inline(always)]
            fn from(value: $type) -> f32 {
                value.to_f32()
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

narrow_float! {
    /// IEEE half precision: 5 exponent bits and 10 fraction bits.
    f16(u16) F16 round_to_f16 widen_f16;
    /// The top half of an `f32`: 8 exponent bits and 7 fraction bits.
    bf16(u16) BF16 round_to_bf16 widen_bf16;
    /// 4 exponent bits and 3 fraction bits. It has no infinity, and tops out at 448.
    e4m3(u8) E4M3 round_to_e4m3 widen_e4m3;
    /// 5 exponent bits and 2 fraction bits. It tops out at 57,344.
    e5m2(u8) E5M2 round_to_e5m2 widen_e5m2;
}

#[cfg(not(target_arch = "nvptx64"))]
mod host {
    use float8::{F8E4M3, F8E5M2};

    /// What `cvt.satfinite` gives for any NaN, in both 8-bit types.
    const FP8_NAN: u8 = 0x7F;

    #[inline]
    pub fn round_to_f16(value: f32) -> u16 {
        half::f16::from_f32(value).to_bits()
    }
    #[inline]
    pub fn round_to_bf16(value: f32) -> u16 {
        half::bf16::from_f32(value).to_bits()
    }
    #[inline]
    pub fn round_to_e4m3(value: f32) -> u8 {
        if value.is_nan() { FP8_NAN } else { F8E4M3::from_f32(value).to_bits() }
    }
    #[inline]
    pub fn round_to_e5m2(value: f32) -> u8 {
        if value.is_nan() { FP8_NAN } else { F8E5M2::from_f32(value).to_bits() }
    }
    #[inline]
    pub fn widen_f16(bits: u16) -> f32 {
        half::f16::from_bits(bits).to_f32()
    }
    #[inline]
    pub fn widen_bf16(bits: u16) -> f32 {
        half::bf16::from_bits(bits).to_f32()
    }
    #[inline]
    pub fn widen_e4m3(bits: u8) -> f32 {
        F8E4M3::from_bits(bits).to_f32()
    }
    #[inline]
    pub fn widen_e5m2(bits: u8) -> f32 {
        widen_f16(u16::from(bits) << 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value of an 8-bit float, from its definition.
    fn decode(bits: u8, fraction_bits: u8) -> f32 {
        let bias = (1 << (6 - fraction_bits)) - 1;
        let exponent = i32::from((bits & 0x7F) >> fraction_bits);
        let fraction = f32::from(bits & ((1 << fraction_bits) - 1)) / f32::from(1u8 << fraction_bits);
        let magnitude = match (fraction_bits, bits & 0x7F) {
            (3, 0x7F) | (2, 0x7D..) => f32::NAN,
            (2, 0x7C) => f32::INFINITY,
            _ if exponent == 0 => fraction * 2f32.powi(1 - bias),
            _ => (1.0 + fraction) * 2f32.powi(exponent - bias),
        };
        if bits >> 7 == 1 { -magnitude } else { magnitude }
    }

    fn check_every_pattern<T: Float>(fraction_bits: u8, largest: u8) {
        let round = |value: f32| T::from_f32(value).to_word() as u8;
        for bits in 0..=u8::MAX {
            let (got, want) = (T::from_word(bits.into()).to_f32(), decode(bits, fraction_bits));
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:#x}");
        }
        for sign in [0, 0x80] {
            for low in sign..sign + largest {
                let middle = (decode(low, fraction_bits) + decode(low + 1, fraction_bits)) / 2.0;
                assert_eq!(round(decode(low, fraction_bits)), low);
                assert_eq!(round(f32::from_bits(middle.to_bits() - 1)), low);
                assert_eq!(round(middle), low + low % 2, "a tie goes to the even pattern");
                assert_eq!(round(f32::from_bits(middle.to_bits() + 1)), low + 1);
            }
        }
        assert_eq!([round(1e9), round(f32::INFINITY), round(f32::NEG_INFINITY)], [largest, largest, largest | 0x80]);
        assert!(T::from_f32(f32::NAN).to_f32().is_nan());
    }

    #[test]
    fn tf32_rounds_to_nearest_even() {
        let rounded = [2049.0, 2049.5, 2051.0, -2051.0, f32::MAX].map(|value| tf32::from_f32(value).to_f32());
        assert_eq!(rounded, [2048.0, 2050.0, 2052.0, -2052.0, f32::INFINITY]);
        assert!(tf32::from_f32(f32::from_bits(0x7F80_0001)).to_f32().is_nan());
    }

    #[test]
    fn e4m3_rounds_to_nearest_even_and_saturates() {
        check_every_pattern::<e4m3>(3, 0x7E);
    }

    #[test]
    fn e5m2_rounds_to_nearest_even_and_saturates() {
        check_every_pattern::<e5m2>(2, 0x7B);
    }
}
