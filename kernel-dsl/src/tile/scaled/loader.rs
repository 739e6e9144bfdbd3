//! How a stage gets its scales. They may have any strides, so threads copy them, and not TMA.

use crate::instruction::{SharedAddr, copy, special, warp};
use crate::tile::tiling::{K_BLOCK_BYTES, WARPGROUP_THREADS};
use crate::tile::{Slot, Tiling, Work};
use crate::{Packed, Plain};

/// The `f32` scales of one operand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleLayout {
    pub address: u64,
    /// In bytes: between planes, across K, and along it.
    pub strides_bytes: [u64; 3],
    /// The operand's last row or column.
    pub last: u32,
    /// The logarithm of the rows or columns that share a scale.
    pub shift: u32,
}

/// Those of A and B.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockScales {
    pub operands: [ScaleLayout; 2],
    /// Along K.
    pub blocks: u64,
}

// SAFETY: it is made of integers, and those of 32 bits come in pairs.
unsafe impl Plain for BlockScales {}

impl ScaleLayout {
    /// Copies `count` scales, of which each belongs to the row or column that `line` gives.
    #[inline(always)]
    #[track_caller]
    unsafe fn copy<T: Tiling>(
        &self,
        to: SharedAddr,
        count: u32,
        [plane, block]: [u32; 2],
        exists: bool,
        line: impl Fn(u32) -> u32,
    ) {
        let (threads, [between, across, along]) =
            (if T::SPEC.is_portable() { WARPGROUP_THREADS } else { warp::LANES }, self.strides_bytes);
        let first = self.address + u64::from(plane) * between + u64::from(block * u32::from(exists)) * along;
        for pass in 0..count.div_ceil(threads) {
            let place = pass * threads + special::thread_idx_x();
            let from = first + u64::from(line(place).min(self.last) >> self.shift) * across;
            if (pass + 1) * threads <= count || place < count {
                // SAFETY: the caller owns the stage, and the scale is inside its tensor.
                unsafe { copy::start_word(to + 4 * place, from as *const u8, exists) };
            }
        }
    }
}

impl<T: Tiling, P> Slot<T, P> {
    /// Starts copying the scales of one block of K. The whole producer calls it, before it loads the operands.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn load_scales(&self, scales: Packed<BlockScales>, work: &Work, k_block: u32) {
        let (BlockScales { operands: [a, b], blocks }, window) = (scales.get(), work.window());
        let block = window.map_or(0, |window| window.first / K_BLOCK_BYTES) + k_block;
        // A stage of zeros gets scales of zero, whatever lies there.
        let exists = window.map_or(block < blocks as u32, |window| k_block * K_BLOCK_BYTES < window.len);
        let (to, at, step) = (self.data + T::SPEC.operand_bytes(), [work.plane(), block], T::SPEC.scale_cols());
        // A thread's four columns of each 16 lie together, so that it reads them at once.
        let col = |place: u32| {
            if step > 1 { place * step } else { place & !15 | (place & 2) << 2 | (place & 12) >> 1 | place & 1 }
        };
        // SAFETY: the slot shows that the stage is released. Its phase cannot end before the operands' arrival.
        unsafe {
            a.copy::<T>(to, T::SPEC.rows, at, exists, |place| work.row() + place);
            b.copy::<T>(to + 4 * T::SPEC.rows, T::SPEC.cols / step, at, exists, |place| work.col() + col(place));
            if const { !T::SPEC.is_portable() } {
                copy::hold_until_done(self.landed);
                warp::sync();
            }
        }
    }
}
