//! Judges a product element by element.

use std::cell::OnceCell;

use super::bound::{Format, Summation, least_within};
use super::{Comparison, Report, dot, problem_shape, sample};
use crate::{Accumulation, DType, Error, Result, Tensor, rounding};

/// With fewer elements, cancellation in one of them can make the RMS relative error anything.
const LEAST_FOR_RMS: usize = 256;

/// The meaning of an epilogue: the output for a scaled sum, its row and its column.
type Epilogue<'a> = &'a dyn Fn(f64, usize, usize) -> f64;

/// Checks results against the `f64` product of A\[M, K\] and B\[K, N\], within the [derived bound](super).
///
/// The operands are read once, by the first [`check`](Self::check).
#[must_use]
pub struct GemmCheck<'a> {
    a: Tensor,
    b: Tensor,
    scale: f64,
    accumulation: Accumulation,
    epilogue: Option<(Epilogue<'a>, f64)>,
    budget: u64,
    zero_mean: bool,
    exact: bool,
    lines: OnceCell<[Lines; 2]>,
}

/// The chosen rows of A, or columns of B.
struct Lines {
    indices: Vec<usize>,
    values: Vec<f64>,
    /// The magnitudes by which tensor cores align them; 0 for what is not finite.
    weights: Vec<f64>,
}

impl Lines {
    fn fetch(matrix: &Tensor, indices: Vec<usize>) -> Result<Self> {
        let least_normal = format(matrix.dtype())?.least_normal;
        let values = sample::fetch(matrix, &indices, 0..matrix.shape()[1])?;
        let weight = |&value: &f64| if value != 0.0 && value.is_finite() { value.abs().max(least_normal) } else { 0.0 };
        Ok(Self { indices, weights: values.iter().map(weight).collect(), values })
    }
}

fn format(dtype: DType) -> Result<Format> {
    Format::of(dtype).ok_or(Error::WrongDType { expected: DType::F32, found: dtype })
}

impl<'a> GemmCheck<'a> {
    /// A check of the plain product, with promoted sums.
    pub fn new<A, B>(a: &Tensor<A>, b: &Tensor<B>) -> Self {
        Self {
            a: a.erase(),
            b: b.erase(),
            scale: 1.0,
            accumulation: Accumulation::default(),
            epilogue: None,
            budget: 1 << 31,
            zero_mean: false,
            exact: false,
            lines: OnceCell::new(),
        }
    }

    /// Multiplies each sum by `scale`: the product of the operands' scales.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    /// Says how 8-bit products were summed, or that `f32` inputs were cut to tf32.
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    /// Passes each scaled sum, with its row and column, through `meaning`.
    ///
    /// A result is right if `meaning` gives it for some sum within the bound. It may turn once within that range, as
    /// GELU does. Its own arithmetic may be off by `slack * (1 + |output|)`.
    pub fn epilogue(self, meaning: &'a dyn Fn(f64, usize, usize) -> f64, slack: f64) -> Self {
        Self { epilogue: Some((meaning, slack)), ..self }
    }

    /// Sets the multiply-adds to spend; by default 2^31, a few seconds. A larger product is checked where evenly spread
    /// rows and columns cross, the edges among them. So is one with an operand of over 2^24 elements.
    pub fn budget(self, multiply_adds: u64) -> Self {
        Self { budget: multiply_adds, lines: OnceCell::new(), ..self }
    }

    /// Says that the operands are independent random values of mean zero, and so also limits the RMS relative error.
    /// For a long 8-bit sum, that notices far smaller faults than the bound on each element.
    pub fn zero_mean(self) -> Self {
        Self { zero_mean: true, ..self }
    }

    /// Says that every partial sum and its scaling are exact, as with small integers, and so allows them no error.
    pub fn exact(self) -> Self {
        Self { exact: true, ..self }
    }

    /// Compares `d` with the reference. A wrong result is a report that has not passed, not an error.
    pub fn check<D>(&self, d: &Tensor<D>) -> Result<Report> {
        self.check_any(d.as_any())
    }

    fn lines(&self, shape: [usize; 3]) -> Result<&[Lines; 2]> {
        if let Some(lines) = self.lines.get() {
            return Ok(lines);
        }
        let [rows, cols] = sample::choose(shape, self.budget);
        let lines = [Lines::fetch(&self.a, rows)?, Lines::fetch(&self.b.t(), cols)?];
        Ok(self.lines.get_or_init(|| lines))
    }

