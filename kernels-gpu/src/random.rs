//! Random draws that depend only on a seed and an index.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2};

use tilewright_dsl::math::{fma, sqrt};
use tilewright_dsl::prelude::*;

/// Fills `values` with the normal sequence for `seed`, rounded to `T`. The result does not depend on the grid.
///
/// Every operation is correctly rounded, so the simulator and every GPU give the same bits.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
pub fn normal<T: Float>(mut values: DisjointSlice<T>, seed: u64) {
    let key = split_mix(seed, 0);
    for (index, value) in values.iter_mut() {
        *value = T::from_f32(box_muller(split_mix(key, index as u64)));
    }
}

/// Draws a token from softmax(logits / temperature), as the largest logit after Gumbel noise is added.
///
/// `settings` holds the temperature's bits, the seed's two halves, and the position. `drawn` gets the token, and then 1 if
/// its logit is finite.
#[cfg(feature = "layers")]
#[kernel]
pub fn sample(row: Row, logits: Matrix<f32>, settings: View<u32>, drawn: Scatter<u32>) {
    let (mut scores, temperature) = (row.load(logits), f32::from_bits(settings.load([0])));
    if temperature > 0.0 {
        let key =
            split_mix(u64::from(settings.load([1])) | u64::from(settings.load([2])) << 32, settings.load([3]).into());
        let noise = row.columns().map(|index| {
            // Small draws make the large noise, and `ln_1p` keeps their precision.
            let uniform = ((split_mix(key, index.into()) >> 32) as u32 as f32 + 0.5) / (1u64 << 32) as f32;
            -math::ln(-math::ln_1p(-uniform.min(1.0 - f32::EPSILON)))
        });
        scores += noise * temperature;
    }
    let (token, best) = (scores.argmax(), scores.max());
    row.scatter(drawn, 0, token);
    row.scatter(drawn, 1, u32::from(best.is_finite()));
}

/// Output `index` of the SplitMix64 generator.
#[inline(always)]
fn split_mix(seed: u64, index: u64) -> u64 {
    let bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

#[inline(always)]
fn box_muller(bits: u64) -> f32 {
    const UNIT: f32 = 1.0 / (1u64 << 32) as f32;
    let uniform = fma((bits >> 32) as u32 as f32, UNIT, UNIT / 2.0);
    let angle = bits as i32 as f32 * (2.0 * UNIT * FRAC_PI_2);
    sqrt(-2.0 * ln(uniform)) * sin(angle)
}

/// The natural logarithm of a positive, normal `x`.
#[inline(always)]
fn ln(x: f32) -> f32 {
    // x is 2^exponent * near_one, with near_one between 1/√2 and √2, where the series of atanh is short.
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let near_one = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32));
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    fma(exponent as f32, LN_2, odd_series(ratio, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]))
}

/// The sine of an `x` between -π/2 and π/2.
#[inline(always)]
fn sin(x: f32) -> f32 {
    odd_series(x, [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0])
}

/// Evaluates a polynomial in the odd powers of `x`. The coefficient of the highest power comes first.
#[inline(always)]
fn odd_series<const TERMS: usize>(x: f32, coefficients: [f32; TERMS]) -> f32 {
    x * coefficients.into_iter().fold(0.0, |sum, coefficient| fma(sum, x * x, coefficient))
}
