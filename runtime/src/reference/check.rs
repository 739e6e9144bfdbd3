//! Judges a product element by element.

use std::cell::OnceCell;

use super::bound::{Format, Summation, least_within};
use super::fusion::{Fusion, Peak};
use super::sums::{self, Lines};
use super::{Comparison, Report, problem_shape, sample};
use crate::gemm::Options;
use crate::{Accumulation, DType, Error, Gemm, Result, Tensor, rounding};

/// With fewer elements, cancellation in one of them can make the RMS relative error anything.
const LEAST_FOR_RMS: usize = 256;

/// The meaning of an epilogue: the output for a scaled sum, with its plane, row and column.
type Epilogue<'a> = Box<dyn Fn(f64, [usize; 3]) -> f64 + 'a>;

/// Checks results against the `f64` product of A\[M, K\] and B\[K, N\], or of batches, within the [derived bound](super).
///
/// The operands are read and multiplied once, by the first [`check`](Self::check).
#[must_use]
pub struct GemmCheck<'a> {
    a: Tensor,
    b: Tensor,
    scale: f64,
    accumulation: Accumulation,
    epilogue: Option<(Epilogue<'a>, f64)>,
    fusion: Option<Fusion>,
    budget: u64,
    zero_mean: bool,
    exact: bool,
    crossings: OnceCell<Vec<Crossings>>,
}

/// The chosen rows of A and columns of B, in one product of a batch.
struct Crossings {
    plane: usize,
    rows: Vec<usize>,
    cols: Vec<usize>,
    /// Row by row: the sum of products, and that of their magnitudes.
    sums: Vec<[f64; 2]>,
}

fn lines(matrix: &Tensor, rows: &[usize]) -> Result<Lines> {
    let (dtype, least_normal) = (matrix.dtype(), format(matrix.dtype())?.least_normal);
    Ok(Lines { bytes: sample::fetch_rows(matrix, rows)?, count: rows.len(), dtype, least_normal })
}

fn format(dtype: DType) -> Result<Format> {
    Format::of(dtype).ok_or(Error::WrongDType { expected: DType::F32, found: dtype })
}

impl<'a> GemmCheck<'a> {
    pub(super) const DEFAULT_BUDGET: u64 = 1 << 31;

    /// A check of the plain product, with promoted sums.
    pub fn new<A, B>(a: &Tensor<A>, b: &Tensor<B>) -> Self {
        Self {
            a: a.erase(),
            b: b.erase(),
            scale: 1.0,
            accumulation: Accumulation::default(),
            epilogue: None,
            fusion: None,
            budget: Self::DEFAULT_BUDGET,
            zero_mean: false,
            exact: false,
            crossings: OnceCell::new(),
        }
    }

    /// A check of all that `gemm` asks for: its scales, its accumulation and its options, the amax included. A family's
    /// own epilogue is not among them.
    ///
    /// The options' tensors are read now, so call it before the product runs if that has an amax or updates C in place.
    pub fn of(gemm: &Gemm<'_>) -> Result<Self> {
        let (operands, accumulation, options) = gemm.parts();
        Self::of_parts(operands, accumulation, options)
    }

    pub(super) fn of_parts([a, b]: [&Tensor; 2], accumulation: Accumulation, options: &Options<'_>) -> Result<Self> {
        let scales = options.single_scales.into_iter().flatten().map(|scale| Ok(scale.to_f64()?[0]));
        let (scale, fusion) = (scales.product::<Result<f64>>()?, Fusion::read(options)?);
        Ok(Self { scale, accumulation, fusion, ..Self::new(a, b) })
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
        self.batch_epilogue(move |sum, [_, row, col]| meaning(sum, row, col), slack)
    }

    pub(crate) fn batch_epilogue(self, meaning: impl Fn(f64, [usize; 3]) -> f64 + 'a, slack: f64) -> Self {
        Self { epilogue: Some((Box::new(meaning), slack)), ..self }
    }

    /// Sets the multiply-adds to spend; by default 2^31, a few seconds. A larger product is checked where evenly spread
    /// rows and columns cross, the edges among them. So is one with an operand of over 2^24 elements.
    pub fn budget(self, multiply_adds: u64) -> Self {
        Self { budget: multiply_adds, crossings: OnceCell::new(), ..self }
    }

    /// Says that the operands are independent random values of mean zero, and so also limits the RMS relative error.
    /// For a long 8-bit sum, that notices far smaller faults than the bound on each element. It does nothing for
    /// a product with options or an 8-bit output.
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

