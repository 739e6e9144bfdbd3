//! NVFP4's elements: the Hadamard transform, and rounding to E2M1.
//!
//! An E2M1 value times 2^-14 is an `f16` with the code's three low bits in bits 9 to 11, subnormals included. The nine
//! bits below them are then the way to the next code.

use tilewright_dsl::instruction::{convert, pair};
use tilewright_dsl::math::fma;
use tilewright_dsl::prelude::*;

use super::run::{LEN, Run, array};

/// Bit i is set where the transform negates value i.
const NEGATED: u32 = 0xD7E8;
const ALIGNING: f32 = 1.0 / 16_384.0;
const ALIGNING_PAIR: u32 = 0x0400_0400;
const SIX_PAIR: u32 = 0x4600_4600;
const ALIGNED_SIX_PAIR: u32 = 0x0E00_0E00;
const BETWEEN_CODES: u32 = 0x01FF_01FF;

/// The run times D H / 4, by butterflies from the shortest to the longest, and rounded to its own type.
#[inline(always)]
pub fn transform<T: Float>(run: Run<T>) -> Run<T> {
    let (values, quarter) = (run.values(), |index: usize| if NEGATED >> index & 1 == 0 { 0.25 } else { -0.25 });
    let sums = array(|index| {
        let (first, second) = (index & !1, values[index | 1] * quarter(index | 1));
        fma(values[first], quarter(first), if index == first { second } else { -second })
    });
    Run::of_values(butterflies(butterflies(butterflies(sums, 2), 4), 8))
}

#[inline(always)]
fn butterflies(values: [f32; LEN], span: usize) -> [f32; LEN] {
    array(|at| if at & span == 0 { values[at] + values[at | span] } else { values[at ^ span] - values[at] })
}

/// The magnitudes times `scale`, rounded to the nearest code with ties to even, as aligned pairs.
#[inline(always)]
pub fn nearest(values: [f32; LEN], scale: f32) -> [u32; LEN / 2] {
    // The last bit of 2^22 times a value is worth the step of E2M1 there, so the adder rounds to it. Below 2 it is 0.5.
    const LIFT: f32 = (1 << 22) as f32;
    let rounded: [f32; LEN] = array(|index| {
        let magnitude = values[index].abs() * scale;
        let anchor = magnitude.max(1.5);
        fma(anchor, LIFT, fma(anchor, -LIFT, magnitude)).abs()
    });
    array(|index| {
        let both = convert::pack_f16(rounded[2 * index], rounded[2 * index + 1]);
        pair::multiply_f16(pair::min_f16(both, SIX_PAIR), ALIGNING_PAIR)
    })
}

/// The same, but each rounds up with the probability of its distance from the code below, in steps of 1/512.
#[inline(always)]
pub fn stochastic(values: [f32; LEN], scale: f32, random: [u32; 4]) -> [u32; LEN / 2] {
    let scale = scale * ALIGNING;
    array(|index| {
        let both = convert::pack_f16(values[2 * index].abs() * scale, values[2 * index + 1].abs() * scale);
        pair::min_f16(both, ALIGNED_SIX_PAIR) + (random[index / 2] >> (index % 2 * 7) & BETWEEN_CODES)
    })
}

/// Two codes to a byte, from aligned pairs and the signs of `run`.
#[inline(always)]
pub fn pack<T: Float>(pairs: [u32; LEN / 2], run: Run<T>) -> [u32; 2] {
    let signed: [u32; LEN / 2] = array(|index| pairs[index] | run.signs(index) & !pair::MAGNITUDES);
    let bytes: [u32; 4] = array(|index| convert::pick_bytes(signed[2 * index], signed[2 * index + 1], 0x7531));
    array(|index| {
        let [even, odd] =
            array(|odd| convert::pick_bytes(bytes[2 * index], bytes[2 * index + 1], [0x6420, 0x7531][odd]));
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