    fn check_any(&self, d: &Tensor) -> Result<Report> {
        let [m, n, k] = problem_shape(&self.a, &self.b)?;
        if d.shape() != [m, n] {
            return Err(Error::shape(format!("D is {:?}, but the product of A and B is [{m}, {n}]", d.shape())));
        }
        let (output, summation) = (format(d.dtype())?, Summation::new(self.a.dtype(), self.accumulation, k));
        let bound = if self.exact { [0.0; 2] } else { [summation.relative(), summation.absolute()] };
        let judge = Judge { check: self, output, dtype: d.dtype(), bound };
        let [a, b] = self.lines([m, n, k])?;
        let found = sample::fetch(d, &a.indices, b.indices.iter().copied())?;

        let mut tally = Tally::default();
        // A few columns at a time stay in the cache while every row passes them.
        let width = ((1 << 14) / k.max(1)).max(1);
        for first in (0..b.indices.len()).step_by(width) {
            for (i, &row) in a.indices.iter().enumerate() {
                for (j, &col) in b.indices.iter().enumerate().skip(first).take(width) {
                    let sum = dot(&a.values[i * k..][..k], &b.values[j * k..][..k]);
                    let magnitude = dot(&a.weights[i * k..][..k], &b.weights[j * k..][..k]);
                    tally.add(judge.element([row, col], found[i * b.indices.len() + j], sum, magnitude));
                }
            }
        }

        let Tally { failed, worst, error_squares, expected_squares } = tally;
        let rms_relative_error = if error_squares == 0.0 { 0.0 } else { (error_squares / expected_squares).sqrt() };
        // A scale can push a result into the output's subnormals, where rounding is no longer relative.
        let rounding = output.unit_roundoff() * (output.least_normal / self.scale.abs()).max(1.0);
        let rms_limit = (self.zero_mean && found.len() >= LEAST_FOR_RMS)
            .then(|| summation.typical() + rounding + self.epilogue.map_or(0.0, |(_, slack)| slack));
        Ok(Report {
            passed: failed == 0 && rms_limit.is_none_or(|limit| rms_relative_error <= limit),
            checked: found.len(),
            total: d.len(),
            failed,
            worst: worst.map(|(_, comparison)| comparison),
            rms_relative_error,
            rms_limit,
        })
    }
}

struct Judge<'a> {
    check: &'a GemmCheck<'a>,
    output: Format,
    dtype: DType,
    /// The error of a sum: relative to its terms' magnitudes, and absolute.
    bound: [f64; 2],
}

impl Judge<'_> {
    fn rounded(&self, value: f64) -> f64 {
        rounding::round(self.dtype, value).map_or(value, |word| rounding::widen(self.dtype, word))
    }

    /// The comparison, and whether the element is right.
    fn element(&self, [row, col]: [usize; 2], found: f64, sum: f64, magnitude: f64) -> (Comparison, bool) {
        let (scale, [relative, absolute]) = (self.check.scale, self.bound);
        let finish = |value| self.check.epilogue.map_or(value, |(meaning, _)| meaning(value, row, col));
        let (scaled, reach) = (sum * scale, (relative * magnitude + absolute) * scale.abs());
        let (expected, ends) = (finish(scaled), [finish(scaled - reach), finish(scaled + reach)]);
        let slack = self.check.epilogue.filter(|_| expected.is_finite()).map_or(0.0, |(_, slack)| slack);
        let slack = if slack == 0.0 { 0.0 } else { slack * (1.0 + expected.abs()) };
        let (mut low, mut high) =
            (ends.into_iter().fold(expected, f64::min), ends.into_iter().fold(expected, f64::max));
        // An epilogue that turns has values between the ends that are beyond both.
        if self.check.epilogue.is_some() && found < self.rounded(low - slack) {
            low = low.min(least_within(finish, scaled, reach));
        } else if self.check.epilogue.is_some() && found > self.rounded(high + slack) {
            high = high.max(-least_within(|value| -finish(value), scaled, reach));
        }
        let (low, high) = (low - slack, high + slack);

        // Rounding is monotonic, so this also decides when a result may overflow or saturate. The scaled sum is an
        // `f32` on the way, which matters where that is subnormal.
        let (least, most) = (self.rounded(low), self.rounded(high));
        let through_f32 = |value: f64| self.rounded(f64::from(value as f32));
        let within = found >= least.min(through_f32(low)) && found <= most.max(through_f32(high));
        // Whether a partial sum overflows, and to which side, depends on the order of the terms.
        let may_overflow = magnitude * (1.0 + relative) * scale.abs().max(1.0) >= f64::from(f32::MAX);
        let could_be = |value: f64| self.rounded(value) == found || (value.is_nan() && found.is_nan());
        let overflowed = || [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(finish).into_iter().any(could_be);
        let right = if expected.is_nan() { found.is_nan() } else { within || (may_overflow && overflowed()) };

        let spread = if expected.is_finite() { (high - expected).max(expected - low) } else { 0.0 };
        let bound = if expected.is_finite() { spread + self.output.half_step(expected.abs() + spread) } else { 0.0 };
        let error = match (found - expected).abs() {
            error if right && (error.is_nan() || error > 2.0 * bound) => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        };
        (Comparison { row, col, found, expected, error, bound }, right)
    }
}

#[derive(Default)]
struct Tally {
    failed: usize,
    /// Ranked by being wrong, then by the share of its bound that it takes.
    worst: Option<((bool, f64), Comparison)>,
    error_squares: f64,
    expected_squares: f64,
}

impl Tally {
    fn add(&mut self, (comparison, right): (Comparison, bool)) {
        let Comparison { error, bound, expected, .. } = comparison;
        self.failed += usize::from(!right);
        let rank = (!right, if error == 0.0 { 0.0 } else { error / bound });
        if self.worst.is_none_or(|(worst, _)| rank > worst) {
            self.worst = Some((rank, comparison));
        }
        if expected.is_finite() && error.is_finite() {
            self.error_squares += error * error;
            self.expected_squares += expected * expected;
        }
    }
}
