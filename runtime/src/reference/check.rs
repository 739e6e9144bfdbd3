//! Checks a GEMM's result.

use std::cell::OnceCell;

use super::bound::{Format, Summation};
use super::factors::{BlockScales, Factors};
use super::fusion::Fusion;
use super::judge::{Claim, Judge};
use super::microscaled::Unpacked;
use super::sums::{self, Lines};
use super::{Report, problem_shape, sample};
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::ops::gemm::{Gemm, Options, may_round};
use crate::{Accumulation, DType};

/// Checks results against the `f64` product of A\[M, K\] and B\[K, N\], or of batches, within the [derived bound](super).
///
/// The operands are read and multiplied once, by the first [`check`](Self::check).
#[must_use]
pub struct GemmCheck<'a> {
    a: Tensor,
    b: Tensor,
    pub(super) blocks: Option<[BlockScales; 2]>,
    accumulation: Accumulation,
    /// Whether `b` holds dequantised weights.
    is_decoded: bool,
    /// If those have offsets, the magnitudes of their terms, which can cancel. These replace `b`'s own in the bound.
    pub(super) magnitudes: Option<Tensor>,
    pub(super) claim: Claim<'a>,
    budget: u64,
    crossings: OnceCell<Vec<Crossings>>,
}

/// The reference values where the sampled rows of A cross the sampled columns of B, for one batch index.
struct Crossings {
    plane: usize,
    rows: Vec<usize>,
    cols: Vec<usize>,
    /// Row by row: the sum of products, and that of their magnitudes.
    sums: Vec<[f64; 2]>,
}

fn lines(matrix: &Tensor, rows: &[usize], factors: Option<Factors>) -> Result<Lines> {
    let dtype = matrix.dtype();
    let least_normal = if dtype == DType::I8 { 1.0 } else { Format::of(dtype)?.least_normal };
    Ok(Lines { bytes: sample::fetch_rows(matrix, rows)?, count: rows.len(), dtype, least_normal, factors })
}

/// The dequantised B, if the GEMM has quantised weights.
pub(super) fn decoded(gemm: &Gemm<'_>) -> Result<Option<Tensor>> {
    gemm.weights.map(|weights| Ok(weights.decode::<f32>()?.t().erase())).transpose()
}

/// The magnitudes of the terms of B, if it is quantised weights with offsets.
pub(super) fn magnitudes(gemm: &Gemm<'_>) -> Result<Option<Tensor>> {
    Ok(gemm.weights.map(|weights| weights.magnitudes()).transpose()?.flatten().map(|it| it.t().erase()))
}

impl<'a> GemmCheck<'a> {
    pub(super) const DEFAULT_BUDGET: u64 = 1 << 31;

    /// A check of A B with no epilogue options, and with promoted accumulation.
    pub fn new<A, B>(a: &Tensor<A>, b: &Tensor<B>) -> Self {
        Self {
            a: a.erase(),
            b: b.erase(),
            blocks: None,
            accumulation: Accumulation::default(),
            is_decoded: false,
            magnitudes: None,
            claim: Claim::PLAIN,
            budget: Self::DEFAULT_BUDGET,
            crossings: OnceCell::new(),
        }
    }

    /// A check of everything that `gemm` asks for: its scales, accumulation mode and options, the amax included. A
    /// family's custom epilogue is not included; describe it with [`epilogue`](Self::epilogue).
    ///
    /// The options' tensors are read now, so call this before the GEMM runs if it has an amax or updates C in place.
    pub fn of(gemm: &Gemm<'_>) -> Result<Self> {
        let unpacked = Unpacked::of(gemm)?;
        let gemm = &unpacked.as_ref().map_or(*gemm, |it| it.replace_in(gemm));
        let check = Self::of_part(gemm, [gemm.a, decoded(gemm)?.as_ref().unwrap_or(gemm.b)], &gemm.options)?;
        Ok(Self { magnitudes: magnitudes(gemm)?, ..check })
    }

    /// A check of `gemm` on other views of its operands and options, such as one group's. Any weights in `b` are decoded.
    pub(super) fn of_part(gemm: &Gemm<'_>, [a, b]: [&Tensor; 2], options: &Options<'_>) -> Result<Self> {
        let claim = Claim::read(options.single_scales, Fusion::read(options)?)?;
        let blocks =
            gemm.blocks().zip(gemm.scale_blocks()).map(|(both, [kind, _])| both.map(|it| BlockScales::of(it, kind)));
        // With block scales, accumulation is always promoted, whichever mode was requested.
        let accumulation = if blocks.is_some() { Accumulation::Promoted } else { gemm.accumulation };
        Ok(Self { blocks, accumulation, is_decoded: gemm.weights.is_some(), claim, ..Self::new(a, b) })
    }

