//! The GEMM of two scaled matrices.

use std::borrow::Cow;

use super::factors::{Factors, Route};
use super::{Pass, Scaled};
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::may_overlap;
use crate::ops::gemm::{Gemm, GemmPlan, GroupedGemm};
use crate::{Accumulation, Element, GemmVariant, GroupAxis};

/// D\[M, N\] = A\[M, K\] B\[N, K\]ᵀ, of two matrices that one recipe has quantised.
///
/// | Pass | A | B |
/// |---|---|---|
/// | fprop | x, rowwise | W, rowwise |
/// | dgrad | dy, rowwise | W, columnwise |
/// | wgrad | dy, columnwise | x, columnwise |
///
/// MXFP8 and NVFP4 run on the tensor cores of a verified Blackwell. Elsewhere they are emulated: both operands are first dequantised to bf16, which is exact.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`, `run_into` or `launch`"]
pub struct ScaledGemm<'a> {
    both: [&'a Scaled; 2],
    /// The pass of a grouped GEMM, and its sizes.
    groups: Option<(Pass, &'a Tensor<i32>)>,
    has_whole_transforms: bool,
    bias: Option<&'a Tensor>,
    plus: Option<(f32, &'a Tensor)>,
    adds: bool,
    accumulation: Accumulation,
    portable: bool,
    spare_sms: u32,
    stream: Option<&'a Stream>,
}

/// A [`GemmPlan`], and the dequantisation to bf16 that precedes it under an emulated recipe.
#[derive(Clone, Debug)]
pub struct ScaledPlan {
    plan: GemmPlan,
    copied_bytes: usize,
    route: Route,
}

impl ScaledPlan {
    /// The variant that it launches.
    pub fn variant(&self) -> &'static GemmVariant {
        self.plan.variant()
    }

    /// The scratch memory that a launch takes from its stream. Dequantised operands have a buffer of their own.
    pub fn workspace_bytes(&self) -> usize {
        self.plan.workspace_bytes() + self.copied_bytes
    }

    /// As [`GemmPlan::notes`].
    pub fn notes(&self) -> Vec<String> {
        self.plan.notes()
    }

    /// Whether it multiplies in bf16, as the tensor cores lack the operands' format.
    pub fn is_emulated(&self) -> bool {
        self.route == Route::Emulated
    }
}

impl<'a> ScaledGemm<'a> {
    /// Creates a GEMM with promoted accumulation, on the default stream of A's device.
    pub fn new(a: &'a Scaled, b: &'a Scaled) -> Self {
        Self {
            both: [a, b],
            groups: None,
            has_whole_transforms: false,
            bias: None,
            plus: None,
            adds: false,
            accumulation: Accumulation::default(),
            portable: false,
            spare_sms: 0,
            stream: None,
        }
    }

    /// Groups partition the rows of A\[T, K\] and D\[T, N\], and each has its own B\[G, N, K\]: MoE fprop and dgrad.
    pub fn grouped_rows(self, sizes: &'a Tensor<i32>) -> Self {
        Self { groups: Some((Pass::Fprop, sizes)), ..self }
    }

    /// Groups partition the reduction axis of A\[N, T\] and B\[K, T\], and each has its own D\[G, N, K\]: MoE wgrad.
    ///
    /// Copies that were quantised by [`RowGroups`](super::RowGroups) are read in place, in those groups. Others are first
    /// padded in workspace, unless they have block scales. NVFP4's Hadamard transform mixes 16 tokens at a time, so for
    /// such others it also needs [`Self::sizes_are_multiples_of_16`].
    pub fn grouped_sums(self, sizes: &'a Tensor<i32>) -> Self {
        Self { groups: Some((Pass::Wgrad, sizes)), ..self }
    }

    /// Promises that every group's size is a multiple of 16. The sizes are on the device, so this is not checked.
    pub fn sizes_are_multiples_of_16(self, promised: bool) -> Self {
        Self { has_whole_transforms: promised, ..self }
    }

    /// As [`Gemm::bias`], or [`GroupedGemm::bias`].
    pub fn bias<T>(self, bias: &'a Tensor<T>) -> Self {
        Self { bias: Some(bias.as_any()), ..self }
    }

    /// As [`Gemm::plus`], for a GEMM without groups.
    pub fn plus<T>(self, beta: f32, c: &'a Tensor<T>) -> Self {
        Self { plus: Some((beta, c.as_any())), ..self }
    }

    /// As [`GroupedGemm::add_to_output`], for a [grouped wgrad](Self::grouped_sums).
    pub fn add_to_output(self, adds: bool) -> Self {
        Self { adds, ..self }
    }

    /// Allows [`Accumulation::Fast`] where each operand has one scale. See [`super::Recipe::accumulation`].
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    /// Chooses only among the `sm_80` variants, which every GPU from Ampere on runs.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// As [`Gemm::spare_sms`], for a GEMM without groups.
    pub fn spare_sms(self, spare_sms: u32) -> Self {
        Self { spare_sms, ..self }
    }

    /// Queues the work on `stream`.
    pub fn on(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Queues the GEMM into a new row-major tensor.
    pub fn run<T: Element>(&self) -> Result<Tensor<T>> {
        let stream = self.stream();
        let factors = self.factors(None, self.route(), &stream)?;
        factors.fill(self.both, &stream)?;
        self.lower(factors, &stream, |dense| dense.run(), |grouped| grouped.run())
    }

    /// Queues the GEMM into `d`, which must not overlap an input.
    pub fn run_into<D>(&self, d: &Tensor<D>) -> Result<()> {
        self.launch(&self.plan(d)?, d)
    }

    /// Chooses and loads the kernels for the GEMM into `d`, and runs nothing.
    pub fn plan<D>(&self, d: &Tensor<D>) -> Result<ScaledPlan> {
        let (stream, route) = (self.stream(), self.route());
        let factors = self.factors(Some(d.as_any()), route, &stream)?;
        let plan = self.lower(factors, &stream, |dense| dense.plan(d), |grouped| grouped.plan(d))?;
        Factors::load(self.both, route)?;
        Ok(ScaledPlan { plan, copied_bytes: self.both.iter().flat_map(|it| it.workspace_bytes(route)).sum(), route })
    }

    /// Queues the GEMM as planned. It never waits, and allocates only if the stream's workspace must grow.
    pub fn launch<D>(&self, plan: &ScaledPlan, d: &Tensor<D>) -> Result<()> {
        let stream = self.stream();
        // A card that was verified after the plan was made still takes the plan's route.
        let route = match (self.route(), plan.route) {
            (Route::Native, Route::Emulated) => Route::Emulated,
            (own, _) => own,
        };
        let factors = self.factors(Some(d.as_any()), route, &stream)?;
        factors.fill(self.both, &stream)?;
        self.lower(factors, &stream, |dense| dense.launch(&plan.plan, d), |grouped| grouped.launch(&plan.plan, d))
    }

    fn route(&self) -> Route {
        let axis = self.groups.map(|(pass, _)| if pass == Pass::Wgrad { GroupAxis::K } else { GroupAxis::M });
        Route::of(self.both, axis, self.portable)
    }

    fn stream(&self) -> Cow<'a, Stream> {
        self.stream.map_or_else(|| Cow::Owned(self.both[0].data.device().stream()), Cow::Borrowed)
    }

    /// Passes the equivalent GEMM of `factors`, which have K as their last axis, to `dense` or to `grouped`.
    fn lower<R>(
        &self,
        factors: Factors,
        stream: &Stream,
        dense: impl FnOnce(Gemm<'_>) -> R,
        grouped: impl FnOnce(GroupedGemm<'_>) -> R,
    ) -> R {
        let factors = match self.groups {
            None => factors.transposed(1),
            Some((Pass::Wgrad, _)) => factors.transposed(0).transposed(1),
            Some(_) => factors,
        };
        let mut gemm = Gemm::new(&factors.operands[0], &factors.operands[1])
            .accumulation(self.accumulation)
            .portable(self.portable)
            .on(stream);
        gemm.options.bias = self.bias;
        let Some((pass, sizes)) = self.groups else {
            let gemm = self.plus.map_or(gemm, |(beta, c)| gemm.plus(beta, c)).spare_sms(self.spare_sms);
            return dense(factors.scale(gemm));
        };
        let gemm = match self.both[0].padding.as_ref().filter(|_| pass == Pass::Wgrad) {
            Some(groups) => GroupedGemm::new(pass, gemm, &groups.padded_sizes)
                .padded()
                .expected_rows(groups.rows.div_ceil(groups.count())),
            None => GroupedGemm::new(pass, gemm, sizes),
        };
        grouped(factors.scale_groups(gemm.add_to_output(self.adds)))
    }

    /// Checks the arguments and returns the operands. Any copies are not filled until `Factors::fill`.
    fn factors(&self, d: Option<&Tensor>, route: Route, stream: &Stream) -> Result<Factors> {
        let refuse = |argument: &str, reason: &str| {
            Err(Error::BadArgument { kernel: "ScaledGemm", argument: argument.to_owned(), reason: reason.to_owned() })
        };
        let has_whole_transforms = self.has_whole_transforms || self.both[0].padding.is_some();
        if matches!(self.groups, Some((Pass::Wgrad, _))) && self.both[0].is_transformed && !has_whole_transforms {
            let reason = "must be multiples of 16, as the Hadamard transform mixes 16 tokens at a time; pad them and call \
                `sizes_are_multiples_of_16`, or turn the transform off";
            return refuse("the sizes", reason);
        }
        let [of_a, of_b] = self.both.map(|scaled| scaled.padding.as_ref().map(|groups| groups.table.address()));
        if of_a != of_b {
            return refuse(
                "A and B",
                "must be columnwise copies of tensors that were quantised by the same `RowGroups`",
            );
        } else if of_a.is_some() && !matches!(self.groups, Some((Pass::Wgrad, _))) {
            return refuse("A and B", "have their groups padded, which suits only `grouped_sums`");
        }
        if self.groups.is_none() && self.adds {
            return refuse("the output", "accumulates only with groups; use `plus`");
        } else if self.groups.is_some() && self.plus.is_some() {
            return refuse("C", "cannot be added in a grouped GEMM; for a grouped wgrad, use `add_to_output`");
        }
        for (scaled, name) in self.both.into_iter().zip(["A", "B"]) {
            if d.is_some_and(|d| scaled.tensors().any(|tensor| tensor.device() == d.device() && may_overlap(d, tensor)))
            {
                return Err(Error::Overlap { kernel: "ScaledGemm", written: "D".to_owned(), other: name.to_owned() });
            }
        }
        Factors::unfilled(self.both, route, stream)
    }
}
