//! wgmma reads an 8-bit B only with K contiguous, so the producer's spare warps transpose dy where it has landed.
//!
//! Each 16 pixels become a run of 8x16-byte blocks, one for each 8 channels, with no swizzle.

use super::gather::{self, swizzled};
use super::loader::{Innermost, Patches};
use crate::Operand;
use crate::instruction::{SharedAddr, hint, memory, warp};
use crate::tile::block::lane;
use crate::tile::pipeline::REWRITING_WARPS;
use crate::tile::{Landed, Tiling};

/// One `ldmatrix` takes 32 channels of 16 pixels.
const LOAD_BYTES: u32 = 32 * 16;
/// What a warp holds at once. It has no registers for more.
const MOST_LOADS: u32 = 4;

impl<T: Tiling, X: Operand, Y: Operand, L: Innermost> Landed<T, Patches<X, Y, L>> {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn transpose_dy(self, of: &Patches<X, Y, L>) {
        let (cols, across) = (T::SPEC.cols, T::SPEC.cols / 32);
        let loads = (2 * across).min(MOST_LOADS);
        let (mut done, end) = (self.warp * loads * LOAD_BYTES, of.geometry.reading().steps * 32 * cols);
        while done < end {
            hint::keep_loop_rolled();
            let (first, mut words) = (self.data + done, [[0; 4]; MOST_LOADS as usize]);
            let line = swizzled(first + lane() % 16 * cols + lane() / 16 * 16, cols - 16);
            // SAFETY: these bytes are this warp's alone, and it has read them all before it writes any.
            unsafe {
                for index in 0..loads {
                    let line = SharedAddr(line.0 ^ (index % across * 32));
                    words[index as usize] = gather::load::<Patches<X, Y, L>>(line + index / across * 16 * cols);
                }
                warp::sync();
                for index in 0..loads {
                    let blocks = gather::arrange::<Patches<X, Y, L>>(words[index as usize]);
                    memory::store_matrices(first + 16 * lane() + index * LOAD_BYTES, blocks);
                }
            }
            done += REWRITING_WARPS * loads * LOAD_BYTES;
        }
    }
}
