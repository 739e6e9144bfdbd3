//! The GEMM.

mod blocks;
mod candidates;
mod explain;
mod family;
mod gather;
mod grouped;
mod key;
mod microscaled;
mod options;
mod plan;
mod quantized;
mod registry;
mod repack;
mod search;
mod shortlist;
mod simulator_limit;
mod split_k;
mod strips;

use std::borrow::Cow;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::parameter::{Indirection, Kind};

use self::candidates::{Problem, Reach};
pub(crate) use self::family::Family;
pub(crate) use self::gather::Gather;
pub use self::grouped::GroupedGemm;
pub(crate) use self::grouped::{BiasGradient, summing_kernel};
pub(crate) use self::microscaled::has_variant;
pub use self::options::Activation;
pub(crate) use self::options::Options;
pub use self::plan::GemmPlan;
pub(crate) use self::quantized::may_round;
pub use self::registry::register;
pub(crate) use self::repack::{copying_kernels, padding_kernels};
pub(crate) use self::split_k::reduction_kernel;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{
    Arguments, Call, Grouping, IndirectMatrix, Lines, MAX_ARGUMENTS, Obstacle, TiledScales, Value, Values,
};
use crate::ops::weights::QuantizedWeights;
use crate::select::{Requirements, Search, Selection};
use crate::{Accumulation, DType, Element, GemmVariant, GroupAxis, Order, Side};

