//! Random operands on which a variant is timed, by the benchmarks and by verification.

use tilewright_dsl::parameter::Kind;

use super::blocks::Drawn;
use super::case::groups::GroupedCall;
use super::operands::{Signature, tensor_of};
use super::values::Values;
use crate::device::{Device, Tensor};
use crate::error::{Error, Result};
use crate::launch::{SCALE_SIDE, TiledScales, Value, schema_of};
use crate::ops::gemm::{Family, Gemm};
use crate::ops::operator::Given;
use crate::ops::weights::QuantizedWeights;
use crate::{DType, GemmVariant, GroupAxis, Order, ScaleBlock};

pub(super) const GROUPS: usize = 8;

/// Draws the parameter `name` of `kernel`, which is passed by value.
pub(super) fn draw_data(kernel: &'static str, name: &str, kind: Kind) -> Result<Given> {
    schema_of(kind).map(|schema| Given::Data(Values(1).halves(schema))).ok_or_else(|| Error::BadArgument {
        kernel,
        argument: name.to_owned(),
        reason: format!("is a {kind:?}, for which a benchmark cannot draw values"),
    })
}

/// The tensors of one launch. A is \[M, K\] and B is \[K, N\], as in a dense GEMM, and their scales match.
pub(super) struct Operands {
    /// Whether the GEMM takes the portable path, for comparison, and not the variant.
    is_portable: bool,
    family: Family,
    variant: &'static GemmVariant,
    a: Tensor,
    b: Tensor,
    d: Tensor,
    weights: Option<QuantizedWeights>,
    scales: Option<Drawn>,
    sizes: Tensor<i32>,
    /// For a variant that gathers, a shuffle of the rows that the groups share.
    rows: Tensor<i32>,
    arguments: Vec<Given>,
}

impl Operands {
    pub fn new(device: &Device, family: Family, variant: &'static GemmVariant, shape: [usize; 3]) -> Result<Self> {
        Self::on_path(device, family, variant, shape, false)
    }

    /// Those of the GEMM that the portable path runs in place of a stock `variant`. For a microscaled one it is in bf16.
    pub fn portable(device: &Device, variant: &'static GemmVariant, shape: [usize; 3]) -> Result<Self> {
        let family = if variant.groups.is_some() { Family::stock_grouped() } else { Family::stock() };
        Self::on_path(device, family, variant, shape, true)
    }

    fn on_path(
        device: &Device,
        family: Family,
        variant: &'static GemmVariant,
        [m, n, k]: [usize; 3],
        is_portable: bool,
    ) -> Result<Self> {
        let inputs =
            if is_portable && variant.tile.is_microscaled() { (DType::BF16, DType::BF16) } else { variant.inputs };
        let stored_k = if inputs.0 == DType::U8 { k.div_ceil(2) } else { k };
        let planes = |axis| if variant.groups == Some(axis) { &[GROUPS][..] } else { &[] };
        let (of_b, of_d) = (planes(GroupAxis::M), [planes(GroupAxis::K), &[m, n]].concat());
        let matrix = |dtype, planes: &[usize], [rows, cols]: [usize; 2], order, seed| match order {
            Order::RowMajor => device.random(dtype, [planes, &[rows, cols]].concat(), seed),
            Order::ColMajor => device.random(dtype, [planes, &[cols, rows]].concat(), seed).map(|it| it.t()),
        };
        let a = matrix(inputs.0, &[], [m, stored_k], variant.layouts.0, 1)?;
        let b = matrix(inputs.1, of_b, [stored_k, n], variant.layouts.1, 2)?;
        let scales = variant.tile.scales.filter(|_| !is_portable).map(|block| -> Result<_> {
            if variant.tile.is_microscaled() {
                let ones = |planes: &[usize], lines| {
                    let (dtype, one) = if block == ScaleBlock::Nv { (DType::E4M3, 0x38) } else { (DType::U8, 127) };
                    let scales =
                        device.empty(dtype, [planes, &[lines, k.div_ceil(block.depth() as usize)]].concat())?;
                    device.stream().fill(&scales, one).and_then(|()| TiledScales::new(&scales))
                };
                return Ok(Drawn::Tiled([ones(&[], m)?, ones(of_b, n)?]));
            }
            let (deep, wide) =
                (k.div_ceil(SCALE_SIDE), if block == ScaleBlock::Square { n.div_ceil(SCALE_SIDE) } else { n });
            let of_a = matrix(DType::F32, &[], [m, deep], Order::ColMajor, 3)?;
            Ok(Drawn::Plain([of_a.typed()?, matrix(DType::F32, of_b, [deep, wide], Order::RowMajor, 4)?.typed()?]))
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
        let unit = if variant.groups == Some(GroupAxis::K) && variant.tile.is_microscaled() { SCALE_SIDE } else { 1 };
        Ok(Self {
            is_portable,
            weights: variant.tile.weights.map(|format| QuantizedWeights::quantize(&b.t(), format)).transpose()?,
            scales: scales.transpose()?,
            sizes: device.upload(
                &std::array::from_fn::<_, GROUPS, _>(|at| ((shared / unit + at) / GROUPS * unit) as i32),
                [GROUPS],
            )?,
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

    #[cfg(feature = "criterion")]
    pub fn input_bytes(&self) -> u64 {
        self.a.span_bytes() + self.weights.as_ref().map_or(self.b.span_bytes(), |it| it.bytes() as u64)
    }

    fn forced<'a>(&self, gemm: Gemm<'a>) -> Gemm<'a> {
        let gemm = gemm.accumulation(self.variant.accumulation);
        if self.is_portable { gemm.portable(true) } else { gemm.variant(self.variant.name) }
    }

    pub fn queue(&self) -> Result<()> {
        let Self { family, variant, a, b, d, weights, scales, sizes, .. } = self;
        let arguments = std::array::from_fn(|at| self.arguments.get(at).map_or(Value::Absent, Given::value));
        let Some(axis) = variant.groups else {
            let gemm = weights.as_ref().map_or(Gemm::new(a, b), |weights| Gemm::quantized(a, weights));
            let gemm = self.forced(gemm.erased_family(*family, arguments));
            return scales.as_ref().map_or(gemm, |scales| scales.apply(gemm)).run_into(d);
        };
        let call = if axis == GroupAxis::M { GroupedCall::FORWARD } else { GroupedCall::WGRAD };
        let (operands, scales) = (call.pose([a, b]), scales.as_ref().map(|scales| scales.posed(call)));
        let mut gemm = call.product(&operands, weights.as_ref(), sizes).erased_family(*family, arguments);
        gemm.given = self.forced(gemm.given);
        let gemm = variant.tile.gather.map_or(gemm, |side| call.gather(gemm, side, &self.rows));
        scales.as_ref().map_or(gemm, |scales| scales.apply_to_groups(gemm)).run_into(d)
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
                let operands = Operands::new(&device, family, variant, [24, 32, 256])?;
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
