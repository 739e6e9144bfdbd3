//! Multiplies a stage with wgmma, which reads both operands from shared memory.

use crate::instruction::{SharedAddr, wgmma};
use crate::load::tma::boxes;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// Starts the wgmmas that multiply one stage's 64 rows from `row` by its `W::COLS` columns from `col`.
///
/// # Safety
///
/// The stage is full, the whole warpgroup calls it after a wgmma fence, and `sums` stay untouched until the wait.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn start_wgmmas<T: Tiling, I: wgmma::Inputs, W: wgmma::Wgmma>(
    sums: &mut [f32],
    stage: SharedAddr,
    [row, col]: [u32; 2],
    accumulate: bool,
) {
    let (a_box, b_box) = const {
        let (a_box, b_box) = boxes::<T, I>();
        assert!(
            b_box.k_major || W::COLS.is_multiple_of(b_box.width()),
            "this tile is promoted in pieces that would split the TMA boxes of a `RowMajor` B: use another width, or `ColMajor`"
        );
        (a_box, b_box)
    };
    let a = a_box.descriptor(stage).offset(row * K_BLOCK_BYTES);
    let b = b_box.descriptor(stage).offset((T::SPEC.rows + col) * K_BLOCK_BYTES);
    for step in 0..K_BLOCK_BYTES / wgmma::DEPTH_BYTES {
        let (a, b) = (a.offset(step * a_box.step_bytes()), b.offset(step * b_box.step_bytes()));
        // SAFETY: the caller guarantees a full stage, a fenced warpgroup and an untouched accumulator.
        unsafe { W::multiply::<I>(sums, a, b, accumulate || step > 0) };
    }
}
