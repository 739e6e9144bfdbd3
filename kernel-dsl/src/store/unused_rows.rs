//! The rows of an output that belong to no group. They become zero, so that no stale NaN lives on in them.

use crate::instruction::warp::{self, WARPGROUP_WARPS, lane};
use crate::instruction::{hint, memory, special};
use crate::parameter::Format;
use crate::pipeline::block::Consumer;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

impl Output {
    /// Zeroes this warp's share of the rows from `first` on. Every consumer of the grid calls it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn zero_rows<T: Tiling>(&self, first: u32, consumer: &Consumer<T>) {
        let ([rows, cols], [row_stride, col_stride, _]) = (self.layout.shape(), self.layout.strides());
        let (format, warps) = (self.layout.format(), T::SPEC.consumers * WARPGROUP_WARPS);
        let (is_wide, is_narrow) = (format == Format::F32, (format == Format::E4M3) | (format == Format::E5M2));
        let bytes = 2 << u32::from(is_wide) >> u32::from(is_narrow);
        let mut row = first.min(rows) + hint::opaque(special::block_idx_x()) * warps + hint::opaque(consumer.warp());
        while row < rows {
            for group in 0..cols.div_ceil(warp::LANES) {
                hint::keep_loop_rolled();
                let col = group * warp::LANES + hint::opaque(lane());
                let at = self.layout.address() + (u64::from(row) * row_stride + u64::from(col) * col_stride) * bytes;
                // SAFETY: the element is inside the output, and no tile covers it.
                unsafe {
                    memory::store_global_if((col < cols) & (bytes == 4), at as *mut u32, 0);
                    memory::store_global_if((col < cols) & (bytes == 2), at as *mut u16, 0);
                    memory::store_global_if((col < cols) & (bytes == 1), at as *mut u8, 0);
                }
            }
            row += special::grid_dim_x() * warps;
        }
    }
}
