//! How a warp multiplies a stage of `f32` without rounding its inputs: by fused multiply-adds, in the order of K.

use crate::instruction::warp::lane;
use crate::instruction::{SharedAddr, copy, float, hint, memory};
use crate::load::cp_async::swizzled;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// Adds a stage's product to the accumulator of the warp whose first element in the tile is at `corner`.
///
/// # Safety
///
/// The stage is full, and K is the contiguous axis of both its tiles.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn multiply<T: Tiling>(sums: &mut [f32], stage: SharedAddr, corner: Position) {
    let (row, col) = (corner.row + lane() / 4, T::SPEC.rows + corner.col + lane() % 4 * 2);
    let (bands, across) = (T::LAYOUT.bands(), T::LAYOUT.warp_cols() / 8);
    // Unrolled, the loop would outgrow the instruction cache.
    for chunk in 0..hint::opaque(K_BLOCK_BYTES / copy::BYTES) {
        hint::keep_loop_rolled();
        // SAFETY: the line is in the stage. Lines that are a multiple of 8 apart have the same swizzle.
        let load = |line, skipped| unsafe {
            memory::load_shared_vector(stage + swizzled(line, chunk) + skipped * K_BLOCK_BYTES)
        };
        let mut a = [[[0.0; 4]; 2]; 16];
        for band in 0..bands {
            a[band as usize] = [load(row, band * T::LAYOUT.band_rows()), load(row, band * T::LAYOUT.band_rows() + 8)];
        }
        for eighth in 0..across {
            let b = [load(col, 8 * eighth), load(col + 1, 8 * eighth)];
            for k in 0..4 {
                for band in 0..bands {
                    let sums = &mut sums.as_chunks_mut::<4>().0[(band * across + eighth) as usize];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = float::fma(a[band as usize][index / 2][k], b[index % 2][k], *sum);
                    }
                }
            }
        }
    }
}
