//! The transposed store, for an output that is contiguous along the accumulator's rows. `stmatrix` transposes 16x16
//! squares through shared memory, and each lane stores 16 bytes.
//!
//! It serves GEMMs with swapped operands, and tiles of quantised weights, whose accumulators are always transposed.

use super::claim::Claim;
use super::tma::StoreBox;
use crate::descriptor::TileSpec;
use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, bulk, convert, hint, memory};
use crate::parameter::{Deferred, Format};
use crate::tensor::tiling::{BUFFER_BYTES, Tiling};

/// A transposed square. Each of its lines holds a warp's 16 accumulator rows, which are contiguous in the output.
const SQUARE: StoreBox = StoreBox { bytes: 32, cols: 16 };
const SQUARE_BYTES: u32 = StoreBox::ROWS * SQUARE.bytes;
/// The 16-bit elements that a lane stores at once.
const CHUNK: u64 = 8;

impl TileSpec {
    /// Whether the tile's kernels include the transposed store. Swapping the operands pays when it lets the tile's
    /// width fit M. A multiple of 64 is also available as a height, so tiles of such widths omit the code.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn stores_transposed(&self) -> bool {
        !self.uses_mma_sync() && !self.cols.is_multiple_of(64)
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// Whether an output has 16-bit elements, and along the accumulator's rows lies in whole, aligned chunks.
    #[inline(always)]
    pub(crate) fn takes_transposed_store(&self, layout: Deferred) -> bool {
        if const { T::LAYOUT.is_transposed() } {
            return layout.is_mapped() & (layout.format() != Format::F32);
        }
        // A row-major output is recognised from one parameter word, so the others need not be loaded.
        if layout.is_mapped() {
            return false;
        }
        let ([row_stride, col_stride, batch_stride], format) = (layout.strides(), layout.format());
        let steps = (layout.address() / 2) | col_stride | batch_stride | u64::from(layout.shape()[0]);
        let has_16_bits = (format == Format::BF16) | (format == Format::F16);
        // A group may end inside a chunk.
        self.row_end().is_none() & has_16_bits & (row_stride == 1) & steps.is_multiple_of(CHUNK)
    }

    /// Stores the tile, if [`Self::takes_transposed_store`]. Rows and columns here are the transposed accumulator's.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_transposed(&self, layout: Deferred, values: &[f32]) {
        let (strides, [cols, rows]) = (layout.strides(), T::LAYOUT.orient_pair(self.bounds(layout)));
        let ([_, row_stride], batch_stride) = (T::LAYOUT.orient_pair([strides[0], strides[1]]), strides[2]);
        let (origin, lane, buffer) = (self.origin(), hint::opaque(lane()), self.consumer.staging);
        let (down, per_buffer) = (T::LAYOUT.warp_cols() / StoreBox::ROWS, BUFFER_BYTES / SQUARE_BYTES);
        if const { !T::LAYOUT.is_transposed() } {
            // TMA may still be reading another output's tile from the buffer.
            bulk::wait_read::<0>();
        }
        let written = buffer + SQUARE.offset(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16);
        let (read, row, col) =
            (buffer + SQUARE.offset(lane / 2, lane % 2 * 16), origin.col + lane / 2, origin.row + lane % 2 * 8);
        let element = u64::from(self.plane()) * batch_stride + u64::from(row) * row_stride + u64::from(col);
        let squares = T::LAYOUT.bands() * down;
        for first in (0..squares.div_ceil(per_buffer)).map(|round| round * per_buffer) {
            let count = per_buffer.min(squares - first);
            let staged = &values[8 * first as usize..][..8 * count as usize];
            // SAFETY: the warp synchronises around its writes to the buffer, and stores only inside the claimed tile.
            unsafe {
                warp::sync();
                if layout.format() == Format::F16 {
                    stage(written, staged, convert::pack_f16)
                } else {
                    stage(written, staged, convert::pack_bf16)
                }
                warp::sync();
                for index in 0..count {
                    let (below, right) =
                        ((first + index) % down * StoreBox::ROWS, (first + index) / down * T::LAYOUT.band_rows());
                    let to = layout.address()
                        + 2 * (hint::opaque_wide(element) + u64::from(below) * row_stride + u64::from(right));
                    let chunk = memory::load_shared_vector(read + index * SQUARE_BYTES);
                    memory::store_global_vector_if(
                        (row + below < rows) & (col + right < cols),
                        to as *mut [f32; 4],
                        chunk,
                    );
                }
            }
        }
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage(row: SharedAddr, values: &[f32], pack: impl Fn(f32, f32) -> u32) {
    for square in 0..values.len() / 8 {
        let pair = |at: usize| pack(values[8 * square + at], values[8 * square + at + 1]);
        // SAFETY: the caller's whole warp owns the buffer.
        unsafe {
            memory::store_matrices_transposed(row + square as u32 * SQUARE_BYTES, [pair(0), pair(2), pair(4), pair(6)])
        };
    }
}
