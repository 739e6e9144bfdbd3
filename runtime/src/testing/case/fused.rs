//! Randomly drawn options for a family with the standard epilogue.

use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::sample::select;

use super::groups::GroupedCall;
use super::{Case, placement};
use crate::device::Tensor;
use crate::ops::gemm::{Activation, Gemm, GroupedGemm};
use crate::testing::Failure;
use crate::testing::guarded::{Guarded, Maker, Placement, Role, Stacking};
use crate::testing::values::{Pattern, Values};
use crate::{DType, Element, Order};

const WIDE_TYPES: &[DType] = &[DType::F32, DType::BF16, DType::F16];
const ACTIVATIONS: &[Activation] = &[Activation::Relu, Activation::Gelu, Activation::Silu];

/// A broadcast operand: an epilogue input that broadcasts to the output's shape.
#[derive(Clone, Copy, Debug)]
pub(in crate::testing) struct Spread {
    dtype: DType,
    /// Whether it has a value for each row, and for each column.
    varies: [bool; 2],
    placement: Placement,
}

impl Spread {
    fn any(dtypes: &'static [DType], varies: impl Strategy<Value = [bool; 2]>) -> impl Strategy<Value = Self> {
        (select(dtypes), varies, placement(Order::RowMajor, true)).prop_map(|(dtype, varies, placement)| Self {
            dtype,
            varies,
            placement,
        })
    }

    pub fn of_any_shape() -> impl Strategy<Value = Self> {
        Self::any(WIDE_TYPES, any::<[bool; 2]>())
    }

    /// Makes all groups share one copy of the operand, if it has a value for each row.
    pub fn with_shared_rows(self) -> Self {
        let stacking = if self.varies[0] { Stacking::Shared } else { self.placement.stacking };
        Self { placement: Placement { stacking, ..self.placement }, ..self }
    }

    pub fn make(self, maker: &Maker, name: &str, case: &Case, values: &mut Values) -> Result<Guarded, Failure> {
        let shape = [0, 1].map(|axis| if self.varies[axis] { case.shape[axis] } else { 1 });
        let words = values.floats(self.dtype, Pattern::Normal, maker.count(shape, self.placement));
        let words = case.blank_unused(words, shape, [0, 1].map(|axis| self.varies[axis].then_some(axis)));
        maker.make((name, Role::Read), (self.dtype, shape, self.placement), words)
    }
}

#[derive(Clone, Debug)]
pub(in crate::testing) struct Options {
    alpha: Option<f32>,
    scales: Option<[Spread; 2]>,
    bias: Option<Spread>,
    /// Beta, and C unless that is D.
    c: Option<(f32, Option<Spread>)>,
    activation: Option<Activation>,
    output_scale: Option<f32>,
    amax: bool,
}

/// A scale that has a value for each row or column as `varies` says, or sometimes a single value.
fn scale(varies: [bool; 2]) -> impl Strategy<Value = Spread> {
    Spread::any(&[DType::F32], prop_oneof![4 => Just(varies), 1 => Just([false; 2])])
}

impl Options {
    prop_compose! {
        pub fn any()(
            alpha in of(select(&[0.5f32, -1.3])),
            scales in of((scale([true, false]), scale([false, true])).prop_map(<[Spread; 2]>::from)),
            bias in of(Spread::of_any_shape()),
            c in of((select(&[1.0f32, -0.75]), weighted(0.6, Spread::any(WIDE_TYPES, Just([true; 2]))))),
            activation in of(select(ACTIVATIONS)),
            output_scale in of(select(&[0.25f32, -7.0])),
            amax in any::<bool>(),
        ) -> Self {
            Self { alpha, scales, bias, c, activation, output_scale, amax }
        }
    }

    pub fn all(seed: u64) -> Self {
        let placement = Placement { stacking: Stacking::Apart { gap: 0 }, ..Placement::DENSE };
        let spread = |dtype, varies| Spread { dtype, varies, placement };
        Self {
            alpha: Some(0.125),
            scales: Some([[true, false], [false, true]].map(|varies| spread(DType::F32, varies))),
            bias: Some(spread(DType::BF16, [false, true])),
            c: Some((-0.75, seed.is_multiple_of(2).then_some(spread(DType::F16, [true; 2])))),
            activation: Some(ACTIVATIONS[(seed % 3) as usize]),
            output_scale: Some(3.0),
            amax: true,
        }
    }

