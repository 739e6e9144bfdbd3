//! Block scales for a case.

use super::case::Case;
use super::case::groups::GroupedCall;
use super::values::{Pattern, Values};
use crate::device::Tensor;
use crate::error::Result;
use crate::launch::{SCALE_SIDE, TiledScales};
use crate::ops::gemm::{Gemm, GroupedGemm};
use crate::{DType, GemmVariant, ScaleBlock, e4m3};

/// The block scales of A and B.
#[derive(Clone)]
pub(super) enum Drawn {
    Plain([Tensor<f32>; 2]),
    Tiled([TiledScales; 2]),
}

impl Drawn {
    pub fn apply<'a>(&'a self, gemm: Gemm<'a>) -> Gemm<'a> {
        match self {
            Self::Plain([a, b]) => gemm.block_scales(a, b),
            Self::Tiled([a, b]) => gemm.tiled_scales(a, b),
        }
    }

    /// The scales in the axis order that a grouped pass takes.
    pub fn posed(&self, call: GroupedCall) -> Self {
        if let Self::Plain(both) = self { Self::Plain(call.pose(both.each_ref())) } else { self.clone() }
    }

    /// As [`apply`](Self::apply), for scales that are [`posed`](Self::posed).
    pub fn apply_to_groups<'a>(&'a self, gemm: GroupedGemm<'a>) -> GroupedGemm<'a> {
        match self {
            Self::Plain([a, b]) => gemm.block_scales(a, b),
            Self::Tiled([a, b]) => gemm.tiled_scales(a, b).padded(),
        }
    }
}

/// The block scales of A and B, if the variant takes any.
pub(super) fn make(variant: &GemmVariant, case: &Case, operands: [&Tensor; 2]) -> Result<Option<Drawn>> {
    Ok(match variant.tile.scales {
        None => None,
        Some(block @ (ScaleBlock::Mx | ScaleBlock::Nv)) => {
            Some(Drawn::Tiled([tiled(block, case, operands, 0)?, tiled(block, case, operands, 1)?]))
        }
        Some(block) => Some(Drawn::Plain(plain(block, case, operands)?)),
    })
}

/// The scales of operand `at`, which are NaN where no group uses them. Some start inside a tile, as a view of rows does.
fn tiled(block: ScaleBlock, case: &Case, operands: [&Tensor; 2], at: usize) -> Result<TiledScales> {
    const NAN: u8 = 0xFF;
    let (mut values, operand) = (Values(case.seed.rotate_left(8 + 8 * at as u32)), operands[at]);
    let (lead, planes) = ([0, 0, 0, 37][values.below(4)], operand.extents()[0]);
    let (rows, blocks) = (lead + case.shape[at], case.shape[2].div_ceil(block.depth() as usize));
    let scale = |index: usize| {
        let (plane, row, k) = (index / blocks / rows, index / blocks % rows, index % blocks * block.depth() as usize);
        let is_used = row >= lead
            && case.groups.as_ref().is_none_or(|groups| match groups.call {
                GroupedCall::WGRAD => k < groups.end(),
                GroupedCall::MASKED if planes > 1 => at == 1 || row - lead < groups.sizes[plane],
                _ => at == 1 || row - lead < groups.end(),
            });
        // Powers of two keep exact sums exact.
        let steps = values.below(3) as u8;
        match block {
            _ if !is_used || (case.pattern == Pattern::NonFinite && values.below(planes * rows * blocks) == 0) => NAN,
            ScaleBlock::Mx => 126 + steps,
            _ if case.is_exact() => e4m3::from_f32([0.5, 1.0, 2.0][usize::from(steps)]).to_bits(),
            _ => e4m3::from_f32(0.5 + values.uniform() as f32).to_bits(),
        }
    };
    let bytes: Vec<u8> = (0..planes * rows * blocks).map(scale).collect();
    let dtype = if block == ScaleBlock::Nv { DType::E4M3 } else { DType::U8 };
    let scales = operand.device().upload_bytes(dtype, &bytes, &[planes, rows, blocks][3 - operand.shape().len()..])?;
    TiledScales::new(&scales)?.rows(lead..rows)
}

/// Scales in exactly sized buffers. The seed picks their kinds and layouts.
fn plain(taken: ScaleBlock, case: &Case, operands: [&Tensor; 2]) -> Result<[Tensor<f32>; 2]> {
    let draw = |index: u64| {
        (case.seed ^ index).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
            >> 40
    };
    let make = |at: usize| {
        let (mut shape, coin) =
            (operands[at].shape().to_vec(), |which: u64| draw(1 << (32 + 2 * which + at as u64)) % 2 == 1);
        let (rank, is_square) = (shape.len(), coin(0) || (taken == ScaleBlock::Square && at != usize::from(case.swap)));
        for axis in [rank - 1 - at].into_iter().chain(is_square.then_some(rank - 2 + at)) {
            shape[axis] = shape[axis].div_ceil(SCALE_SIDE);
        }
        // Powers of two keep exact sums exact.
        let scale = |bits: u64| {
            if case.is_exact() { [0.5, 1.0, 2.0][bits as usize % 3] } else { 0.5 + (bits % 1499) as f32 / 1499.0 }
        };
        let values: Vec<f32> =
            (0..shape.iter().product::<usize>()).map(|index| scale(draw((2 * index + at) as u64))).collect();
        if coin(1) {
            shape.swap(rank - 2, rank - 1);
        }
        let scales = operands[at].device().upload(&values, shape)?;
        Ok::<_, crate::Error>(if coin(1) { scales.t() } else { scales })
    };
    Ok([make(0)?, make(1)?])
}
