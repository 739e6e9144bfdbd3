//! wgmma reads an 8-bit B only with K contiguous, so the producer's spare warps transpose dy where it has landed.
//!
//! Each 16 pixels become a sequence of unswizzled 8x16-byte core matrices, one for each 8 channels.

use super::gather::{self, swizzled_by};
use super::patches::{Innermost, Patches};
use crate::element::Operand;
use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, hint, memory};
use crate::pipeline::stages::spare_warps;
use crate::tensor::tiling::Tiling;

/// One `ldmatrix` takes 32 channels of 16 pixels.
const LOAD_BYTES: u32 = 32 * 16;
/// The `ldmatrix` results that a spare warp has registers for.
const MAX_LOADS: u32 = 4;

impl<X: Operand, Y: Operand, L: Innermost> Patches<X, Y, L> {
    /// Transposes the share of spare warp number `warp`, in a stage whose copies have landed.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn transpose_dy<T: Tiling>(&self, stage: SharedAddr, warp: u32) {
        let (cols, across) = (T::SPEC.cols, T::SPEC.cols / 32);
        let loads = (2 * across).min(MAX_LOADS);
        let (mut done, end) = (warp * loads * LOAD_BYTES, self.geometry.reading().steps * 32 * cols);
        while done < end {
            hint::keep_loop_rolled();
            let (first, mut words) = (stage + done, [[0; 4]; MAX_LOADS as usize]);
            let line = swizzled_by(first + lane() % 16 * cols + lane() / 16 * 16, cols - 16);
            // SAFETY: these bytes are this warp's alone, and it has read them all before it writes any.
            unsafe {
                for index in 0..loads {
                    let line = SharedAddr(line.0 ^ (index % across * 32));
                    words[index as usize] = gather::load::<Self>(line + index / across * 16 * cols);
                }
                warp::sync();
                for index in 0..loads {
                    let blocks = gather::arrange::<Self>(words[index as usize]);
                    memory::store_matrices(first + 16 * lane() + index * LOAD_BYTES, blocks);
                }
            }
            done += spare_warps::<T>() * loads * LOAD_BYTES;
        }
    }
}