    /// Gives the options the shapes that the grouped pass `call` takes.
    pub fn for_call(self, call: GroupedCall, shares_rows: bool) -> Self {
        let is_wgrad = call == GroupedCall::WGRAD;
        Self {
            scales: self.scales.map(|[a, b]| [if shares_rows { a.with_shared_rows() } else { a }, b]),
            bias: self.bias.filter(|_| !is_wgrad).map(|bias| Spread { varies: [false, true], ..bias }),
            c: self.c.map(|(beta, c)| (beta, c.map(|c| if shares_rows { c.with_shared_rows() } else { c }))),
            ..self
        }
    }

    /// Whether C is D itself, so that D starts with values. An fp8 D is never used as C.
    pub fn updates(&self, output: DType) -> bool {
        matches!(self.c, Some((_, None))) && !output.is_fp8()
    }

    pub fn make(&self, maker: &Maker, case: &Case, values: &mut Values) -> Result<Fused, Failure> {
        let mut guarded = Vec::new();
        let mut keep = |made: Guarded| {
            guarded.push(made);
            guarded[guarded.len() - 1].matrix.clone()
        };
        let mut spread = |name, spread: Option<Spread>| {
            spread.map(|spread| spread.make(maker, name, case, values).map(&mut keep)).transpose()
        };
        let (bias, c) = (spread("the bias", self.bias)?, spread("C", self.c.and_then(|(_, c)| c))?);
        let scales =
            spread("A's scale", self.scales.map(|it| it[0]))?.zip(spread("B's scale", self.scales.map(|it| it[1]))?);
        let scales = scales.map(|(a, b)| a.typed().and_then(|a| Ok([a, b.typed()?]))).transpose()?;
        let mut single = |role, value: Option<f32>| -> Result<_, Failure> {
            let Some(value) = value else { return Ok(None) };
            Ok(Some(keep(maker.make(role, (DType::F32, [1, 1], Placement::DENSE), [value.to_word()])?).typed()?))
        };
        let output_scale = single(("the output scale", Role::Read), self.output_scale)?;
        let amax = single(("the amax", Role::Updated), self.amax.then_some(0.0))?;
        Ok(Fused { options: self.clone(), scales, bias, c, output_scale, amax, guarded })
    }
}

/// Options with their tensors.
pub(in crate::testing) struct Fused {
    options: Options,
    scales: Option<[Tensor<f32>; 2]>,
    bias: Option<Tensor>,
    c: Option<Tensor>,
    output_scale: Option<Tensor<f32>>,
    amax: Option<Tensor<f32>>,
    pub guarded: Vec<Guarded>,
}

impl Fused {
    pub fn apply<'a>(&'a self, gemm: Gemm<'a>, d: &'a Tensor) -> Gemm<'a> {
        let c = self.c.as_ref().or(self.options.updates(d.dtype()).then_some(d));
        let gemm = self.options.alpha.map_or(gemm, |alpha| gemm.alpha(alpha));
        let gemm = self.scales.as_ref().map_or(gemm, |[a, b]| gemm.scales(a, b));
        let gemm = self.bias.as_ref().map_or(gemm, |bias| gemm.bias(bias));
        let gemm = self.options.c.zip(c).map_or(gemm, |((beta, _), c)| gemm.plus(beta, c));
        let gemm = self.options.activation.map_or(gemm, |activation| gemm.activation(activation));
        let gemm = self.output_scale.as_ref().map_or(gemm, |scale| gemm.output_scale(scale));
        self.amax.as_ref().map_or(gemm, |amax| gemm.amax(amax))
    }

    /// Reorders the axes of the scales and the bias into those that `call` takes.
    pub fn pose(&mut self, call: GroupedCall) -> crate::Result<()> {
        self.scales = self.scales.as_ref().map(|[a, b]| call.pose([a, b]));
        if let Some(bias) = &mut self.bias {
            let ([groups, _, cols], [between, _, along], skipped) =
                (bias.extents(), bias.axis_strides(), 3 - bias.shape().len());
            *bias = bias.as_strided(&[groups, cols][skipped..], &[between, along][skipped..], 0)?;
        }
        Ok(())
    }

    pub fn apply_to_groups<'a>(&'a self, mut gemm: GroupedGemm<'a>, d: &'a Tensor, adds: bool) -> GroupedGemm<'a> {
        gemm.given = self.apply(gemm.given, d);
        let gemm = self.scales.as_ref().map_or(gemm, |[a, b]| gemm.scales(a, b));
        if adds { gemm.plus(0.0, d).add_to_output(true) } else { gemm }
    }

    /// Whether both scales are scalars. They round the accumulator, but the check does not count them as options.
    pub fn has_single_scales(&self) -> bool {
        self.scales.as_ref().is_some_and(|scales| scales.iter().all(|scale| scale.len() == 1))
    }
}
