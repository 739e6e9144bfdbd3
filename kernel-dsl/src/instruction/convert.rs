//! Conversions between `f32` and the narrow floats, as bits. All round to nearest even.

macro_rules! conversions {
    ($($(#[$doc:meta])* $name:ident($($input:ident: $type:ty, $class:ident),*) -> $output:ty, $out:ident = $template:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub fn $name($($input: $type),*) -> $output {
                on_device! {
                    let result;
                    asm!($template, out($out) result, $(in($class) $input,)* options(pure, nomem, nostack));
                    result
                }
            }
        )*}
    };
}

conversions! {
    /// `cvt.rn.f16.f32`.
    round_to_f16(value: f32, reg32) -> u16, reg16 = "cvt.rn.f16.f32 {}, {};";
    /// `cvt.rn.bf16.f32`.
    round_to_bf16(value: f32, reg32) -> u16, reg16 = "cvt.rn.bf16.f32 {}, {};";
    /// `cvt.f32.f16`.
    widen_f16(bits: u16, reg16) -> f32, reg32 = "cvt.f32.f16 {}, {};";
    /// `cvt.rn.f16x2.f32`.
    pack_f16(low: f32, reg32, high: f32, reg32) -> u32, reg32 = "cvt.rn.f16x2.f32 {0}, {2}, {1};";
    /// `cvt.rn.bf16x2.f32`.
    pack_bf16(low: f32, reg32, high: f32, reg32) -> u32, reg32 = "cvt.rn.bf16x2.f32 {0}, {2}, {1};";
    /// `cvt.rn.satfinite.e4m3x2.f32`. It needs sm_89 or later.
    pack_e4m3(low: f32, reg32, high: f32, reg32) -> u16, reg16 = "cvt.rn.satfinite.e4m3x2.f32 {0}, {2}, {1};";
    /// `cvt.rn.satfinite.e5m2x2.f32`. It needs sm_89 or later.
    pack_e5m2(low: f32, reg32, high: f32, reg32) -> u16, reg16 = "cvt.rn.satfinite.e5m2x2.f32 {0}, {2}, {1};";
    /// `cvt.rn.f16x2.e4m3x2`. It needs sm_89 or later.
    unpack_e4m3(bits: u16, reg16) -> u32, reg32 = "cvt.rn.f16x2.e4m3x2 {}, {};";
    /// `mov.b32`: two halves as a word. ptxas merges it into the conversions that made them.
    join(low: u16, reg16, high: u16, reg16) -> u32, reg32 = "mov.b32 {}, {{{}, {}}};";
}

operations! {
    u32, out;
    /// `prmt`: byte `i` of the result is the one of `low` (0 to 3) or `high` (4 to 7) that digit `i` of `order` names.
    pub fn pick_bytes(low, high, order) = "prmt.b32 {}, {}, {}, {};";
}

/// Rounds to an 8-bit float in integer arithmetic, for architectures with no instruction for it.
#[inline(always)]
pub(crate) fn round_to_fp8(value: f32, fraction_bits: u32, largest: u32) -> u8 {
    let bias = (1 << (6 - fraction_bits)) - 1;
    let dropped = 23 - fraction_bits;
    let magnitude = value.to_bits() & 0x7FFF_FFFF;
    let smallest_normal = (128 - bias) << 23;
    let rounded = if magnitude < smallest_normal {
        // Adding this leaves the subnormal's bits, rounded by the adder, at the bottom of the fraction.
        let aligner = smallest_normal + (dropped << 23);
        (f32::from_bits(magnitude) + f32::from_bits(aligner)).to_bits() - aligner
    } else {
        let half_to_even = (1 << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
        (magnitude + half_to_even - ((127 - bias) << 23)) >> dropped
    };
    if value.is_nan() { 0x7F } else { (rounded.min(largest) | ((value.to_bits() >> 24) & 0x80)) as u8 }
}

instructions! {
    /// Rounds to e4m3, saturating and keeping NaN.
    pub fn round_to_e4m3(value: f32) -> u8 {
        if super::special::has_fp8() { pack_e4m3(value, 0.0) as u8 } else { round_to_fp8(value, 3, 0x7E) }
    }

    /// Rounds to e5m2, saturating and keeping NaN.
    pub fn round_to_e5m2(value: f32) -> u8 {
        if super::special::has_fp8() { pack_e5m2(value, 0.0) as u8 } else { round_to_fp8(value, 2, 0x7B) }
    }

    /// Widens a bf16.
    pub fn widen_bf16(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    /// Widens an e4m3: its bits, placed in an f16, give the value over 256.
    pub fn widen_e4m3(bits: u8) -> f32 {
        let (sign, magnitude) = (u16::from(bits & 0x80), u16::from(bits & 0x7F));
        if magnitude == 0x7F { f32::NAN } else { widen_f16(sign << 8 | magnitude << 7) * 256.0 }
    }

    /// Widens an e5m2, which is the top byte of an f16.
    pub fn widen_e5m2(bits: u8) -> f32 {
        widen_f16(u16::from(bits) << 8)
    }
}
