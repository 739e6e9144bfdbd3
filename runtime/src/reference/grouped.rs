//! Checks a grouped GEMM's result, by treating each group as a separate GEMM.

use std::ops::Range;
use std::rc::Rc;

use super::fusion::Fusion;
use super::microscaled::Unpacked;
use super::{Comparison, GemmCheck, Report, sample};
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::Grouping;
use crate::ops::gemm::{BiasGradient, Gather, Gemm, GroupedGemm, Options};
use crate::{GroupAxis, Side};

/// Checks the results of a [`GroupedGemm`] within the [derived bound](super): every group, the zeros after the last,
/// and the bias gradient. Rows that a mask leaves out are ignored.
///
/// In a report, `batch` is the group, and `row` is the row of the output tensor.
#[must_use]
pub struct GroupedCheck<'a> {
    axis: GroupAxis,
    shape: Vec<usize>,
    /// Each group's rows and its check.
    groups: Vec<(Range<usize>, GemmCheck<'a>)>,
    spare_rows: Range<usize>,
    /// The bias gradient's tensor, and the expected value and error bound of each element.
    bias_gradient: Option<(Tensor, Vec<[f64; 2]>)>,
    /// The options that have the amax, if there is one.
    amax: Option<Fusion>,
    typical: [usize; 3],
    budget: u64,
}

/// Each group's rows. Out-of-range sizes are clamped, as on the device.
fn ranges(groups: &Grouping<'_>) -> Result<Vec<Range<usize>>> {
    let mut end = 0;
    let range = |size: f64| {
        let start = if groups.is_masked { 0 } else { end };
        end = (start + size as usize).min(groups.rows);
        start..end
    };
    Ok(groups.sizes.to_f64()?.into_iter().map(range).collect())
}

/// One group's slice of a tensor that has the output's axes, or broadcasts to them.
fn part(tensor: &Tensor, axis: GroupAxis, group: usize, rows: &Range<usize>) -> Result<Tensor> {
    let plane = tensor.plane(group)?;
    if axis == GroupAxis::M && plane.shape()[0] >= rows.end { plane.narrow(0, rows.clone()) } else { Ok(plane) }
}

/// As [`part`], but a single row is broadcast to all of the group's rows.
fn broadcast_part(tensor: &Tensor, axis: GroupAxis, group: usize, rows: &Range<usize>) -> Result<Tensor> {
    if tensor.extents()[1] == 1 { tensor.plane(group) } else { part(tensor, axis, group, rows) }
}

fn check_of_group<'a>(gemm: &Gemm<'_>, axis: GroupAxis, group: usize, rows: &Range<usize>) -> Result<GemmCheck<'a>> {
    let Gemm { a, b, options, .. } = *gemm;
    let (a, b) = match axis {
        GroupAxis::M => (part(a, axis, group, rows)?, b.plane(group)?),
        _ => (a.narrow(1, rows.clone())?, b.narrow(0, rows.clone())?),
    };
    let view = |tensor: Option<&Tensor>| tensor.map(|tensor| broadcast_part(tensor, axis, group, rows)).transpose();
    let (first, second) = (view(options.broadcast_scales[0])?, view(options.broadcast_scales[1])?);
    let (bias, c) = (view(options.bias)?, view(options.c)?);
    let broadcast_scales = [first.as_ref(), second.as_ref()];
    let options = Options { broadcast_scales, bias: bias.as_ref(), c: c.as_ref(), ..options };
    let mut check = GemmCheck::of_part(gemm, [&a, &b], &options)?;
    if let Some(fusion) = &mut check.claim.fusion {
        fusion.shares_amax = true;
    }
    if let Some([of_a, of_b]) = &mut check.blocks {
        [of_a.origin, of_b.origin] =
            if axis == GroupAxis::M { [[group, rows.start, 0], [group, 0, 0]] } else { [[0, 0, rows.start]; 2] };
    }
    Ok(check)
}