    /// Multiplies each sum by `scale`: the product of the operands' scales.
    pub fn scale(self, scale: f64) -> Self {
        Self { claim: Claim { scale, ..self.claim }, ..self }
    }

    /// Sets the accumulation mode that the GEMM used, which determines the bound for fp8 and `f32` inputs.
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    /// Applies the reference epilogue `meaning` to each scaled sum, with its row and column.
    ///
    /// A result passes if `meaning` gives it for some sum within the bound. `meaning` may have one extremum in that
    /// range, as GELU does. The device's own epilogue arithmetic may be off by `slack * (1 + |output|)`.
    pub fn epilogue(self, meaning: &'a dyn Fn(f64, usize, usize) -> f64, slack: f64) -> Self {
        self.batch_epilogue(move |sum, [_, row, col]| meaning(sum, row, col), slack)
    }

    pub(crate) fn batch_epilogue(self, meaning: impl Fn(f64, [usize; 3]) -> f64 + 'a, slack: f64) -> Self {
        Self { claim: Claim { epilogue: Some((Box::new(meaning), slack)), ..self.claim }, ..self }
    }

    /// Sets the multiply-adds to spend; by default 2^31, a few seconds. A larger GEMM, or one with an operand of over
    /// 2^24 elements, is checked on an even sample of rows and columns that includes the edges.
    pub fn budget(self, multiply_adds: u64) -> Self {
        Self { budget: multiply_adds, crossings: OnceCell::new(), ..self }
    }

    /// Declares that the operands are independent random values of mean zero, which adds a limit on the RMS relative
    /// error. For fp8 with a long K, this limit catches far smaller faults than the bound on each element. It is not
    /// applied to a GEMM with epilogue options or an fp8 output.
    pub fn zero_mean(self) -> Self {
        Self { claim: Claim { zero_mean: true, ..self.claim }, ..self }
    }

    /// Declares that every partial sum and its scaling are exact, as with small integers, so that no error is allowed.
    pub fn exact(self) -> Self {
        Self { claim: Claim { exact: true, ..self.claim }, ..self }
    }

    /// Compares `d` with the reference. A wrong result is a report that has not passed, not an error.
    pub fn check<D>(&self, d: &Tensor<D>) -> Result<Report> {
        self.check_any(d.as_any())
    }

    /// The reference values for each sampled batch index, computed on first use.
    fn crossings(&self, planes: usize, shape: [usize; 3]) -> Result<&[Crossings]> {
        if let Some(crossings) = self.crossings.get() {
            return Ok(crossings);
        }
        let planes = sample::planes(planes, shape, self.budget);
        let cross = |&plane: &usize| {
            let [rows, cols] = sample::choose(shape, self.budget, planes.len());
            let factors =
                |at: usize, lines| self.blocks.as_ref().map(|both| both[at].fetch(plane, lines, shape[2])).transpose();
            let a = lines(&self.a.plane(plane)?, &rows, factors(0, &rows)?)?;
            let b = lines(&self.b.plane(plane)?.t(), &cols, factors(1, &cols)?)?;
            let mut sums = sums::cross(&a, &b, shape[2], sums::cores());
            if let Some(magnitudes) = &self.magnitudes {
                let b = lines(&magnitudes.plane(plane)?.t(), &cols, None)?;
                for ([sum, own], [_, magnitude]) in sums.iter_mut().zip(sums::cross(&a, &b, shape[2], sums::cores())) {
                    // An infinite value of A makes both terms infinite, and their signs may differ.
                    *own = if sum.is_infinite() { f64::INFINITY } else { magnitude };
                }
            }
            Ok(Crossings { plane, rows, cols, sums })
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
        self.claim.fusion.as_ref().map_or(Ok(()), |fusion| fusion.check_shapes([planes, m, n]))?;
        let mut summation = Summation::new(self.a.device().description(), self.a.dtype(), self.accumulation, k);
        if self.is_decoded && (self.accumulation == Accumulation::Fast || may_round(self.a.dtype(), d.dtype())) {
            summation = summation.of_rounded_weights(self.a.dtype())?;
        }
        if self.magnitudes.is_some() {
            summation = summation.of_weights_with_offsets();
        }
        let mut judge = Judge::new(&self.claim, summation, d.dtype())?;
        for Crossings { plane, rows, cols, sums } in self.crossings(planes, [m, n, k])? {
            let found = sample::fetch(&d.plane(*plane)?, rows, cols.iter().copied())?;
            let places = rows.iter().flat_map(|&row| cols.iter().map(move |&col| [*plane, row, col]));
            for ((place, found), &sums) in places.zip(found).zip(sums) {
                judge.add(place, found, sums);
            }
        }
        judge.report(d.len())
    }
}
