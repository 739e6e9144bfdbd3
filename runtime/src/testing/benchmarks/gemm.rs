//! The benchmarks of a `gemm!` or a `grouped_gemm!`.

use criterion::Throughput;
use tilewright_dsl::GemmFamily;
use tilewright_dsl::parameter::Kind;

use super::subject::{Benchmark, Contender, Prepared, Subject, draw_data};
use crate::device::{Device, Tensor};
use crate::error::Result;
use crate::launch::{SCALE_SIDE, Value, schema_of};
use crate::ops::gemm::{Family, Gemm};
use crate::ops::operator::Given;
use crate::ops::weights::QuantizedWeights;
use crate::testing::case::groups::GroupedCall;
use crate::testing::operands::{Signature, tensor_of};
use crate::testing::values::Values;
use crate::{DType, GemmVariant, GroupAxis, Order, ScaleBlock};

const SIMULATED_SHAPE: [usize; 3] = [24, 32, 256];
const GROUPS: usize = 8;

/// The marker of a GEMM family's [`Benchmark`].
pub enum OfGemm {}

impl<F: GemmFamily> Benchmark<OfGemm> for F {
    fn subject() -> Subject {
        Subject {
            name: F::NAME,
            shape_form: "[M, N, K]",
            shape_lens: 3..=3,
            usual_shapes: &[&[4096, 4096, 4096], &[1024, 1024, 1024], &[16, 4096, 4096]],
            simulated_shape: &SIMULATED_SHAPE,
            throughput: |shape| Throughput::Elements(2 * shape.iter().product::<usize>() as u64),
            contenders: F::variants().iter().map(|variant| contender(Family::of::<F>(), variant)).collect(),
        }
    }
}

fn contender(family: Family, variant: &'static GemmVariant) -> Contender {
    let prepare = move |device: &Device, shape: &[usize]| {
        let operands = Operands::new(device, family, variant, [shape[0], shape[1], shape[2]])?;
        let b_bytes = operands.weights.as_ref().map_or(operands.b.span_bytes(), |it| it.bytes() as u64);
        Ok(Prepared { input_bytes: operands.a.span_bytes() + b_bytes, queue: Box::new(move || operands.queue()) })
    };
    Contender { name: variant.name, arch: variant.tile.arch, prepare: Box::new(prepare) }
}

/// The tensors of one launch. A is \[M, K\] and B is \[K, N\], as in a dense GEMM, and their scales match.
struct Operands {
    family: Family,
    variant: &'static GemmVariant,
    a: Tensor,
    b: Tensor,
    d: Tensor,
    weights: Option<QuantizedWeights>,
    scales: Option<[Tensor<f32>; 2]>,
    sizes: Tensor<i32>,
    /// For a variant that gathers, a shuffle of the rows that the groups share.
    rows: Tensor<i32>,
    arguments: Vec<Given>,
}

