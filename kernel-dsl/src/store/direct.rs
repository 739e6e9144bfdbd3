//! The direct store, for `sm_80`: each thread writes its pairs of neighbouring columns from registers to global memory.

use core::hint::select_unpredictable;

use super::claim::Claim;
use crate::instruction::warp::lane;
use crate::instruction::{convert, hint, memory};
use crate::parameter::{Deferred, Format};
use crate::tensor::tiling::Tiling;

/// Whether an output has 16-bit elements in contiguous rows, of which every pair is whole and aligned.
#[inline(always)]
pub(crate) fn takes_direct_store(layout: Deferred) -> bool {
    let ([rows, cols, batch_stride], format) = (layout.strides(), layout.format());
    let odd = (layout.address() / 2) | rows | batch_stride | u64::from(layout.shape()[1]);
    ((format == Format::BF16) | (format == Format::F16)) & (cols == 1) & odd.is_multiple_of(2)
}

impl<T: Tiling> Claim<'_, T> {
    /// Stores the tile. [`takes_direct_store`] must hold for the output.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_direct(&self, layout: Deferred, values: &[f32]) {
        let ([row_stride, _, batch_stride], [rows, cols]) = (layout.strides(), self.bounds(layout));
        let (origin, lane, is_f16) = (self.origin(), hint::opaque(lane()), layout.format() == Format::F16);
        let (col, across) = (origin.col + lane % 4 * 2, T::LAYOUT.warp_cols() / 8);
        for line in 0..2 * T::LAYOUT.bands() {
            let row = origin.row + lane / 4 + line / 2 * T::LAYOUT.band_rows() + line % 2 * 8;
            let element = u64::from(self.plane()) * batch_stride + u64::from(row) * row_stride + u64::from(col);
            let first = hint::opaque_wide(layout.address() + 2 * element) as *mut u32;
            let room = if row < rows { cols.saturating_sub(col) } else { 0 };
            for eighth in 0..across {
                let index = (4 * (line / 2 * across + eighth) + line % 2 * 2) as usize;
                let (low, high) = (values[index], values[index + 1]);
                let pair = select_unpredictable(is_f16, convert::pack_f16(low, high), convert::pack_bf16(low, high));
                // SAFETY: what is stored is inside the output, and the claim covers it.
                unsafe { memory::store_global_if(8 * eighth < room, first.wrapping_add(4 * eighth as usize), pair) };
            }
        }
    }
}
