//! Loads a stage's fp8 block scales. They may have any strides, so they are copied by `cp.async` and not by TMA.

use core::hint::select_unpredictable;

use super::tma::operand_bytes;
use crate::descriptor::ScaleBlock;
use crate::instruction::warp::{self, WARPGROUP_THREADS};
use crate::instruction::{copy, special};
use crate::packed::{Packed, Plain};
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// The `f32` scales of one operand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleLayout {
    /// The address of the first scale.
    pub address: u64,
    /// The strides between the matrices of a batch, between scales along M or N, and between scales along K.
    pub strides_bytes: [u64; 3],
    /// The operand's last row or column.
    pub last: u32,
    /// The base-2 logarithm of the number of rows or columns that share a scale.
    pub shift: u32,
}

/// The block scales of A and B.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockScales {
    /// A's scales, and then B's.
    pub operands: [ScaleLayout; 2],
    /// The number of scale blocks along K.
    pub blocks: u64,
}

// SAFETY: all fields are integers, and the 32-bit ones come in pairs, so there is no padding.
unsafe impl Plain for BlockScales {}

impl ScaleLayout {
    /// The address of the scale of a row or column.
    #[inline(always)]
    fn of(&self, batch: u32, line: u32, block: u32) -> u64 {
        let ([between, across, along], line) = (self.strides_bytes, line.min(self.last) >> self.shift);
        self.address + u64::from(batch) * between + u64::from(line) * across + u64::from(block) * along
    }
}

/// The neighbouring columns of a tile that share one scale. A tile need not start at the edge of a 128x128 block.
#[inline(always)]
pub(crate) const fn scale_cols<T: Tiling>() -> u32 {
    if matches!(T::SPEC.scales, Some(ScaleBlock::Square)) { 1 << (T::SPEC.cols | 128).trailing_zeros() } else { 1 }
}

impl<T: Tiling, P> Slot<T, P> {
    /// Starts copying the scales of one K block. On `sm_80` the producer calls it before it loads the operands. On
    /// Hopper the spare warps call it, because these copies stall a warp for long and would delay the TMA loads.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn load_scales(&self, scales: Packed<BlockScales>, work: &Work, k_block: u32) {
        let (BlockScales { operands: [a, b], blocks }, window) = (scales.get(), work.window());
        let block = window.map_or(0, |window| window.first / K_BLOCK_BYTES) + k_block;
        // A stage that lies beyond K holds zeros, and gets scales of zero instead of whatever memory holds.
        let exists = window.map_or(block < blocks as u32, |window| k_block * K_BLOCK_BYTES < window.len);
        let (block, step, rows) = (block * u32::from(exists), scale_cols::<T>(), T::SPEC.rows);
        // Of each 16 columns, a thread's four scales are stored together, so that it reads them with one load.
        let col = |place: u32| {
            if step > 1 { place * step } else { place & !15 | (place & 2) << 2 | (place & 12) >> 1 | place & 1 }
        };
        let (first_thread, count) = (if T::SPEC.is_portable() { 0 } else { warp::LANES }, rows + T::SPEC.cols / step);
        let threads = WARPGROUP_THREADS - first_thread;
        for first in (0..count.div_ceil(threads)).map(|pass| pass * threads) {
            let place = first + special::thread_idx_x() - first_thread;
            let is_row = first + threads <= rows || (first < rows && place < rows);
            let of_col = b.of(
                work.plane(),
                work.col() + col(place.wrapping_sub(rows) % T::SPEC.cols.next_power_of_two()),
                block,
            );
            let from = select_unpredictable(is_row, a.of(work.plane(), work.row() + place, block), of_col);
            if first + threads <= count || place < count {
                // SAFETY: the slot shows that the stage is released, and the scale is inside its tensor.
                unsafe { copy::start_word(self.data + (operand_bytes::<T>() + 4 * place), from as *const u8, exists) };
            }
        }
        if const { !T::SPEC.is_portable() } {
            // SAFETY: the barrier counts each of these threads.
            unsafe {
                copy::arrive_when_done(self.full);
                warp::sync();
            }
        }
    }
}