impl Operands {
    fn new(device: &Device, family: Family, variant: &'static GemmVariant, [m, n, k]: [usize; 3]) -> Result<Self> {
        let planes = |axis| if variant.groups == Some(axis) { &[GROUPS][..] } else { &[] };
        let (of_b, of_d) = (planes(GroupAxis::M), [planes(GroupAxis::K), &[m, n]].concat());
        let matrix = |dtype, planes: &[usize], [rows, cols]: [usize; 2], order, seed| match order {
            Order::RowMajor => device.random(dtype, [planes, &[rows, cols]].concat(), seed),
            Order::ColMajor => device.random(dtype, [planes, &[cols, rows]].concat(), seed).map(|it| it.t()),
        };
        let a = matrix(variant.inputs.0, &[], [m, k], variant.layouts.0, 1)?;
        let b = matrix(variant.inputs.1, of_b, [k, n], variant.layouts.1, 2)?;
        let scales = variant.tile.scales.map(|block| -> Result<_> {
            let (deep, wide) =
                (k.div_ceil(SCALE_SIDE), if block == ScaleBlock::Square { n.div_ceil(SCALE_SIDE) } else { n });
            let of_a = matrix(DType::F32, &[], [m, deep], Order::ColMajor, 3)?;
            Ok([of_a.typed()?, matrix(DType::F32, of_b, [deep, wide], Order::RowMajor, 4)?.typed()?])
        });
        // Zeros are valid indices.
        let beside = |kind| {
            let (dtype, shape) = tensor_of(&Signature::of_strips(family.strips?), kind, &of_d, k)?;
            Some(match dtype.is_float() && dtype != DType::F64 {
                true => device.random(dtype, shape, 5),
                false => device.empty(dtype, shape).and_then(|it| device.stream().fill(&it, 0).map(|()| it)),
            })
        };
        let argument = |&kind: &Kind| match kind.given() {
            _ if family.strips.is_some() && schema_of(kind).is_none() => {
                beside(kind).expect("a strip epilogue takes only tensors and data").map(Given::Tensor)
            }
            Kind::Scale | Kind::AbsMax => device.random(DType::F32, [1], 5).map(Given::Tensor),
            Kind::PerRow(dtype) => device.random(dtype, [m], 5).map(Given::Tensor),
            Kind::PerColumn(dtype) => device.random(dtype, [n], 5).map(Given::Tensor),
            Kind::Output | Kind::Spread => device.random(DType::BF16, &of_d, 5).map(Given::Tensor),
            _ => draw_data(family.name, "an epilogue's argument", kind),
        };
        let shared = if variant.groups == Some(GroupAxis::K) { k } else { m };
        Ok(Self {
            weights: variant.tile.weights.map(|format| QuantizedWeights::quantize(&b.t(), format)).transpose()?,
            scales: scales.transpose()?,
            sizes: device
                .upload(&std::array::from_fn::<_, GROUPS, _>(|at| ((shared + at) / GROUPS) as i32), [GROUPS])?,
            rows: device
                .upload(&Values(0).permutation(shared).iter().map(|&row| row as i32).collect::<Vec<_>>(), [shared])?,
            arguments: family.kinds.iter().map(argument).collect::<Result<_>>()?,
            d: family
                .strips
                .and_then(|strips| beside(strips.kinds[0]))
                .unwrap_or_else(|| device.empty(DType::BF16, &of_d))?,
            family,
            variant,
            a,
            b,
        })
    }

    fn queue(&self) -> Result<()> {
        let Self { family, variant, a, b, d, weights, scales, sizes, .. } = self;
        let arguments = std::array::from_fn(|at| self.arguments.get(at).map_or(Value::Absent, Given::value));
        let Some(axis) = variant.groups else {
            let gemm = weights.as_ref().map_or(Gemm::new(a, b), |weights| Gemm::quantized(a, weights));
            let gemm = gemm.erased_family(*family, arguments).variant(variant.name).accumulation(variant.accumulation);
            return scales.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b)).run_into(d);
        };
        let call = if axis == GroupAxis::M { GroupedCall::FORWARD } else { GroupedCall::WGRAD };
        let (operands, scales) = (call.pose([a, b]), scales.as_ref().map(|both| call.pose(both.each_ref())));
        let gemm = call.product(&operands, weights.as_ref(), sizes).erased_family(*family, arguments);
        let gemm = gemm.variant(variant.name).accumulation(variant.accumulation);
        let gemm = variant.tile.gather.map_or(gemm, |side| call.gather(gemm, side, &self.rows));
        scales.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b)).run_into(d)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_kind_of_family_has_operands_that_it_multiplies() -> Result<()> {
        let (device, plain) = (Device::best()?, [Family::stock(), Family::stock_grouped()]);
        let others = [plain.map(Family::with_block_scales), [false, true].map(Family::stock_quantized)];
        let mut kinds = HashSet::new();
        for family in plain.into_iter().chain(others.into_iter().flatten()) {
            let runs =
                family.variants.iter().filter(|it| it.compiled.is_some_and(|it| device.description().runs(it.arch)));
            for variant in runs.filter(|it| kinds.insert((it.groups, it.tile.scales, it.tile.weights))) {
                let operands = Operands::new(&device, family, variant, SIMULATED_SHAPE)?;
                device.stream().fill(&operands.d, 0xFF)?;
                operands.queue()?;
                let d: Vec<f32> = operands.d.typed::<crate::bf16>()?.to_vec()?.iter().map(|it| it.to_f32()).collect();
                assert!(d.iter().all(|it| it.is_finite()) && d.iter().any(|&it| it != 0.0), "{}", variant.name);
            }
        }
        assert!(kinds.len() >= 9, "{kinds:?}");
        Ok(())
    }
}
