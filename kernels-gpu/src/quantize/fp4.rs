//! NVFP4's elements: the Hadamard transform, and rounding to E2M1.
//!
//! An E2M1 value times 2^-14 is an `f16` with the code's three low bits in bits 9 to 11, subnormals included. The nine
//! bits below them are then the way to the next code.

use tilewright_dsl::instruction::{convert, float, pair, special};
use tilewright_dsl::math::fma;
use tilewright_dsl::prelude::*;

use super::run::{LEN, Run, array};

/// Bit i is set where the transform negates value i.
const NEGATED: u32 = 0xD7E8;
const ALIGNING: f32 = 1.0 / 16_384.0;
const ALIGNED_SIX_PAIR: u32 = 0x0E00_0E00;
const BETWEEN_CODES: u32 = 0x01FF_01FF;
/// An E2M1 value times this is an e4m3 with the code's three low bits in bits 2 to 4.
const ALIGNING_IN_E4M3: f32 = 1.0 / 64.0;

/// The run times D H / 4, by butterflies from the shortest to the longest, and rounded to its own type.
#[inline(always)]
pub fn transform<T: Float>(run: Run<T>) -> Run<T> {
    let (values, quarter) = (run.values(), |index: usize| if NEGATED >> index & 1 == 0 { 0.25 } else { -0.25 });
    let sums = array(|index| {
        let (first, second) = (index & !1, values[index | 1] * quarter(index | 1));
        fma(values[first], quarter(first), if index == first { second } else { float::negate(second) })
    });
    Run::of_values(butterflies(butterflies(butterflies(sums, 2), 4), 8))
}

#[inline(always)]
fn butterflies(values: [f32; LEN], span: usize) -> [f32; LEN] {
    array(|at| if at & span == 0 { values[at] + values[at | span] } else { values[at ^ span] - values[at] })
}

/// Rounds a magnitude to the steps of E2M1 times `unit`, with ties to even.
#[inline(always)]
fn to_grid(magnitude: f32, unit: f32) -> f32 {
    // The last bit of 2^22 times a value is worth the step of E2M1 there, so the adder rounds to it. Below 2 it is 0.5.
    const LIFT: f32 = (1 << 22) as f32;
    let anchor = magnitude.max(1.5 * unit);
    fma(anchor, LIFT, fma(anchor, -LIFT, magnitude))
}

/// The codes nearest to the values times `scale`, two to a byte. No magnitude is above `amax`.
#[inline(always)]
pub fn nearest<T: Float>(run: Run<T>, amax: f32, scale: f32) -> [u32; 2] {
    let values = run.values();
    // Nothing saturates unless the block's scale is subnormal or saturated itself.
    if special::has_fp8() & (amax * scale < 7.0) & (scale * ALIGNING_IN_E4M3 > f32::MIN_POSITIVE) {
        let rounded = |index: usize| to_grid(float::abs(values[index]) * (scale * ALIGNING_IN_E4M3), ALIGNING_IN_E4M3);
        let two = |first: usize| convert::pack_e4m3(rounded(first), rounded(first + 2));
        let alternate = |first: usize| convert::join(two(first), two(first + 4));
        return array(|word| {
            let [first, second] = array(|half| {
                convert::pick_bytes(run.signs(4 * word + 2 * half), run.signs(4 * word + 2 * half + 1), 0x7351)
            });
            let (even, odd) = (convert::pick_bytes(first, second, 0x5410), convert::pick_bytes(first, second, 0x7632));
            ((alternate(8 * word) >> 2) + (alternate(8 * word + 1) << 2))
                | (even >> 4 & 0x0808_0808)
                | (odd & 0x8080_8080)
        });
    }
    let aligned = |index: usize| {
        let value = values[index] * scale;
        to_grid(float::abs(value).min(6.0), 1.0).copysign(value) * ALIGNING
    };
    pack(|first| convert::pack_f16(aligned(first), aligned(first + 2)))
}

/// The same, but each rounds up with the probability of its distance from the code below, in steps of 1/512.
#[inline(always)]
pub fn stochastic<T: Float>(run: Run<T>, scale: f32, random: [u32; 4]) -> [u32; 2] {
    let (values, scale) = (run.values(), scale * ALIGNING);
    pack(|first| {
        let both = convert::pack_f16(values[first] * scale, values[first + 2] * scale);
        let bits = random[first / 8 * 2 + first % 2] >> (first % 8 / 4 * 7);
        pair::clamp_f16(both, ALIGNED_SIX_PAIR) + (bits & BETWEEN_CODES)
    })
}

/// Two codes to a byte. `aligned(first)` has that value and the next but one, as aligned `f16`.
#[inline(always)]
fn pack(aligned: impl Fn(usize) -> u32) -> [u32; 2] {
    array(|word| {
        let [even, odd] =
            array(|odd| convert::pick_bytes(aligned(8 * word + odd), aligned(8 * word + 4 + odd), 0x7531));
        // A byte has its sign on top, then three zeros, the magnitude, and a bit to drop.
        (even >> 1 & 0x0707_0707) | (even >> 4 & 0x0808_0808) | (odd << 3 & 0x7070_7070) | (odd & 0x8080_8080)
    })
}

/// Philox4x32, with a round for each key.
#[inline(always)]
pub fn philox<const ROUNDS: usize>(mut counter: [u32; 4], keys: &[[u32; 2]; ROUNDS]) -> [u32; 4] {
    for key in keys {
        let (first, second) = (u64::from(counter[0]) * 0xD251_1F53, u64::from(counter[2]) * 0xCD9E_8D57);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
    }
    counter
}
