//! The error bound of a correct result. The parent module's documentation derives it.

use crate::device::DeviceDescription;
use crate::error::{Error, Result};
use crate::{Accumulation, DType};

/// The K interval at which an fp8 accumulator is promoted to `f32`.
const PROMOTION_K: usize = 128;

fn power_of_two(exponent: i32) -> f64 {
    2f64.powi(exponent)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    fraction_bits: i32,
    pub least_normal: f64,
}

impl Format {
    pub fn of(dtype: DType) -> Result<Self> {
        let (fraction_bits, least_exponent) = match dtype {
            DType::F32 => (23, -126),
            DType::F16 => (10, -14),
            DType::BF16 => (7, -126),
            DType::E4M3 => (3, -6),
            DType::E5M2 => (2, -14),
            _ => return Err(Error::WrongDType { expected: DType::F32, found: dtype }),
        };
        Ok(Self { fraction_bits, least_normal: power_of_two(least_exponent) })
    }

    /// The most that rounding moves a value, relative to it.
    pub fn unit_roundoff(self) -> f64 {
        power_of_two(-self.fraction_bits - 1)
    }

    /// The most that rounding moves a value of this magnitude.
    pub fn half_step(self, magnitude: f64) -> f64 {
        let binade = f64::from_bits(magnitude.to_bits() & f64::INFINITY.to_bits());
        binade.max(self.least_normal) * self.unit_roundoff()
    }
}

/// A model of how the tensor cores accumulate a dot product of length `k`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summation {
    k: usize,
    /// The K extent of one MMA instruction.
    block: usize,
    /// Whether the accumulator is promoted, and restarted, every [`PROMOTION_K`] products.
    is_promoted: bool,
    /// The number of MMA instructions that add into one accumulator. `products` counts their terms.
    chain: usize,
    products: usize,
    /// The additions of partial sums that one term can pass through.
    additions: usize,
    /// The fraction bits kept of each term, and of an instruction's result.
    kept_bits: (i32, i32),
    /// The largest relative error of one product that comes from truncating or rounding its inputs.
    cut_inputs: f64,
}

impl Summation {
    pub fn new(card: &DeviceDescription, input: DType, accumulation: Accumulation, k: usize) -> Self {
        if input == DType::I8 {
            // Integer sums are exact, which leaves only the roundings of the result and of its scaling.
            return Self { chain: 0, products: 0, additions: 0, ..Self::new(card, DType::BF16, accumulation, k) };
        }
        let is_tf32 = input == DType::F32 && accumulation == Accumulation::Tf32;
        let (major, _) = card.compute_capability;
        // Before Hopper an instruction is added in two halves, each with one bit less.
        let (halves, wide_bits) = if major < 9 { (2, (24, 23)) } else { (1, (25, 23)) };
        let truncates_fp8 = input.is_fp8() && major < 10;
        let (block, kept_bits) = match input.bytes() {
            4 if is_tf32 => (8 / halves, wide_bits),
            1 if truncates_fp8 => (32 / halves, (13, 13)),
            1 | 2 => (16 / halves, wide_bits),
            _ => (1, (25, 23)),
        };
        let is_promoted = truncates_fp8 && accumulation != Accumulation::Fast;
        let chain = if is_promoted { k.min(PROMOTION_K) } else { k }.div_ceil(block);
        let (products, additions) = (chain.saturating_mul(block), k.div_ceil(PROMOTION_K));
        let cut_inputs = if is_tf32 { 2.0 * power_of_two(-10) } else { 0.0 };
        Self { k, block, is_promoted, chain, products, additions, kept_bits, cut_inputs }
    }

    /// Adds the error of first rounding each value of B to `dtype`. Q8_0 in bf16 is rounded in two steps.
    pub fn of_rounded_weights(self, dtype: DType) -> Result<Self> {
        Ok(Self { cut_inputs: Format::of(dtype)?.unit_roundoff() * (1.0 + power_of_two(-6)), ..self })
    }

    /// Adds the errors of an offset, relative to the magnitudes of a weight's two terms. The offset is rounded to `f32`,
    /// as is the reference's weight. Where weights are rounded, so are the offset and its sum with the scale's low part.
    pub fn of_weights_with_offsets(self) -> Self {
        Self { cut_inputs: 3.0 * self.cut_inputs + 2.0 * power_of_two(-24), ..self }
    }

    /// Allows for zero padding anywhere, and for `parts` K-splits of at most `part_len` products, padding included.
    pub fn among_zeros(self, parts: usize, part_len: usize) -> Self {
        let Self { k, block, is_promoted, .. } = self;
        let steps = part_len.div_ceil(block).min(k);
        let (chain, promotions) = if is_promoted { (steps.min(PROMOTION_K / block), steps) } else { (steps, 0) };
        let (products, additions) = (chain.saturating_mul(block).min(k), parts.saturating_add(promotions).min(k));
        Self { chain, products, additions, ..self }
    }

    /// The bound on the error of a sum, as a fraction of the sum of its terms' magnitudes.
    pub fn relative(self) -> f64 {
        let (term_bits, result_bits) = self.kept_bits;
        let [chain, products, additions] = [self.chain, self.products, self.additions].map(|count| count as f64);
        let cuts = (products + chain) * power_of_two(-term_bits) + chain * power_of_two(-result_bits);
        self.cut_inputs + cuts + (additions + 4.0) * power_of_two(-24)
    }

    /// The absolute error that underflow can add to [`Self::relative`].
    pub fn absolute(self) -> f64 {
        self.k as f64 * power_of_two(-149)
    }

    /// The limit on the RMS relative error when terms have random signs, so that no partial sum exceeds a typical
    /// result: one ulp for each instruction, four for the truncated terms, and half the inputs' worst-case error.
    pub fn typical(self) -> f64 {
        self.cut_inputs / 2.0 + (self.chain + 4) as f64 * power_of_two(-self.kept_bits.1)
    }
}

/// Searches for the minimum of `function` within `reach` of `centre`. The result is a value that the function really
/// takes, so it is never below the true minimum.
pub(super) fn least_within(function: impl Fn(f64) -> f64, centre: f64, reach: f64) -> f64 {
    // The range can be far wider than a dip near the centre, so the first samples are densest there.
    const HALVINGS: i32 = 16;
    let point =
        |index: i32| centre + f64::from(index.signum()) * reach * power_of_two(index.abs().min(HALVINGS) - HALVINGS);
    let best = (-HALVINGS..=HALVINGS).min_by(|&a, &b| function(point(a)).total_cmp(&function(point(b)))).unwrap_or(0);
    let (mut left, mut right, mut least) = (point(best - 1), point(best + 1), function(point(best)));
    for _ in 0..40 {
        let (near, far) = (left + (right - left) / 3.0, right - (right - left) / 3.0);
        let (at_near, at_far) = (function(near), function(far));
        (left, right) = if at_near < at_far { (left, far) } else { (near, right) };
        least = least.min(at_near).min(at_far);
    }
    least
}