    /// For each plane that is checked.
    fn crossings(&self, planes: usize, shape: [usize; 3]) -> Result<&[Crossings]> {
        if let Some(crossings) = self.crossings.get() {
            return Ok(crossings);
        }
        let planes = sample::planes(planes, shape, self.budget);
        let cross = |&plane: &usize| {
            let [rows, cols] = sample::choose(shape, self.budget, planes.len());
            let (a, b) = (lines(&self.a.plane(plane)?, &rows)?, lines(&self.b.plane(plane)?.t(), &cols)?);
            Ok(Crossings { plane, rows, cols, sums: sums::cross(&a, &b, shape[2]) })
        };
        let crossings = planes.iter().map(cross).collect::<Result<_>>()?;
        Ok(self.crossings.get_or_init(|| crossings))
    }

    fn check_any(&self, d: &Tensor) -> Result<Report> {
        let (planes, [m, n, k]) = problem_shape(&self.a, &self.b)?;
        let is_shared = planes == 1 && d.shape().len() == 3;
        let planes = if is_shared { d.shape()[0] } else { planes };
        if d.extents() != [planes, m, n] || !matches!(d.shape().len(), 2 | 3) {
            let wanted = &[planes, m, n][usize::from(planes == 1)..];
            return Err(Error::shape(format!("D is {:?}, but the product of A and B is {wanted:?}", d.shape())));
        }
        self.fusion.as_ref().map_or(Ok(()), |fusion| fusion.check_shapes([planes, m, n]))?;
        let (output, summation) = (format(d.dtype())?, Summation::new(self.a.dtype(), self.accumulation, k));
        let bound = if self.exact { [0.0; 2] } else { [summation.relative(), summation.absolute()] };
        let judge = Judge { check: self, output, dtype: d.dtype(), bound };

        let (mut tally, mut peak, mut checked) = (Tally::default(), Peak::default(), 0);
        for Crossings { plane, rows, cols, sums } in self.crossings(planes, [m, n, k])? {
            let found = sample::fetch(&d.plane(*plane)?, rows, cols.iter().copied())?;
            checked += found.len();
            let places = rows.iter().flat_map(|&row| cols.iter().map(move |&col| [*plane, row, col]));
            for ((place, found), &sums) in places.zip(found).zip(sums) {
                tally.add(judge.element(place, found, sums, &mut peak));
            }
        }
        let amax_passed = self.fusion.as_ref().map_or(Ok(None), |it| it.judge_amax(peak, checked == d.len()))?;

        let Tally { failed, worst, error_squares, expected_squares } = tally;
        let rms_relative_error = if error_squares == 0.0 { 0.0 } else { (error_squares / expected_squares).sqrt() };
        // A scale can push a result into the output's subnormals, where rounding is no longer relative.
        let rounding = output.unit_roundoff() * (output.least_normal / self.scale.abs()).max(1.0);
        let rms_limit = (self.zero_mean && checked >= LEAST_FOR_RMS && self.fusion.is_none() && !d.dtype().is_fp8())
            .then(|| summation.typical() + rounding + self.epilogue.as_ref().map_or(0.0, |(_, slack)| *slack));
        Ok(Report {
            passed: failed == 0
                && rms_limit.is_none_or(|limit| rms_relative_error <= limit)
                && amax_passed != Some(false),
            checked,
            total: d.len(),
            failed,
            worst: worst.map(|(_, comparison)| comparison),
            rms_relative_error,
            rms_limit,
            amax_passed,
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
    fn element(&self, at: [usize; 3], found: f64, [sum, magnitude]: [f64; 2], peak: &mut Peak) -> (Comparison, bool) {
        let (GemmCheck { scale, epilogue, fusion, .. }, [relative, absolute]) = (self.check, self.bound);
        let (mut scaled, mut reach) = (sum * scale, (relative * magnitude + absolute) * scale.abs());
        if let Some(fusion) = fusion {
            (scaled, reach) = fusion.before_activation(at, scaled, magnitude * scale.abs(), reach);
            fusion.include(peak, scaled, reach);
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
        // An epilogue that turns has values between the ends that are beyond both.
        if may_turn && found < self.rounded(low - slack) {
            low = low.min(least_within(finish, scaled, reach));
        } else if may_turn && found > self.rounded(high + slack) {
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
        (Comparison { batch: at[0], row: at[1], col: at[2], found, expected, error, bound }, right)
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
