//! The operation that forces one stock variant of a GEMM or of a weight gradient.

use anyhow::Result;
use tilewright::{
    ConvWgrad, Convolution, DType, Device, Gemm, GemmVariant, GroupAxis, GroupedGemm, Order, QuantizedWeights,
    ScaleBlock, Tensor, TiledScales, WgradVariant, bf16,
};

use super::operations::Operation;

/// Enough for several laps of most rings of stages.
const K: usize = 1024;
const GROUPS: usize = 2;
/// The values that share a block scale, along each axis.
const SCALE_SIDE: usize = 128;
/// The images and the channels of a convolution. 32 images fill a stage of fp8 in CHWN.
const CONVOLUTION_SHAPE: [usize; 2] = [32, 64];
const IMAGE_SIDE: usize = 6;

pub fn gemm_variants() -> impl Iterator<Item = &'static GemmVariant> {
    let lists = [
        tilewright::gemm_variants(),
        tilewright::grouped_variants(),
        tilewright::block_scaled_variants(),
        tilewright::quantized_variants(),
        tilewright::native_variants(),
    ];
    lists.into_iter().flatten()
}

/// The operation that launches the variant of this name, if there is such a variant.
pub fn operation(name: &str) -> Option<Operation> {
    if let Some(variant) = gemm_variants().find(|variant| variant.name == name) {
        let tile = variant.tile;
        // Whole tiles for each cluster, and for each group of rows.
        let shape = [GROUPS * (tile.rows * tile.cluster[0]) as usize, (tile.cols * tile.cluster[1]) as usize];
        return Some(Operation::new("a GEMM", shape, move |on, shape| gemm(&on.device, variant, shape)));
    }
    let variant = tilewright::wgrad_variants().iter().find(|variant| variant.name == name)?;
    Some(Operation::new("a weight gradient", CONVOLUTION_SHAPE, move |on, shape| wgrad(&on.device, variant, shape)))
}

fn gemm(device: &Device, variant: &GemmVariant, [m, n]: [usize; 2]) -> Result<()> {
    let b_batch = if variant.groups == Some(GroupAxis::M) { &[GROUPS][..] } else { &[] };
    let stored_k = if variant.inputs.0 == DType::U8 { K / 2 } else { K };
    let a = matrix(device, variant.inputs.0, &[], [m, stored_k], variant.layouts.0)?;
    let b = matrix(device, variant.inputs.1, b_batch, [stored_k, n], variant.layouts.1)?;
    let tiled = variant.tile.scales.filter(|_| variant.tile.is_microscaled()).map(|block| -> Result<_> {
        let dtype = if block == ScaleBlock::Nv { DType::E4M3 } else { DType::U8 };
        let scales = |batch, lines| matrix(device, dtype, batch, [lines, K / block.depth() as usize], Order::RowMajor);
        Ok([TiledScales::new(&scales(&[], m)?)?, TiledScales::new(&scales(b_batch, n)?)?])
    });
    let tiled = tiled.transpose()?;
    let weights = variant.tile.weights.map(|format| QuantizedWeights::quantize(&b.t(), format)).transpose()?;
    let scales = variant.tile.scales.filter(|_| tiled.is_none()).map(|block| -> Result<[Tensor<f32>; 2]> {
        let cols = if block == ScaleBlock::Square { n.div_ceil(SCALE_SIDE) } else { n };
        let of_a = matrix(device, DType::F32, &[], [m, K / SCALE_SIDE], Order::ColMajor)?;
        let of_b = matrix(device, DType::F32, b_batch, [K / SCALE_SIDE, cols], Order::RowMajor)?;
        Ok([of_a.typed()?, of_b.typed()?])
    });
    let scales = scales.transpose()?;

    let Some(axis) = variant.groups else {
        let gemm = weights.as_ref().map_or(Gemm::new(&a, &b), |weights| Gemm::quantized(&a, weights));
        let gemm = scales.as_ref().map_or(gemm, |[of_a, of_b]| gemm.block_scales(of_a, of_b));
        let gemm = tiled.as_ref().map_or(gemm, |[of_a, of_b]| gemm.tiled_scales(of_a, of_b));
        gemm.variant(variant.name).accumulation(variant.accumulation).split(1).run::<bf16>()?;
        return Ok(());
    };
    let shared = if axis == GroupAxis::M { m } else { K };
    let sizes = device.upload(&std::array::from_fn::<_, GROUPS, _>(|at| ((shared + at) / GROUPS) as i32), [GROUPS])?;
    let [first, second] = as_grouped([a, b], axis);
    let scales = scales.map(|scales| as_grouped(scales, axis));
    let gemm = match &weights {
        Some(weights) => GroupedGemm::forward_quantized(&first, weights, &sizes),
        None if axis == GroupAxis::M => GroupedGemm::forward(&first, &second, &sizes),
        None => GroupedGemm::wgrad(&first, &second, &sizes),
    };
    let gemm = scales.as_ref().map_or(gemm, |[first, second]| gemm.block_scales(first, second));
    let gemm = tiled.as_ref().map_or(gemm, |[first, second]| gemm.tiled_scales(first, second));
    let gemm = if tiled.is_some() && axis == GroupAxis::K { gemm.padded() } else { gemm };
    gemm.variant(variant.name).accumulation(variant.accumulation).split(1).run::<bf16>()?;
    Ok(())
}

fn matrix(device: &Device, dtype: DType, batch: &[usize], [rows, cols]: [usize; 2], order: Order) -> Result<Tensor> {
    Ok(match order {
        Order::RowMajor => device.random(dtype, [batch, &[rows, cols]].concat(), 1)?,
        Order::ColMajor => device.random(dtype, [batch, &[cols, rows]].concat(), 1)?.t(),
    })
}

/// Transposes A\[M, K\] or B\[K, N\] into the axis order of a grouped forward pass or wgrad.
fn as_grouped<T>([a, b]: [Tensor<T>; 2], axis: GroupAxis) -> [Tensor<T>; 2] {
    if axis == GroupAxis::M { [a, b.t()] } else { [a.t(), b] }
}

fn wgrad(device: &Device, variant: &WgradVariant, [images, channels]: [usize; 2]) -> Result<()> {
    let shape = variant.layout.arrange([images, IMAGE_SIDE, IMAGE_SIDE, channels]);
    let x = device.random(variant.inputs.0, shape, 1)?;
    let dy = device.random(variant.inputs.1, shape, 2)?;
    let convolution = Convolution::new([3, 3]).padding([1, 1]).layout(variant.layout);
    ConvWgrad::new(&x, &dy, convolution).variant(variant.name).accumulation(variant.accumulation).run::<f32>()?;
    Ok(())
}
