//! Judges a result element by element, given the reference's sums.

use super::bound::{Format, Summation, least_within};
use super::fusion::{AmaxRange, Fusion, single};
use super::{Comparison, Report};
use crate::device::Tensor;
use crate::error::Result;
use crate::{DType, rounding};

/// With fewer elements, cancellation in one of them can make the RMS relative error anything.
const MIN_FOR_RMS: usize = 256;

/// A reference epilogue: maps a scaled sum, with its batch index, row and column, to the output.
type Epilogue<'a> = Box<dyn Fn(f64, [usize; 3]) -> f64 + 'a>;

/// What the GEMM does to its accumulator, and what the caller has declared about the inputs.
pub(super) struct Claim<'a> {
    pub scale: f64,
    /// A custom epilogue, and the error allowed in its arithmetic, as a fraction of 1 + |output|.
    pub epilogue: Option<(Epilogue<'a>, f64)>,
    pub fusion: Option<Fusion>,
    pub zero_mean: bool,
    pub exact: bool,
}

impl Claim<'_> {
    pub const PLAIN: Self = Self { scale: 1.0, epilogue: None, fusion: None, zero_mean: false, exact: false };

    pub fn read(scales: [Option<&Tensor>; 2], fusion: Option<Fusion>) -> Result<Self> {
        let scale = scales.into_iter().flatten().map(single).product::<Result<f64>>()?;
        Ok(Self { scale, fusion, ..Self::PLAIN })
    }
}

pub(super) struct Judge<'a> {
    claim: &'a Claim<'a>,
    summation: Summation,
    output: Format,
    dtype: DType,
    /// The magnitude at which an 8-bit output saturates. It is infinite for the other types.
    largest: f64,
    /// The error of a sum: relative to its terms' magnitudes, and absolute.
    bound: [f64; 2],
    amax_range: AmaxRange,
    report: Report,
    /// The number of elements with a non-zero term. A filter tap that covers only padding has none.
    with_terms: usize,
    /// The sums of the squared errors and of the squared expected values, over the finite elements.
    squares: [f64; 2],
}

impl<'a> Judge<'a> {
    pub fn new(claim: &'a Claim<'a>, summation: Summation, dtype: DType) -> Result<Self> {
        let bound = if claim.exact { [0.0; 2] } else { [summation.relative(), summation.absolute()] };
        let (amax_range, with_terms, squares) = Default::default();
        let (output, report) = (Format::of(dtype)?, Report::empty());
        let largest = rounding::round(dtype, f64::INFINITY).map_or(f64::INFINITY, |word| rounding::widen(dtype, word));
        Ok(Self { claim, summation, output, dtype, largest, bound, amax_range, report, with_terms, squares })
    }

    /// Judges one element, given the reference's sum of products and the sum of their magnitudes.
    pub fn add(&mut self, at: [usize; 3], found: f64, sums: [f64; 2]) {
        let (comparison @ Comparison { error, expected, .. }, is_right) = self.element(at, found, sums);
        self.report.add(comparison, is_right);
        self.with_terms += usize::from(sums[1] > 0.0);
        if expected.is_finite() && error.is_finite() {
            self.squares[0] += error * error;
            self.squares[1] += expected * expected;
        }
    }

    /// The verdict on a result of `total` elements.
    pub fn report(self, total: usize) -> Result<Report> {
        let Claim { scale, epilogue, fusion, zero_mean, .. } = self.claim;
        let Self {
            report: Report { checked, failed, .. }, with_terms, squares: [error_squares, expected_squares], ..
        } = self;
        let amax_passed = fusion.as_ref().map_or(Ok(None), |it| it.judge_amax(self.amax_range, checked == total))?;
        let rms_relative_error = if error_squares == 0.0 { 0.0 } else { (error_squares / expected_squares).sqrt() };
        // A scale can push a result into the output's subnormals, where rounding is no longer relative.
        let rounding = self.output.unit_roundoff() * (self.output.least_normal / scale.abs()).max(1.0);
        let rms_limit = (*zero_mean && with_terms >= MIN_FOR_RMS && fusion.is_none() && !self.dtype.is_fp8())
            .then(|| self.summation.typical() + rounding + epilogue.as_ref().map_or(0.0, |(_, slack)| *slack));
        let passed =
            failed == 0 && rms_limit.is_none_or(|limit| rms_relative_error <= limit) && amax_passed != Some(false);
        Ok(Report {
            passed,
            total,
            rms_relative_error,
            rms_limit,
            amax_passed,
            amax_range: self.amax_range,
            ..self.report
        })
    }