/// A copy of a gathered operand, made on the host. Its rows from `end` on are zero.
fn gathered(Gather { source, is_transposed, indices, .. }: Gather<'_>, end: usize) -> Result<Tensor> {
    let source = if is_transposed { source.t() } else { source.clone() };
    let ([_, rows, cols], all, indices) = (source.extents(), source.to_bytes()?, indices.to_vec()?);
    let row_bytes = cols * source.dtype().bytes();
    let mut bytes = vec![0; indices.len() * row_bytes];
    for (at, &index) in indices[..end].iter().enumerate().filter(|(_, index)| **index >= 0) {
        if index as usize >= rows {
            return Err(Error::shape(format!("index {at} of the gather is {index}, and there are only {rows} rows")));
        }
        bytes[at * row_bytes..][..row_bytes].copy_from_slice(&all[index as usize * row_bytes..][..row_bytes]);
    }
    let copy = source.device().upload_bytes(source.dtype(), &bytes, [indices.len(), cols])?;
    Ok(if is_transposed { copy.t() } else { copy })
}

/// The expected bias gradient and its bound. Each addition, and the scaling, errs by 2^-24 of the terms' magnitudes.
fn bias_gradient(gradient: BiasGradient<'_>, ranges: &[Range<usize>]) -> Result<(Tensor, Vec<[f64; 2]>)> {
    let ([_, cols, rows], dy, before) = (gradient.dy.extents(), gradient.dy.to_f64()?, gradient.sums.to_f64()?);
    let scale = gradient.scale.map(super::fusion::Broadcast::read).transpose()?;
    let expect = |index: usize| {
        let (group, col) = (index / cols, index % cols);
        let (terms, factor) =
            (&dy[col * rows..][ranges[group].clone()], scale.as_ref().map_or(1.0, |it| *it.at([group, col, 0])));
        let kept = if gradient.adds { before[index] } else { 0.0 };
        let magnitude = terms.iter().map(|term| term.abs()).sum::<f64>() * factor.abs() + kept.abs();
        [terms.iter().sum::<f64>() * factor + kept, magnitude * (terms.len() + 1) as f64 / f64::from(1 << 24)]
    };
    Ok((gradient.sums.clone(), (0..before.len()).map(expect).collect()))
}

impl<'a> GroupedCheck<'a> {
    /// A check of everything that `gemm` asks for when it runs into `output`, except a family's custom epilogue.
    ///
    /// The sizes and the options' tensors are read now, so call this before the GEMM runs if it has an amax or adds to its output.
    pub fn of<D>(gemm: &GroupedGemm<'_>, output: &Tensor<D>) -> Result<Self> {
        gemm.as_gemm(output.as_any(), |gemm| Self::of_gemm(gemm, output.as_any()))
    }

    pub(crate) fn of_gemm(gemm: &Gemm<'_>, output: &Tensor) -> Result<Self> {
        let unpacked = Unpacked::of(gemm)?;
        let gemm = &unpacked.as_ref().map_or(*gemm, |it| it.replace_in(gemm));
        let grouping = gemm.groups.expect("the GEMM has groups");
        let (axis, ranges, [_, m, n]) = (grouping.axis, ranges(&grouping)?, output.extents());
        let end = ranges.last().map_or(0, |rows| rows.end);
        let (k, rows) = (gemm.a.extents()[2], ranges.iter().map(Range::len).max().unwrap_or(0));
        let decoded = super::check::decoded(gemm)?;
        let gathered = gemm.gather.map(|gather| gathered(gather, end)).transpose()?;
        let of = |side| gathered.as_ref().filter(|_| gemm.gather.is_some_and(|gather| gather.side == side));
        let plain =
            Gemm { a: of(Side::A).unwrap_or(gemm.a), b: of(Side::B).or(decoded.as_ref()).unwrap_or(gemm.b), ..*gemm };
        let magnitudes = super::check::magnitudes(gemm)?;
        let check = |(group, rows): (usize, &Range<usize>)| {
            let mut check = check_of_group(&plain, axis, group, rows)?;
            check.magnitudes = magnitudes.as_ref().map(|all| all.plane(group)).transpose()?;
            Ok((rows.clone(), check))
        };
        Ok(Self {
            axis,
            shape: output.shape().to_vec(),
            groups: ranges.iter().enumerate().map(check).collect::<Result<_>>()?,
            spare_rows: if axis == GroupAxis::M && !grouping.is_masked { end..m } else { 0..0 },
            bias_gradient: gemm.bias_gradient().map(|gradient| bias_gradient(gradient, &ranges)).transpose()?,
            amax: Fusion::read(&Options { amax: gemm.options.amax, ..Options::NONE })?,
            typical: if axis == GroupAxis::M { [rows, n, k] } else { [m, n, rows] },
            budget: 0,
        }
        .budget(GemmCheck::DEFAULT_BUDGET))
    }

