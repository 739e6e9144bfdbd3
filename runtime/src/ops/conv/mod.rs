//! The weight gradient of a convolution.

mod candidates;
mod check;
mod convolution;
mod cut;
mod explain;
mod im2col;
mod images;
mod key;
mod pack;
mod plan;
mod problem;
mod registry;
mod search;
mod stage;
mod sum;
mod tiles;

use std::borrow::Cow;

use tilewright_dsl::WgradFamily;

pub use self::convolution::Convolution;
pub use self::plan::WgradPlan;
pub use self::registry::register_wgrad;
use crate::device::{Stream, Tensor};
use crate::error::Result;
use crate::launch::AnyKernel;
use crate::ops::registered;
use crate::select::{Candidate, Search, Selection};
use crate::{Accumulation, DType, Element, WgradVariant};

const NAMES: [&str; 2] = ["x", "dy"];

/// The copy kernels that run before a wgrad variant, and the reduction kernels that run after it.
pub(crate) fn helper_kernels() -> impl Iterator<Item = &'static AnyKernel> {
    pack::kernels().into_iter().chain(sum::kernels()).flatten()
}

/// dW\[K, R, S, C / groups\]: the sum, over all images and pixels, of dy times the pixel of x under each tap.
///
/// x and dy are both `f32`, both `f16`, both `bf16`, or any two of `e4m3` and `e5m2`. The accumulator is `f32`, and dW
/// is `f32`, `f16` or `bf16`. All shapes and strides work; [`WgradPlan::notes`] says when they cost time.
///
/// ```
/// use tilewright::{ConvWgrad, Convolution, Device, bf16};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0, 2.0, 3.0].map(bf16::from_f32), [1, 1, 3, 1])?;
/// let dy = device.upload(&[1.0, 10.0].map(bf16::from_f32), [1, 1, 2, 1])?;
/// let dw = ConvWgrad::new(&x, &dy, Convolution::new([1, 2])).run::<f32>()?;
/// assert_eq!(dw.to_vec()?, [21.0, 32.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`, `run_into` or `launch`"]
pub struct ConvWgrad<'a> {
    pub(crate) x: &'a Tensor,
    pub(crate) dy: &'a Tensor,
    pub(crate) convolution: Convolution,
    pub(crate) scales: [Option<&'a Tensor>; 2],
    pub(crate) accumulates: bool,
    pub(crate) accumulation: Accumulation,
    variant: Option<&'a str>,
    split: Option<u32>,
    portable: bool,
    family: &'static str,
    variants: &'static [WgradVariant],
    stream: Option<&'a Stream>,
    chosen: Option<&'a Candidate<WgradVariant>>,
}

impl<'a> ConvWgrad<'a> {
    /// An unscaled weight gradient with promoted accumulation, on the default stream of x's device.
    pub fn new<X, Y>(x: &'a Tensor<X>, dy: &'a Tensor<Y>, convolution: Convolution) -> Self {
        Self {
            x: x.as_any(),
            dy: dy.as_any(),
            convolution,
            scales: [None; 2],
            accumulates: false,
            accumulation: Accumulation::default(),
            variant: None,
            split: None,
            portable: false,
            family: "ConvWgrad",
            variants: registry::variants(),
            stream: None,
            chosen: None,
        }
    }

    /// Multiplies x by a single value, which is read on the device.
    pub fn scale_x(self, scale: &'a Tensor<f32>) -> Self {
        Self { scales: [Some(scale.as_any()), self.scales[1]], ..self }
    }

    /// Multiplies dy by a single value, which is read on the device.
    pub fn scale_dy(self, scale: &'a Tensor<f32>) -> Self {
        Self { scales: [self.scales[0], Some(scale.as_any())], ..self }
    }

    /// Adds the gradient to what dW holds, with one rounding. [`Self::run`] starts from zeros.
    pub fn add_to_output(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Allows [`Accumulation::Fast`] for 8-bit inputs, or [`Accumulation::Tf32`] for `f32` ones. Neither changes
    /// anything for other types.
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    /// Uses the variant of this name, and not the selector's choice. Operands in another layout are copied for it.
    pub fn variant(self, name: &'a str) -> Self {
        Self { variant: Some(name), ..self }
    }

    /// Split-K: divides the reduction over the pixels into `parts` K-splits, or fewer if it is too short. By default
    /// the selector decides. The same plan always gives the same bits.
    pub fn split(self, parts: u32) -> Self {
        Self { split: Some(parts), ..self }
    }

    /// Chooses only among the `sm_80` variants, as on a GPU other than Hopper.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// Chooses among the variants of a `conv_wgrad!`.
    pub fn family<F: WgradFamily>(self) -> Self {
        Self { family: F::NAME, variants: F::variants(), ..self }
    }

    /// Queues the work on `stream`.
    pub fn on(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Forces `candidate`, which must come from [`Self::explain`] for this same problem.
    #[doc(hidden)]
    pub fn choosing(self, candidate: &'a Candidate<WgradVariant>) -> Self {
        Self { chosen: Some(candidate), ..self }
    }

    /// Queues the gradient into a new dense tensor.
    pub fn run<T: Element>(&self) -> Result<Tensor<T>> {
        let dw = self.stream().empty(T::DTYPE, self.convolution.gradient_shape(self.x.shape(), self.dy.shape())?)?;
        self.add_to_output(false).run_into(&dw)?;
        dw.typed()
    }

    /// Queues the gradient into `dw`, which must not overlap an input. `dw` may have any strides, so a permuted view
    /// gives PyTorch's order of axes.
    pub fn run_into<D>(&self, dw: &Tensor<D>) -> Result<()> {
        self.plan(dw)?.queue(self, dw.as_any())
    }

    /// Chooses and loads a variant for the gradient into `dw`, and runs nothing.
    pub fn plan<D>(&self, dw: &Tensor<D>) -> Result<WgradPlan> {
        self.check(dw.as_any())?;
        let selection = self.selection(dw.dtype());
        let choice = self.chosen.map_or_else(|| selection.choose(), |candidate| Ok(candidate.choice))?;
        WgradPlan::new(self, selection.problem, choice, dw.as_any())
    }

    /// Queues the gradient as planned. It never waits, and allocates only if the stream's workspace must grow.
    pub fn launch<D>(&self, plan: &WgradPlan, dw: &Tensor<D>) -> Result<()> {
        let (variant, dw) = (plan.variant(), dw.as_any());
        self.check(dw)?;
        let problem = self.problem(dw.dtype());
        plan.check(self, &problem, dw)?;
        let is_offered =
            registered::contains(self.variants, variant) && self.variant.is_none_or(|name| name == variant.name);
        problem.requirements().check_plan(variant.capabilities(), is_offered, dw.device().description())?;
        plan.queue(self, dw)
    }

    pub(crate) fn selection(&self, output: DType) -> Selection<'a, WgradVariant> {
        let Self { family, variants, variant: named, .. } = *self;
        Selection { device: self.x.device(), problem: self.problem(output), family, variants, named }
    }

    pub(crate) fn stream(&self) -> Cow<'a, Stream> {
        self.stream.map_or_else(|| Cow::Owned(self.x.device().stream()), Cow::Borrowed)
    }
}
