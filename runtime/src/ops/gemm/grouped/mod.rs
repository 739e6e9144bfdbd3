//! The grouped GEMMs of a mixture of experts. Each is a [`Gemm`] with groups, on views of the caller's tensors.

mod bias_gradient;
mod lowering;

use tilewright_dsl::GemmFamily;

pub(crate) use self::bias_gradient::{BiasGradient, summing_kernel};
use super::{Activation, Family, Gemm, GemmPlan};
use crate::device::{DeviceDescription, Stream, Tensor};
use crate::error::Result;
use crate::launch::{Arguments, TiledScales};
use crate::ops::pass::Pass;
use crate::ops::weights::QuantizedWeights;
use crate::select::Explanation;
use crate::{Accumulation, Element};

/// A grouped GEMM: one GEMM for each group of rows, all in one launch.
///
/// Group `g` has the next `sizes[g]` rows of x\[T, K\] and dy\[T, N\], and the weight w\[g\] of w\[G, N, K\]. The sizes
/// are read only on the device, when the kernel runs, so a captured graph follows their changes. Any size works, 0
/// included, and nothing needs padding. Input rows after the last group are ignored, and output rows after it become
/// zero.
///
/// A negative size counts as 0, and a group that runs past the last row is truncated. Either is reported once, as
/// [`Error::BadGroupSize`](crate::Error::BadGroupSize), by the stream's next [`synchronize`](Stream::synchronize); on
/// the default stream, also by reading any tensor.
///
/// It accepts the same types and strides as [`Gemm`].
///
/// ```
/// use tilewright::{Device, GroupedGemm, bf16};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0, 2.0, 3.0].map(bf16::from_f32), [3, 1])?;
/// let w = device.upload(&[10.0, 20.0, 30.0].map(bf16::from_f32), [3, 1, 1])?;
/// let sizes = device.upload(&[2, 0, 1], [3])?;
/// assert_eq!(GroupedGemm::forward(&x, &w, &sizes).run::<f32>()?.to_vec()?, [10.0, 20.0, 90.0]);
/// assert_eq!(GroupedGemm::wgrad(&x, &x, &sizes).run::<f32>()?.to_vec()?, [5.0, 0.0, 9.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`, `run_into` or `launch`"]
pub struct GroupedGemm<'a> {
    pass: Pass,
    is_masked: bool,
    /// The operands and options as the caller passed them, before any transposition.
    pub(crate) given: Gemm<'a>,
    sizes: &'a Tensor,
    scales: Option<[&'a Tensor; 2]>,
    /// The indices by which x is gathered, and those by which dy is.
    gathers: [Option<&'a Tensor<i32>>; 2],
    bias_gradient: Option<&'a Tensor>,
    adds: bool,
    is_padded: bool,
    expected_rows: Option<usize>,
}

impl<'a> GroupedGemm<'a> {
    /// The most groups that a grouped GEMM can have.
    pub const MAX_GROUPS: usize = crate::launch::MAX_GROUPS;

    /// y\[T, N\]: each group's rows of x\[T, K\] times its w\[g\]ᵀ.
    pub fn forward<X, W>(x: &'a Tensor<X>, w: &'a Tensor<W>, sizes: &'a Tensor<i32>) -> Self {
        Self::new(Pass::Fprop, Gemm::new(x, w), sizes)
    }

    /// The forward pass for decoding, where each group has a buffer of R rows: y\[G, R, N\] from x\[G, R, K\]. Only the
    /// first `sizes[g]` rows are valid. The other rows of x are ignored, and those of y are left unchanged.
    pub fn masked<X, W>(x: &'a Tensor<X>, w: &'a Tensor<W>, sizes: &'a Tensor<i32>) -> Self {
        Self { is_masked: true, ..Self::forward(x, w, sizes) }
    }

    /// As [`forward`](Self::forward), with quantised weights. See [`Gemm::quantized`].
    pub fn forward_quantized<X>(x: &'a Tensor<X>, w: &'a QuantizedWeights, sizes: &'a Tensor<i32>) -> Self {
        let mut gemm = Self::forward(x, &w.outlines()[0], sizes);
        gemm.given = Gemm { weights: Some(w), family: Family::stock_quantized(true), ..gemm.given };
        gemm
    }

    /// As [`masked`](Self::masked), with quantised weights.
    pub fn masked_quantized<X>(x: &'a Tensor<X>, w: &'a QuantizedWeights, sizes: &'a Tensor<i32>) -> Self {
        Self { is_masked: true, ..Self::forward_quantized(x, w, sizes) }
    }

    /// dx\[T, K\]: each group's rows of dy\[T, N\] times its w\[g\].
    pub fn dgrad<Y, W>(dy: &'a Tensor<Y>, w: &'a Tensor<W>, sizes: &'a Tensor<i32>) -> Self {
        Self::new(Pass::Dgrad, Gemm::new(dy, w), sizes)
    }

    /// dw\[G, N, K\]: each group's rows of dy\[T, N\], transposed, times its rows of x\[T, K\]. An empty group's is zero.
    pub fn wgrad<Y, X>(dy: &'a Tensor<Y>, x: &'a Tensor<X>, sizes: &'a Tensor<i32>) -> Self {
        Self::new(Pass::Wgrad, Gemm::new(dy, x), sizes)
    }

    pub(crate) fn new(pass: Pass, gemm: Gemm<'a>, sizes: &'a Tensor<i32>) -> Self {
        let (given, sizes) = (Gemm { family: Family::stock_grouped(), ..gemm }, sizes.as_any());
        Self {
            pass,
            is_masked: false,
            given,
            sizes,
            scales: None,
            gathers: [None; 2],
            bias_gradient: None,
            adds: false,
            is_padded: false,
            expected_rows: None,
        }
    }

    /// Reads row `t` of x from row `rows[t]` of the tensor that was given, which may have any number of rows. So tokens
    /// need no permuted copy. It applies to the forward pass and to wgrad, and needs a [`family`](Self::family) whose
    /// tiles have `gather: A` or `gather: B` respectively.
    ///
    /// A negative index gives a row of zeros, and one beyond the last row stops the kernel. The indices after the last
    /// group are ignored. Scales and epilogue arguments belong to the gathered rows.
    pub fn gather_x(self, rows: &'a Tensor<i32>) -> Self {
        Self { gathers: [Some(rows), self.gathers[1]], ..self }
    }

    /// As [`gather_x`](Self::gather_x), for dy in dgrad or wgrad, with `gather: A`. A GEMM gathers only one operand.
    pub fn gather_dy(self, rows: &'a Tensor<i32>) -> Self {
        Self { gathers: [self.gathers[0], Some(rows)], ..self }
    }

    /// Multiplies the accumulator by a scale for each operand, given in the constructor's order of operands.
    ///
    /// A scale is a single value, or broadcasts to its operand, with an optional leading axis of groups. It cannot
    /// change along the pass's reduction axis.
    ///
    /// | Pass | Per group | Per row or column |
    /// |---|---|---|
    /// | forward | `[G, 1, 1]` | x: `[T, 1]`, or masked `[G, R, 1]`. w: `[G, N, 1]` |
    /// | dgrad | `[G, 1, 1]` | dy: `[T, 1]`. w: `[G, 1, K]` |
    /// | wgrad | `[G, 1, 1]` | dy: `[G, 1, N]` or `[1, N]`. x: `[G, 1, K]` or `[1, K]` |
    pub fn scales(self, first: &'a Tensor<f32>, second: &'a Tensor<f32>) -> Self {
        Self { scales: Some([first.as_any(), second.as_any()]), ..self }
    }

    /// Gives fp8 operands a scale for each 128 values along the reduction axis, as [`Gemm::block_scales`] does. Each
    /// tensor of scales has the axes of its operand, in the same order.
    ///
    /// Blocks of tokens are counted from row 0, regardless of the groups, so in wgrad two groups may share a block.
    pub fn block_scales(self, first: &'a Tensor<f32>, second: &'a Tensor<f32>) -> Self {
        Self { given: self.given.block_scales(first, second), ..self }
    }

    /// As [`Gemm::tiled_scales`]. Each operand's scales have its reduction axis last, whatever its own order of axes.
    ///
    /// Sizes count values, not bytes. In wgrad they must be multiples of 128, which [`padded`](Self::padded) promises.
    pub fn tiled_scales(self, first: &'a TiledScales, second: &'a TiledScales) -> Self {
        Self { given: self.given.tiled_scales(first, second), ..self }
    }

    /// Adds a bias to each column: `[G, N]` for one per group, or `[N]` for one shared by all. Wgrad takes no bias.
    pub fn bias<T>(self, bias: &'a Tensor<T>) -> Self {
        Self { given: self.given.bias(bias), ..self }
    }

    /// As [`Gemm::alpha`]. It does not scale the bias gradient.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { given: self.given.alpha(alpha), ..self }
    }

    /// As [`Gemm::plus`]: adds `beta * c`, which broadcasts to the output and may be the output itself. Rows after the
    /// last group still become zero.
    pub fn plus<T>(self, beta: f32, c: &'a Tensor<T>) -> Self {
        Self { given: self.given.plus(beta, c), ..self }
    }

    /// As [`Gemm::output_scale`]: one value for all groups.
    pub fn output_scale(self, scale: &'a Tensor<f32>) -> Self {
        Self { given: self.given.output_scale(scale), ..self }
    }

    /// As [`Gemm::amax`]: one value over all groups. Rows that belong to no group take no part.
    pub fn amax(self, amax: &'a Tensor<f32>) -> Self {
        Self { given: self.given.amax(amax), ..self }
    }

    /// As [`Gemm::spare_sms`].
    pub fn spare_sms(self, spare_sms: u32) -> Self {
        Self { given: self.given.spare_sms(spare_sms), ..self }
    }

    /// Applies `activation`, after the bias and C.
    pub fn activation(self, activation: Activation) -> Self {
        Self { given: self.given.activation(activation), ..self }
    }

    /// In wgrad, also writes the sum of each group's rows of dy, times dy's scale, to the row-major `gradient` of `[G,
    /// N]`. This takes a second, small launch.
    pub fn bias_gradient(self, gradient: &'a Tensor<f32>) -> Self {
        Self { bias_gradient: Some(gradient.as_any()), ..self }
    }

    /// In wgrad, whether to accumulate into the output and the bias gradient instead of overwriting them.
    pub fn add_to_output(self, adds: bool) -> Self {
        Self { adds, ..self }
    }

    /// Promises that every size is a multiple of 128, so that an fp8 wgrad reads K-major operands without a copy. The
    /// sizes are on the device, so this is not checked.
    pub fn padded(self) -> Self {
        Self { is_padded: true, ..self }
    }

    /// Tells the selector how many rows a group usually has. By default it assumes that the rows are divided evenly, or
    /// that masked groups are full. A wrong guess costs only time.
    pub fn expected_rows(self, rows: usize) -> Self {
        Self { expected_rows: Some(rows), ..self }
    }

    /// As [`Gemm::accumulation`].
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { given: self.given.accumulation(accumulation), ..self }
    }

    /// As [`Gemm::variant`].
    pub fn variant(self, name: &'a str) -> Self {
        Self { given: self.given.variant(name), ..self }
    }

    /// As [`Gemm::split`]. Outside wgrad, split-K applies only to a wave that would leave half of the SMs idle.
    pub fn split(self, parts: u32) -> Self {
        Self { given: self.given.split(parts), ..self }
    }

    /// As [`Gemm::portable`].
    pub fn portable(self, portable: bool) -> Self {
        Self { given: self.given.portable(portable), ..self }
    }

    /// Chooses among the variants of a `grouped_gemm!`, and gives its epilogue these arguments.
    pub fn family<F: GemmFamily>(self, arguments: impl Arguments<'a, F::Arguments>) -> Self {
        self.erased_family(Family::of::<F>(), arguments.values())
    }

    pub(crate) fn erased_family(self, family: Family, arguments: crate::launch::Values<'a>) -> Self {
        Self { given: self.given.erased_family(family, arguments), ..self }
    }

    /// Queues the work on `stream`.
    pub fn on(self, stream: &'a Stream) -> Self {
        Self { given: self.given.on(stream), ..self }
    }

    /// Queues the GEMM into a new row-major tensor, whose rows are zero where they belong to no group.
    pub fn run<T: Element>(&self) -> Result<Tensor<T>> {
        let (shape, stream) = (self.output_shape()?, self.given.stream());
        if self.adds {
            return Err(self.refuse("the output", "is new, so there is nothing to add to; call `run_into`".to_owned()));
        }
        let output = stream.empty(T::DTYPE, shape.as_slice())?;
        // A strip epilogue writes no row outside the groups.
        let has_strips = self.given.family.strips.is_some() && self.pass != Pass::Wgrad;
        if self.is_masked || has_strips || self.given.scatters() {
            stream.fill(&output, 0)?;
        }
        self.run_into(&output)?;
        output.typed()
    }

    /// Queues the GEMM into `output`, which must not overlap an input.
    pub fn run_into<D>(&self, output: &Tensor<D>) -> Result<()> {
        self.as_gemm(output.as_any(), |gemm| gemm.run_into(output))
    }

    /// Chooses and loads a variant, and runs nothing. The plan works for any group sizes.
    pub fn plan<D>(&self, output: &Tensor<D>) -> Result<GemmPlan> {
        self.as_gemm(output.as_any(), |gemm| gemm.plan(output))
    }

    /// As [`Gemm::launch`].
    pub fn launch<D>(&self, plan: &GemmPlan, output: &Tensor<D>) -> Result<()> {
        self.as_gemm(output.as_any(), |gemm| gemm.launch(plan, output))
    }

    /// As [`Gemm::explain`], for groups of the [expected size](Self::expected_rows).
    pub fn explain<D>(&self, output: &Tensor<D>) -> Result<Explanation> {
        self.as_gemm(output.as_any(), |gemm| gemm.explain(output))
    }

    /// As [`Gemm::explain_for`].
    pub fn explain_for<D>(&self, output: &Tensor<D>, device: &DeviceDescription) -> Result<Explanation> {
        self.as_gemm(output.as_any(), |gemm| gemm.explain_for(output, device))
    }
}