    fn map(mut self, change: impl Fn(usize, &Range<usize>, GemmCheck<'a>) -> GemmCheck<'a>) -> Self {
        let groups = self.groups.into_iter().enumerate();
        self.groups = groups.map(|(group, (rows, check))| (rows.clone(), change(group, &rows, check))).collect();
        self
    }

    fn chosen_groups(&self) -> Vec<usize> {
        let counts = |&group: &usize| self.axis != GroupAxis::M || !self.groups[group].0.is_empty();
        let groups: Vec<_> = (0..self.groups.len()).filter(counts).collect();
        sample::planes(groups.len(), self.typical, self.budget).into_iter().map(|at| groups[at]).collect()
    }

    /// As [`GemmCheck::budget`]. The groups share the budget; if it is too small for all, an even sample is checked.
    pub fn budget(mut self, multiply_adds: u64) -> Self {
        self.budget = multiply_adds;
        let each = multiply_adds / self.chosen_groups().len().max(1) as u64;
        self.map(|_, _, check| check.budget(each))
    }

    /// As [`GemmCheck::zero_mean`].
    pub fn zero_mean(self) -> Self {
        self.map(|_, _, check| check.zero_mean())
    }

    /// As [`GemmCheck::exact`].
    pub fn exact(self) -> Self {
        self.map(|_, _, check| check.exact())
    }

    /// As [`GemmCheck::epilogue`]. `meaning` gets the group, and the output's row and column.
    pub fn epilogue(self, meaning: impl Fn(f64, [usize; 3]) -> f64 + 'a, slack: f64) -> Self {
        let (meaning, axis) = (Rc::new(meaning), self.axis);
        self.map(|group, rows, check| {
            let (meaning, top) = (meaning.clone(), if axis == GroupAxis::M { rows.start } else { 0 });
            check.batch_epilogue(move |sum, [_, row, col]| meaning(sum, [group, top + row, col]), slack)
        })
    }

    /// Compares only the rows inside groups, as an epilogue writes no other rows of an auxiliary output.
    pub(crate) fn check_groups(&self, output: &Tensor) -> Result<Report> {
        let mut report = Report::empty();
        for group in self.chosen_groups() {
            let (rows, check) = &self.groups[group];
            let top = if self.axis == GroupAxis::M { rows.start } else { 0 };
            let mut next = check.check(&part(output, self.axis, group, rows)?)?;
            next.worst = next.worst.map(|worst| Comparison { batch: group, row: top + worst.row, ..worst });
            report.merge(next);
        }
        Ok(report)
    }

    /// Compares `output` with the reference. A wrong result is a report that has not passed, not an error.
    pub fn check<D>(&self, output: &Tensor<D>) -> Result<Report> {
        let output = output.as_any();
        if output.shape() != self.shape {
            return Err(Error::shape(format!(
                "the output is {:?}, but the product is {:?}",
                output.shape(),
                self.shape
            )));
        }
        let (mut report, cols) = (self.check_groups(output)?, output.extents()[2]);
        if !self.spare_rows.is_empty() {
            let [rows, cols] = sample::choose([self.spare_rows.len(), cols, 1], self.budget, 1);
            let found = sample::fetch(&output.narrow(0, self.spare_rows.clone())?, &rows, cols.iter().copied())?;
            for (index, found) in found.into_iter().enumerate() {
                let row = self.spare_rows.start + rows[index / cols.len()];
                report.compare([self.groups.len(), row, cols[index % cols.len()]], found, [0.0; 2]);
            }
        }
        let masked_rows = || self.groups.iter().map(|(rows, _)| rows.len()).sum::<usize>();
        report.total =
            if self.axis == GroupAxis::M { (masked_rows() + self.spare_rows.len()) * cols } else { output.len() };
        if let Some(fusion) = &self.amax {
            report.amax_passed = fusion.judge_amax(report.amax_range, report.checked == report.total)?;
            report.passed &= report.amax_passed != Some(false);
        }
        if let Some((gradient, expected)) = &self.bias_gradient {
            for (index, (found, &expected)) in gradient.to_f64()?.into_iter().zip(expected).enumerate() {
                let len = gradient.shape()[1];
                // The bias gradient is reported as one more column of dw.
                report.compare([index / len, index % len, cols], found, expected);
            }
            report.total += expected.len();
        }
        Ok(report)
    }
}