/// A GEMM: D\[M, N\] = A\[M, K\] B\[K, N\].
///
/// A and B are both `f32`, both `f16`, both `bf16`, or any two of `e4m3` and `e5m2`. The accumulator is `f32`, and D
/// has any of these types. All shapes and strides work; [`GemmPlan::notes`] says when they cost time.
///
/// A leading third axis makes a batched GEMM. An operand without that axis, or with a size of 1 or a stride of 0 along
/// it, is broadcast over the batch.
///
/// ```
/// use tilewright::{Device, Gemm, bf16};
///
/// let device = Device::best()?;
/// let x = device.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32), [2, 2])?;
/// let weight = device.upload(&[1.0, 0.0, 1.0, 1.0, 0.0, 2.0].map(bf16::from_f32), [3, 2])?;
/// let y = Gemm::new(&x, &weight.t()).run::<f32>()?;
/// assert_eq!(y.to_vec()?, [1.0, 3.0, 4.0, 3.0, 7.0, 8.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`, `run_into` or `launch`"]
pub struct Gemm<'a> {
    pub(crate) a: &'a Tensor,
    pub(crate) b: &'a Tensor,
    pub(crate) options: Options<'a>,
    pub(crate) block_scales: Option<[&'a Tensor; 2]>,
    pub(crate) tiled_scales: Option<[&'a TiledScales; 2]>,
    /// A quantised B. If set, `b` gives only its shape.
    pub(crate) weights: Option<&'a QuantizedWeights>,
    pub(crate) accumulation: Accumulation,
    pub(crate) variant: Option<&'a str>,
    pub(crate) split: Option<u32>,
    pub(crate) swap: Option<bool>,
    pub(crate) portable: bool,
    pub(crate) spare_sms: u32,
    pub(crate) family: Family,
    pub(crate) arguments: Values<'a>,
    pub(crate) stream: Option<&'a Stream>,
    pub(crate) names: &'static options::Names,
    /// Only a [`GroupedGemm`] sets `groups`, `gather` and `bias_gradient`.
    pub(crate) groups: Option<Grouping<'a>>,
    pub(crate) gather: Option<Gather<'a>>,
    /// The bias gradient comes with whether it is added to.
    pub(crate) bias_gradient: Option<(&'a Tensor, bool)>,
}

impl<'a> Gemm<'a> {
    /// A GEMM with no epilogue options and with promoted accumulation, on the default stream of A's device.
    pub fn new<A, B>(a: &'a Tensor<A>, b: &'a Tensor<B>) -> Self {
        Self {
            a: a.as_any(),
            b: b.as_any(),
            options: Options::NONE,
            block_scales: None,
            tiled_scales: None,
            weights: None,
            accumulation: Accumulation::default(),
            variant: None,
            split: None,
            swap: None,
            portable: false,
            spare_sms: 0,
            family: Family::stock(),
            arguments: [Value::Absent; MAX_ARGUMENTS],
            stream: None,
            names: &options::NAMES,
            groups: None,
            gather: None,
            bias_gradient: None,
        }
    }

    /// Allows [`Accumulation::Fast`] for fp8 inputs and [quantised weights](Self::quantized), or [`Accumulation::Tf32`]
    /// for `f32` inputs. Neither changes anything for other types.
    pub fn accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation, ..self }
    }

    /// Uses the variant of this name, and not the selector's choice. Operands in another layout are copied for it.
    /// A named variant runs even where it [has not been verified](crate::Arch::needs_verification).
    pub fn variant(self, name: &'a str) -> Self {
        Self { variant: Some(name), ..self }
    }

    /// Split-K: divides each tile of the last, partial wave into at most `parts` K-splits for idle SMs. 1 disables it,
    /// and by default the selector decides. The same variant, split and SM count always give the same bits.
    pub fn split(self, parts: u32) -> Self {
        Self { split: Some(parts), ..self }
    }

    /// Whether the kernel computes Dᵀ = Bᵀ Aᵀ, which suits a column-major D or one with few rows. By default the
    /// selector decides. A family with an epilogue is never swapped.
    pub fn swap_operands(self, swap: bool) -> Self {
        Self { swap: Some(swap), ..self }
    }

    /// Chooses only among the `sm_80` variants, which every GPU from Ampere on runs.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// Leaves `spare_sms` SMs free for other streams, such as an all-reduce; by default a GEMM holds every SM until it
    /// ends. The GEMM always runs at least one cluster, and a plan keeps the count that it was made with.
    pub fn spare_sms(self, spare_sms: u32) -> Self {
        Self { spare_sms, ..self }
    }

    /// Chooses among the variants of a `gemm!`, and gives its epilogue these arguments.
    pub fn family<F: GemmFamily>(self, arguments: impl Arguments<'a, F::Arguments>) -> Self {
        self.erased_family(Family::of::<F>(), arguments.values())
    }

    pub(crate) fn erased_family(self, family: Family, arguments: Values<'a>) -> Self {
        Self { family, arguments, ..self }
    }

    /// Queues the work on `stream`.
    pub fn on(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Queues the GEMM into a new row-major tensor.
    pub fn run<T: Element>(&self) -> Result<Tensor<T>> {
        let mut operands = Call::new(self.family.name, self.names);
        operands.extend(&self.kinds()[..2], &[self.a, self.b].map(Value::Tensor));
        operands.check()?;
        let d = self.stream().empty(T::DTYPE, self.output_shape())?;
        if self.scatters() {
            self.stream().fill(&d, 0)?;
        }
        self.run_into(&d)?;
        d.typed()
    }

    /// Queues the GEMM into `d`, which must not overlap an input, except that C may be the very same view as `d`.
    pub fn run_into<D>(&self, d: &Tensor<D>) -> Result<()> {
        self.queue(&self.plan(d)?, d.as_any())
    }

    /// Chooses and loads a variant for the GEMM into `d`, and runs nothing.
    pub fn plan<D>(&self, d: &Tensor<D>) -> Result<GemmPlan> {
        let d = d.as_any();
        self.check(d)?;
        let selection = self.selection(d);
        GemmPlan::new(self, &selection.problem, selection.choose()?, d)
    }

    /// Queues the GEMM as planned. It never waits, and allocates only if the stream's workspace must grow.
    pub fn launch<D>(&self, plan: &GemmPlan, d: &Tensor<D>) -> Result<()> {
        let (variant, d) = (plan.variant, d.as_any());
        self.check(d)?;
        plan.check(self, d)?;
        let is_offered = self.family.has(variant) && self.variant.is_none_or(|name| name == variant.name);
        Requirements { is_chosen: true, ..self.requirements(d, plan.transposed) }.check_plan(
            variant.capabilities(),
            is_offered,
            d.device().description(),
        )?;
        self.queue(plan, d)
    }

    /// What this call requires of a variant. Cheaper than building the whole [`Problem`].
    #[inline]
    fn requirements(&self, d: &Tensor, transposed: bool) -> Requirements {
        let (a, b) = (self.a.dtype(), if self.weights.is_some() { self.a.dtype() } else { self.b.dtype() });
        Requirements {
            inputs: if transposed { (b, a) } else { (a, b) },
            accumulation: self.allowed(d),
            groups: self.groups.map(|groups| groups.axis),
            weights: self.format(),
            blocks: self.scale_blocks().map(|both| both[usize::from(!transposed)]),
            gather: self.gather.map(|gather| gather.side),
            fuses: self.options.first_fused().is_some(),
            portable: self.portable,
            is_chosen: self.variant.is_some(),
        }
    }

    #[inline]
    pub(crate) fn selection(&self, d: &Tensor) -> Selection<'a, GemmVariant> {
        let Family { name: family, variants, .. } = self.family;
        Selection { device: self.a.device(), problem: self.problem(d), family, variants, named: self.variant }
    }

    pub(crate) fn stream(&self) -> Cow<'a, Stream> {
        self.stream.map_or_else(|| Cow::Owned(self.a.device().stream()), Cow::Borrowed)
    }

    /// The kinds of the five parameters before the epilogue's (A, B, D and two scales), with default layouts.
    fn kinds(&self) -> [Kind; 5] {
        problem_kinds((self.a, self.b), (Order::RowMajor, Order::ColMajor))
    }

    /// A call with only the parameters ahead of the epilogue's. `gathered` replaces the gathered operand, if there is one.
    #[inline]
    fn bare_call<'b>(
        &'b self,
        mut kinds: [Kind; 5],
        matrices: [&'b Tensor; 3],
        gathered: Option<&'b IndirectMatrix>,
    ) -> Call<'b> {
        let names = if self.family.is_plain { self.names } else { &self.names[..5] };
        let mut call = Call::new(self.family.name, self.family.strips.map_or(names, |strips| strips.names));
        call.strip = self.family.strips.map(|strips| strips.region);
        let ([a, b, d], [[scale_a, scale_b], _]) = (matrices.map(Value::Tensor), self.options.routed_scales());
        let mut values = [a, b, d, scale_a, scale_b];
        if let Some((gather, matrix)) = self.gather.zip(gathered) {
            let at = gather.side as usize;
            if let Kind::Lhs(dtype, order) | Kind::Rhs(dtype, order) = kinds[at] {
                let indirection =
                    if gather.side == Side::A { Indirection::GatheredLhs } else { Indirection::GatheredRhs };
                (kinds[at], values[at]) = (Kind::Indirect(dtype, order, indirection), Value::Indirect(matrix));
            }
        }
        call.extend(&kinds, &values);
        call
    }

    /// Adds the epilogue's parameters, and any groups.
    #[inline]
    fn complete<'b>(&'b self, call: &mut Call<'b>, d: &'b Tensor) {
        if let Some(strips) = self.family.strips {
            call.extend(&strips.kinds[..1], &[Value::Tensor(d)]);
        }
        if self.family.is_plain {
            call.extend(options::KINDS, &self.options.values());
        } else {
            call.extend(self.family.kinds, &self.arguments);
        }
        if let Some(groups) = self.groups {
            call.add_groups(groups);
        }
    }

    fn check(&self, d: &Tensor) -> Result<()> {
        self.check_weights()?;
        self.check_call(d)?;
        self.check_tiled_scales(d)?;
        self.check_blocks(d)
    }

    fn check_call(&self, d: &Tensor) -> Result<()> {
        self.check_strips_in_groups()?;
        let outline = self.outline(d)?;
        let gathered = self.gather.map(|gather| gather.matrix(gather.source)).transpose()?;
        let mut call = self.bare_call(self.kinds(), [self.a, self.b, outline.as_ref().unwrap_or(d)], gathered.as_ref());
        match (self.family.is_plain, self.options.first_fused()) {
            (true, None) if self.groups.is_none() => return call.check(),
            (true, Some(_)) => self.options.check_scales(self.family.name)?,
            (_, None) => {}
            (false, Some(option)) => {
                let reason =
                    "is an option of the standard epilogue, which this family replaces with its own".to_owned();
                return Err(Error::BadArgument { kernel: self.family.name, argument: option.to_owned(), reason });
            }
        }
        self.complete(&mut call, d);
        call.check()?;
        self.bias_gradient().map_or(Ok(()), |gradient| gradient.check(&call))
    }

    fn problem(&self, d: &Tensor) -> Problem {
        let reach = |lines: fn(&Tensor, Order) -> Result<Lines, Obstacle>, matrix| Reach {
            row_major: lines(matrix, Order::RowMajor).is_ok(),
            col_major: lines(matrix, Order::ColMajor).is_ok(),
        };
        let [planes, m, n] = self.extents(d);
        let Requirements { inputs, accumulation, groups, weights, gather, fuses, portable, is_chosen, .. } =
            self.requirements(d, false);
        let [a, b] = self.stored();
        let mut problem = Problem {
            shape: [m, n, self.a.extents()[2]],
            planes: [self.a.distinct_planes(), self.b.distinct_planes(), planes],
            fuses,
            inputs,
            output: d.dtype(),
            accumulation,
            reach: [reach(Lines::of, a), reach(Lines::of, b), reach(Lines::of_output, d)],
            split: self.split,
            portable,
            swap: if self.family.is_plain { self.swap } else { Some(false) },
            groups,
            is_plain: self.family.is_plain,
            is_chosen,
            blocks: self.scale_blocks(),
            weights,
            gather,
        };
        if self.family.strips.is_some() {
            // A strip stores from registers, whatever D's type and layout.
            (problem.output, problem.reach[2]) = (DType::BF16, Reach { row_major: true, col_major: false });
        }
        if weights.is_some() {
            problem.swap = Some(false);
            problem.reach[1] = Reach { row_major: false, col_major: true };
        }
        if let Some(groups) = self.groups {
            let [count, rows] = groups.typical();
            (problem.planes, problem.swap) = ([count; 3], Some(false));
            if groups.axis == GroupAxis::M {
                problem.shape[0] = rows;
            } else {
                problem.shape[2] = rows / self.packing();
            }
            if self.pads_groups() {
                problem.reach[..2].fill(Reach { row_major: false, col_major: false });
            }
        }
        problem
    }

    /// Queues the operand copies and the kernels. The caller must have checked the arguments against `plan`.
    fn queue(&self, plan: &GemmPlan, d: &Tensor) -> Result<()> {
        let stream = self.stream();
        self.admit(plan, d)?;
        self.bias_gradient().map(|gradient| gradient.queue(Some(&stream))).transpose()?;
        let mut copies = [None, None];
        let workspace = if plan.workspace_bytes() > 0 { Some(stream.workspace(plan.workspace_bytes())?) } else { None };
        if let Some(workspace) = &workspace {
            let mut used = plan.partial_bytes();
            for ((copy, matrix), planned) in copies.iter_mut().zip(self.stored()).zip(plan.copies) {
                let Some(planned) = planned else { continue };
                *copy = Some(planned.queue(&stream, matrix, self.groups, workspace, used)?);
                used += planned.bytes;
            }
        }
        let [a, b] = [0, 1].map(|operand| copies[operand].as_ref().unwrap_or(self.stored()[operand]));
        let gathered = self.gather.map(|gather| gather.matrix([a, b][gather.side as usize])).transpose()?;
        let launch = |matrices: [&Tensor; 3]| {
            let mut kinds = problem_kinds((matrices[0], matrices[1]), plan.variant.layouts);
            if self.weights.is_some() {
                kinds[1] = Kind::Weights;
            }
            let mut call = self.bare_call(kinds, matrices, gathered.as_ref());
            self.complete(&mut call, d);
            call.swapped = plan.transposed;
            call.blocks = self.blocks().map(|[a, b]| if plan.transposed { [b, a] } else { [a, b] });
            call.tiled_scales = self.tiled_scales.map(|[a, b]| if plan.transposed { [b, a] } else { [a, b] });
            call.launch_partition(&stream, &plan.function, (plan.variant.tile, plan.partition), workspace.as_ref())
        };
        let compute = |[a, b, d]: [&Tensor; 3]| match plan.parts.zip(workspace.as_ref()) {
            Some((parts, workspace)) => {
                let parts = parts.view(workspace)?;
                launch([a, b, &parts])?;
                split_k::sum(Some((&stream, &parts)), d)
            }
            None => launch([a, b, d]),
        };
        match self.outline(d)? {
            Some(outline) => launch([a, b, &outline]),
            None if plan.transposed => compute([&b.t(), &a.t(), &d.t()]),
            None => compute([a, b, d]),
        }
    }
}

/// The parameter kinds of the kernel's `dense::Problem`: A, B, D and two scales.
fn problem_kinds((a, b): (&Tensor, &Tensor), layouts: (Order, Order)) -> [Kind; 5] {
    [Kind::Lhs(a.dtype(), layouts.0), Kind::Rhs(b.dtype(), layouts.1), Kind::Output, Kind::Scale, Kind::Scale]
}
