//! Block scales for a case.

use super::case::Case;
use crate::device::Tensor;
use crate::error::Result;
use crate::launch::SCALE_SIDE;
use crate::{GemmVariant, ScaleBlock};

/// The block scales of A and B, if the variant takes any, in exactly sized buffers. The seed picks kinds and layouts.
pub(super) fn make(variant: &GemmVariant, case: &Case, operands: [&Tensor; 2]) -> Result<Option<[Tensor<f32>; 2]>> {
    let Some(taken) = variant.tile.scales else { return Ok(None) };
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
    Ok(Some([make(0)?, make(1)?]))
}
