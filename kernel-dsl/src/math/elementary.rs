//! The elementary functions. Each is within 4 ulp unless it says otherwise, and has no branch or table.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

use crate::instruction::float::{self, fma};

/// Evaluates a polynomial. The coefficient of the highest power comes first.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f32, coefficients: [f32; TERMS]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = fma(sum, x, coefficient);
    }
    sum
}

/// e to the `x`. The relative error is about (2 + |x|) * 2^-23, and subnormal results become zero.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    float::exp2_approx(x * LOG2_E)
}

/// 2 to the `x`. Subnormal results become zero.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    float::exp2_approx(x)
}

/// `exp(x) - 1`, which is accurate near zero too.
#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    let taylor = [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    if x.abs() < 0.5 { x * polynomial(x, taylor) } else { exp(x) - 1.0 }
}

/// `1 / sqrt(x)`. A subnormal `x` counts as zero.
#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    float::rsqrt_approx(x)
}

/// Splits the natural logarithm of `x` into a number of factors of 2, and the logarithm of the rest.
#[inline(always)]
fn split_logarithm(x: f32) -> (f32, f32) {
    const LIFT: i32 = 24;
    let (normal, lifted) = if x < f32::MIN_POSITIVE { (x * (1 << LIFT) as f32, LIFT) } else { (x, 0) };
    // The rest lies between 1/√2 and √2, where the series of atanh is short.
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let rest = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32));
    let ratio = (rest - 1.0) * float::recip_approx(rest + 1.0);
    let logarithm = ratio * polynomial(ratio * ratio, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    // The instruction is exact for zero, infinity and NaN, and gives NaN below zero.
    let is_ordinary = (x > 0.0) & (x < f32::INFINITY);
    (if is_ordinary { (exponent - lifted) as f32 } else { float::log2_approx(normal) }, logarithm)
}

/// The natural logarithm.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let (exponent, rest) = split_logarithm(x);
    fma(exponent, LN_2, rest)
}

/// The logarithm to base 2.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let (exponent, rest) = split_logarithm(x);
    fma(rest, LOG2_E, exponent)
}

/// The logarithm to base 10.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    ln(x) * LOG10_E
}

/// `ln(1 + x)`, which is accurate near zero too.
#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // The second term makes up for the rounding of the sum.
    ln(sum) + if (x > -0.5) & (x < 16.0) { (x - (sum - 1.0)) * float::recip_approx(sum) } else { 0.0 }
}

/// `x` to the power `y`. The relative error is about (2 + 3 |y log2 x|) * 2^-23, and subnormal results become zero.
#[inline(always)]
pub fn powf(x: f32, y: f32) -> f32 {
    let magnitude =
        if (y == 0.0) | (x.abs() == 1.0) & (!y.is_nan() | (x > 0.0)) { 1.0 } else { exp2(y * log2(x.abs())) };
    let is_whole = float::trunc(y) == y;
    let is_odd = is_whole & (float::trunc(0.5 * y) != 0.5 * y);
    match (is_odd, !is_whole & (x < 0.0) & x.is_finite()) {
        (true, _) => magnitude.copysign(x),
        (_, true) => f32::NAN,
        _ => magnitude,
    }
}

/// `x` to the power `n`, by repeated squaring.
#[inline(always)]
pub fn powi(x: f32, n: i32) -> f32 {
    let (mut square, mut left, mut product) = (x, n.unsigned_abs(), 1.0);
    while left != 0 {
        product *= if left % 2 == 1 { square } else { 1.0 };
        (square, left) = (square * square, left / 2);
    }
    if n < 0 { 1.0 / product } else { product }
}

/// The nearest integer, with ties away from zero.
#[inline(always)]
pub fn round(x: f32) -> f32 {
    float::trunc(x + 0.5f32.next_down().copysign(x))
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    // A Chebyshev fit of tanh(x) / x, in x² up to 0.4.
    let near = polynomial(x * x, [-5.599_785e-3, 2.053_697_2e-2, -5.370_427_7e-2, 0.133_309_17, -0.333_332_5, 1.0]);
    let far = fma(-2.0, float::recip_approx(1.0 + exp2(2.0 * LOG2_E * x.abs())), 1.0);
    if x * x < 0.4 { x * near } else { far.copysign(x) }
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Chebyshev fits of erf(x) / x in x² up to 1, and of log2(1 - erf(x)) in x - 1 up to 3.
    const NEAR: [f32; 7] = [
        7.875_875e-5,
        -8.016_864e-4,
        5.189_087e-3,
        -2.685_421_2e-2,
        0.112_835_94,
        -0.376_126_26,
        core::f32::consts::FRAC_2_SQRT_PI.next_down(),
    ];
    const FAR: [f32; 8] = [
        -1.914_797e-5,
        3.232_076_7e-4,
        -2.610_483e-3,
        1.404_108_4e-2,
        -5.959_965_7e-2,
        -1.216_486_5,
        -3.807_205_2,
        -2.668_417_2,
    ];
    let far = 1.0 - exp2(polynomial(x.abs().min(4.0) - 1.0, FAR));
    if x.abs() >= 1.0 { far.copysign(x) } else { x * polynomial(x * x, NEAR) }
}

/// The sine of `x` plus a number of quarter turns.
#[inline(always)]
fn turned_sine(x: f32, quarters: u32) -> f32 {
    // Adding this to an `f64` leaves its nearest integer in the low bits.
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    // π/2 in two parts, the first of which has only 25 bits, so that its product with a count below 2^28 is exact.
    const HIGH: f64 = f64::from_bits(core::f64::consts::FRAC_PI_2.to_bits() & !((1 << 28) - 1));
    const LOW: f64 = core::f64::consts::FRAC_PI_2 - HIGH + 6.123_233_995_736_766e-17;
    let rounded = f64::from(x) * core::f64::consts::FRAC_2_PI + ROUNDER;
    let (count, quadrant) = (rounded - ROUNDER, (rounded.to_bits() as u32).wrapping_add(quarters));
    let rest = (f64::from(x) - count * HIGH - count * LOW) as f32;
    let rest = if rest.abs() > 1.0 { 0.0 } else { rest };
    let sine = rest * polynomial(rest * rest, [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]);
    let cosine = polynomial(rest * rest, [-1.0 / 3_628_800.0, 1.0 / 40320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    let magnitude = if quadrant.is_multiple_of(2) { sine } else { cosine };
    if quadrant & 2 == 0 { magnitude } else { -magnitude }
}

/// The sine. Its accuracy holds up to |x| = 2^28, and beyond that it is only bounded.
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    turned_sine(x, 0)
}

/// The cosine. Its accuracy holds up to |x| = 2^28, and beyond that it is only bounded.
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    turned_sine(x, 1)
}

/// The tangent, as [`sin`] over [`cos`].
#[inline(always)]
pub fn tan(x: f32) -> f32 {
    sin(x) / cos(x)
}