    fn rounded(&self, value: f64) -> f64 {
        rounding::round(self.dtype, value).map_or(value, |word| rounding::widen(self.dtype, word))
    }

    /// The comparison, and whether the element is right.
    fn element(&mut self, at: [usize; 3], found: f64, [sum, magnitude]: [f64; 2]) -> (Comparison, bool) {
        let (Claim { scale, epilogue, fusion, .. }, [relative, absolute]) = (self.claim, self.bound);
        let (mut scaled, mut reach) = (sum * scale, (relative * magnitude + absolute) * scale.abs());
        if let Some(fusion) = fusion {
            (scaled, reach) = fusion.before_activation(at, scaled, magnitude * scale.abs(), reach);
            fusion.include(&mut self.amax_range, scaled, reach);
        }
        let finish = |value| {
            let value = fusion.as_ref().map_or(value, |fusion| fusion.finish(value));
            epilogue.as_ref().map_or(value, |(meaning, _)| meaning(value, at))
        };
        let (expected, ends) = (finish(scaled), [finish(scaled - reach), finish(scaled + reach)]);
        let may_turn = epilogue.is_some() || fusion.is_some();
        let slack = epilogue.as_ref().map_or(0.0, |(_, slack)| *slack) + fusion.as_ref().map_or(0.0, Fusion::slack);
        let slack = if expected.is_finite() { slack } else { 0.0 };
        let slack = if slack == 0.0 { 0.0 } else { slack * (1.0 + expected.abs()) };
        let (mut low, mut high) =
            (ends.into_iter().fold(expected, f64::min), ends.into_iter().fold(expected, f64::max));
        // A non-monotonic epilogue can have an extremum between the two ends of the range.
        if may_turn && found < self.rounded(low - slack) {
            low = low.min(least_within(finish, scaled, reach));
        } else if may_turn && found > self.rounded(high + slack) {
            high = high.max(-least_within(|value| -finish(value), scaled, reach));
        }
        let (low, high) = (low - slack, high + slack);

        // Rounding is monotonic, so this also decides when a result may overflow or saturate. The device holds the
        // scaled sum as an `f32`, which matters where it is subnormal.
        let through_f32 = |value: f64| self.rounded(f64::from(value as f32));
        let (least, most) = (self.rounded(low).min(through_f32(low)), self.rounded(high).max(through_f32(high)));
        let within = found >= least && found <= most;
        // Whether a partial sum overflows, and to which side, depends on the order of the terms.
        let may_overflow = magnitude * (1.0 + relative) * scale.abs().max(1.0) >= f64::from(f32::MAX);
        let could_be = |value: f64| self.rounded(value) == found || (value.is_nan() && found.is_nan());
        let overflowed = || [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(finish).into_iter().any(could_be);
        let right = if expected.is_nan() { found.is_nan() } else { within || (may_overflow && overflowed()) };

        // A NaN that stands for an overflow must reach the amax too.
        self.amax_range.is_nan |= right && found.is_nan() && !expected.is_nan();

        let has_overflowed = expected.is_finite() && found.is_infinite();
        self.report.out_of_range += usize::from(right && (expected.abs() > self.largest || has_overflowed));
        let [expected, low, high] = [expected, low, high].map(|value| value.clamp(-self.largest, self.largest));
        let spread = if expected.is_finite() { (high - expected).max(expected - low) } else { 0.0 };
        let bound = if expected.is_finite() { spread + self.output.half_step(expected.abs() + spread) } else { 0.0 };
        let error = match (found - expected).abs() {
            error if right && !(within && error.is_finite()) => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        };
        // The range above gave the verdict, and the bound only describes it. The formula is symmetric and rounds once,
        // where the range may be lopsided and rounds twice, so the range prevails where the two disagree.
        let bound = match (right, error <= bound) {
            (true, false) => error,
            (false, true) => if found > expected { most - expected } else { expected - least }.max(0.0),
            _ => bound,
        };
        (Comparison { batch: at[0], row: at[1], col: at[2], found, expected, error, bound }, right)
    }
}
