//! Arithmetic on two 16-bit floats in one word, the first in its low half.

use super::special::is_hopper;

/// The bits of a pair that are not signs.
pub const MAGNITUDES: u32 = 0x7FFF_7FFF;

macro_rules! operations {
    ($($name:ident = $template:literal;)*) => {
        instructions! {$(
            fn $name(a: u32, b: u32) -> u32 {
                on_device! {
                    let result;
                    asm!($template, out(reg32) result, in(reg32) a, in(reg32) b, options(pure, nomem, nostack));
                    result
                }
            }
        )*}
    };
}

operations! {
    min_f16 = "min.f16x2 {}, {}, {};";
    min_abs_f16 = "min.xorsign.abs.f16x2 {}, {}, {};";
    max_f16 = "max.NaN.f16x2 {}, {}, {};";
    max_bf16 = "max.NaN.bf16x2 {}, {}, {};";
    max_abs_f16 = "max.NaN.xorsign.abs.f16x2 {}, {}, {};";
    max_abs_bf16 = "max.NaN.xorsign.abs.bf16x2 {}, {}, {};";
}

macro_rules! ternaries {
    ($($(#[$doc:meta])* $name:ident = $template:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub fn $name(a: u32, b: u32, c: u32) -> u32 {
                on_device! {
                    let result;
                    asm!($template, out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) c, options(pure, nomem, nostack));
                    result
                }
            }
        )*}
    };
}

ternaries! {
    /// `fma.rn.f16x2`.
    fma_f16 = "fma.rn.f16x2 {}, {}, {}, {};";
    /// `fma.rn.bf16x2`.
    fma_bf16 = "fma.rn.bf16x2 {}, {}, {}, {};";
    /// `lop3`: `a & b ^ c`. Written with operators and two constants, it would take two instructions.
    mask_and_flip = "lop3.b32 {}, {}, {}, {}, 0x6A;";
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
