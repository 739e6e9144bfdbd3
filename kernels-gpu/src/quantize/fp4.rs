//! NVFP4's elements: the Hadamard transform, and rounding to E2M1.
//!
//! An E2M1 value times 2^-14 is an `f16` with the code's three low bits in bits 9 to 11, subnormals included. Such an
//! `f16` is called aligned here. Its low nine bits are the fraction of the distance to the next code.

use tilewright_dsl::instruction::{convert, float, hint, pair, special};
use tilewright_dsl::math::fma;
use tilewright_dsl::prelude::*;

use super::segment::{LEN, Segment, array};

/// Bit i is set where the transform negates value i.
const NEGATED: u32 = 0xD7E8;
const ALIGNING: f32 = 1.0 / 16_384.0;
const ALIGNED_SIX_PAIR: u32 = 0x0E00_0E00;
/// An E2M1 value times this is an e4m3 with the code's three low bits in bits 2 to 4.
const ALIGNING_IN_E4M3: f32 = 1.0 / 64.0;

/// The Hadamard transform: the segment times D H / 4 (D is the sign flips), rounded to `T`. Shortest butterflies first.
#[inline(always)]
pub fn transform<T: Float>(segment: Segment<T>) -> Segment<T> {
    Segment::of_values(butterflies(transform_halves(segment), LEN / 2))
}

/// The amax of the transform before rounding. The last butterfly is skipped, as max(|a + b|, |a - b|) = |a| + |b|.
#[inline(always)]
pub fn transformed_amax<T: Float>(segment: Segment<T>) -> f32 {
    let (halves, mut most) = (transform_halves(segment), 0.0);
    for at in 0..LEN / 2 {
        most = float::max_keeping_nan(most, float::abs(halves[at]) + float::abs(halves[at + LEN / 2]));
    }
    most
}

/// The transform without its last butterfly stage.
#[inline(always)]
fn transform_halves<T: Float>(segment: Segment<T>) -> [f32; LEN] {
    let (values, quarter) = (segment.values(), |index: usize| if NEGATED >> index & 1 == 0 { 0.25 } else { -0.25 });
    let sums = array(|index| {
        let (first, second) = (index & !1, values[index | 1] * quarter(index | 1));
        fma(values[first], quarter(first), if index == first { second } else { float::negate(second) })
    });
    butterflies(butterflies(sums, 2), 4)
}

#[inline(always)]
fn butterflies(values: [f32; LEN], span: usize) -> [f32; LEN] {
    array(|at| if at & span == 0 { values[at] + values[at | span] } else { values[at ^ span] - values[at] })
}

/// Rounds a magnitude to the steps of E2M1 times `unit`, with ties to even.
#[inline(always)]
fn to_grid(magnitude: f32, unit: f32) -> f32 {
    // An ulp of 2^22 times a value equals the E2M1 spacing at that value (0.5 below 2), so the FMA rounds to the grid.
    const LIFT: f32 = (1 << 22) as f32;
    let anchor = magnitude.max(1.5 * unit);
    fma(anchor, LIFT, fma(anchor, -LIFT, magnitude))
}

/// Whether the fast path applies: no value saturates, as one can only if the block's scale is subnormal or saturated.
#[inline(always)]
pub fn is_ordinary(amax: f32, scale: f32) -> bool {
    special::has_fp8() & (amax * scale < 7.0) & (scale > f32::MIN_POSITIVE / ALIGNING_IN_E4M3)
}

/// [`nearest`] in fewer instructions, for a block that [`is_ordinary`].
#[inline(always)]
pub fn nearest_ordinary<T: Float>(segment: Segment<T>, scale: f32) -> [u32; 2] {
    let values = segment.values();
    let rounded = |index: usize| to_grid(float::abs(values[index]) * (scale * ALIGNING_IN_E4M3), ALIGNING_IN_E4M3);
    let two = |pair: usize| convert::pack_e4m3(rounded(2 * pair), rounded(2 * pair + 1));
    let four = |pair: usize| {
        // These `prmt` selectors fill each byte with its sign bit.
        let signs = convert::pick_bytes(segment.signs(pair), segment.signs(pair + 1), 0xFDB9);
        // The multiplication leaves two codes in each odd byte.
        (convert::join(two(pair), two(pair + 1)) | signs & 0x2020_2020).wrapping_mul(1 << 2 | 1 << 6)
    };
    array(|word| convert::pick_bytes(four(4 * word), four(4 * word + 2), 0x7531))
}

/// Rounds the values times `scale` to the nearest E2M1 codes, packed two per byte.
#[inline(always)]
pub fn nearest<T: Float>(segment: Segment<T>, scale: f32) -> [u32; 2] {
    let values = segment.values();
    let aligned = |index: usize| {
        let value = values[index] * scale;
        to_grid(float::abs(value).min(6.0), 1.0).copysign(value) * ALIGNING
    };
    pack(|first| convert::pack_f16(aligned(first), aligned(first + 2)))
}

/// Rounds the values times `scale` to E2M1 stochastically: up with a probability equal to the fractional distance from
/// the code below, in steps of 1/512. `random` gives two numbers below 512 for each of 8 pairs.
#[inline(always)]
pub fn stochastic<T: Float>(segment: Segment<T>, scale: f32, random: impl Fn(usize) -> u32) -> [u32; 2] {
    let (values, scale) = (segment.values(), scale * ALIGNING);
    pack(|first| {
        let both = convert::pack_f16(values[first] * scale, values[first + 2] * scale);
        pair::clamp_f16(both, ALIGNED_SIX_PAIR) + random(first / 4 * 2 + first % 2)
    })
}

/// Packs two codes per byte. `aligned(first)` returns values `first` and `first + 2` as a pair of aligned `f16`.
#[inline(always)]
fn pack(aligned: impl Fn(usize) -> u32) -> [u32; 2] {
    array(|word| {
        let [even, odd] =
            array(|odd| convert::pick_bytes(aligned(8 * word + odd), aligned(8 * word + 4 + odd), 0x7531));
        // From its top bit, each byte holds the sign, three zeros, the 3-bit magnitude, and a bit to drop.
        let nibbles = |low: u32, high: u32| hint::opaque(low & 0x0F0F_0F0F | high & 0xF0F0_F0F0);
        nibbles(even >> 1, odd << 3) | nibbles(even >> 4, odd) & 0x8888_8888
    })
}
