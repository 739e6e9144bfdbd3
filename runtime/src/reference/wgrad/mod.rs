//! Checks a convolution's weight gradient.

mod direct;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::HashMap;

use self::direct::{Held, Sample};
use super::bound::Summation;
use super::fusion::Fusion;
use super::judge::{Claim, Judge};
use super::{GemmCheck, Report};
use crate::Accumulation;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::ops::conv::{ConvWgrad, Convolution, WgradPlan};

/// Checks the results of a [`ConvWgrad`] against a direct `f64` convolution, within the
/// [derived bound](super#a-convolutions-sums).
///
/// The first [`check`](Self::check) reads x and dy, and computes the reference. In a report, dW is a matrix: `row` is
/// the filter, and `col` is (r S + s) C / groups + c.
///
/// Padding counts as zeros, so it gives NaN with an infinite dy. If a channel of x has a value that is not finite, any
/// of its taps may be NaN.
#[must_use]
pub struct WgradCheck {
    x: Tensor,
    dy: Tensor,
    convolution: Convolution,
    accumulation: Accumulation,
    shape: [usize; 4],
    claim: Claim<'static>,
    /// The number of K-splits, and the most products in one.
    parts: [usize; 2],
    budget: u64,
    sample: OnceCell<Sample>,
}

impl WgradCheck {
    /// A check of all that `wgrad` asks for when it runs into `dw`.
    ///
    /// The scales are read now, and so is `dw` if the gradient is added to it, so call this before the run.
    pub fn of<D>(wgrad: &ConvWgrad<'_>, dw: &Tensor<D>) -> Result<Self> {
        let ConvWgrad { x, dy, convolution, accumulation, .. } = *wgrad;
        let shape = convolution.gradient_shape(x.shape(), dy.shape())?;
        require_shape(dw.shape(), shape)?;
        let before = wgrad.accumulates.then(|| dw.to_f64()).transpose()?;
        let fusion = before.map(|values| Fusion::adding(values, [shape[0], dw.len() / shape[0].max(1)]));
        Ok(Self {
            x: x.clone(),
            dy: dy.clone(),
            convolution,
            accumulation,
            shape,
            claim: Claim::read(wgrad.scales, fusion)?,
            parts: [usize::MAX; 2],
            budget: GemmCheck::DEFAULT_BUDGET,
            sample: OnceCell::new(),
        })
    }

    /// Tightens the bound to the K-splits of `plan`, which produced the result. A reference already computed is kept.
    pub fn plan(self, plan: &WgradPlan) -> Self {
        Self { parts: [plan.split() as usize, plan.part_len()], ..self }
    }

    /// Sets the multiply-adds to spend; by default 2^31, a few seconds. A larger gradient is sampled along its groups,
    /// filters, taps and channels, always including the first two and last two of each.
    pub fn budget(self, multiply_adds: u64) -> Self {
        Self { budget: multiply_adds, sample: OnceCell::new(), ..self }
    }

    /// As [`GemmCheck::zero_mean`]. It does nothing with [`ConvWgrad::add_to_output`].
    pub fn zero_mean(self) -> Self {
        Self { claim: Claim { zero_mean: true, ..self.claim }, ..self }
    }

    /// As [`GemmCheck::exact`].
    pub fn exact(self) -> Self {
        Self { claim: Claim { exact: true, ..self.claim }, ..self }
    }

    /// Compares `dw` with the reference. A wrong result is a report that has not passed, not an error.
    pub fn check<D>(&self, dw: &Tensor<D>) -> Result<Report> {
        self.check_any(dw.as_any())
    }

    fn sample(&self) -> Result<&Sample> {
        if let Some(sample) = self.sample.get() {
            return Ok(sample);
        }
        let sample = Sample::take([&self.x, &self.dy], self.convolution, self.budget)?;
        Ok(self.sample.get_or_init(|| sample))
    }

    fn check_any(&self, dw: &Tensor) -> Result<Report> {
        require_shape(dw.shape(), self.shape)?;
        if dw.is_empty() {
            return Ok(Report::empty());
        }
        let ([filters, _, width, channels], [parts, part_len]) = (self.shape, self.parts);
        let summation =
            Summation::new(self.x.device().description(), self.x.dtype(), self.accumulation, self.dy.len() / filters);
        let mut judge = Judge::new(&self.claim, summation.among_zeros(parts, part_len), dw.dtype())?;
        let (sample, held) = (self.sample()?, Held::read(dw, [0, 1, 2, 3])?);
        let mut finite = HashMap::new();
        for (at @ [k, r, s, c], [sum, magnitude], channel) in sample.elements() {
            let found = held.value(at);
            let is_excused = found.is_nan() && !*finite.entry(channel).or_insert_with(|| sample.is_finite(channel));
            let sum = if is_excused { f64::NAN } else { sum };
            judge.add([0, k, (r * width + s) * channels + c], found, [sum, magnitude]);
        }
        judge.report(dw.len())
    }
}

fn require_shape(found: &[usize], wanted: [usize; 4]) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    Err(Error::shape(format!("dW is {found:?}, but the gradient is [K, R, S, C / groups] = {wanted:?}")))
}
