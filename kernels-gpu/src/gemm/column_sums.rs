//! Column sums over each group's rows: the bias gradient of a grouped GEMM.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::{GroupTiling, Groups};

pub const COLS: u32 = 32;
/// The required block size.
pub const THREADS: u32 = 1024;

/// Warp `w` sums rows `w`, `w + WARPS`, and so on.
const WARPS: u32 = THREADS / COLS;
/// Loads in flight per thread.
const BATCH: u32 = 8;

/// `sums[group, col] = scale[group, col] * Σ from[row, col]` over the group's rows, added in a fixed order. Accumulates
/// into `sums` if `keeps` is not 0. `scale` is read only if `is_scaled` is not 0.
///
/// # Safety
///
/// `from` is valid for `cols` columns of every group's rows, and any `scale` for \[groups, cols\], at their strides.
/// `sums` is a row-major \[groups, cols\] that overlaps neither. The grid's x covers `cols`, and its y is the group.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
pub unsafe fn column_sums<T: Float>(
    mut shared: SharedMemory,
    from: *const T,
    cols: u32,
    row_stride: u64,
    col_stride: u64,
    scale: *const f32,
    scale_group_stride: u64,
    scale_col_stride: u64,
    is_scaled: u32,
    sums: *mut f32,
    keeps: u32,
    groups: Groups,
) {
    let partial = shared.array::<f32, { THREADS as usize }>();
    let (warp, lane) = (thread::thread_idx_x() / COLS, thread::thread_idx_x() % COLS);
    let group = groups.cursor().seek_group(thread::block_idx_y(), GroupTiling { rows: 1, across: 0 });
    let (col, mut sum) = (thread::block_idx_x() * COLS + lane, 0.0);
    for batch in 0..group.len.div_ceil(WARPS * BATCH) {
        let mut values = [T::default(); BATCH as usize];
        for index in 0..BATCH {
            let row = (batch * BATCH + index) * WARPS + warp;
            let at =
                from.wrapping_add((u64::from(group.start + row) * row_stride + u64::from(col) * col_stride) as usize);
            // SAFETY: the predicate keeps the load inside the group's rows and columns.
            values[index as usize] = unsafe { memory::load_global_if((row < group.len) & (col < cols), at) };
        }
        sum = values.into_iter().fold(sum, |sum, value| sum + value.to_f32());
    }
    // SAFETY: each thread writes its own shared element before the barrier, and `col` is in bounds.
    unsafe {
        partial.write(thread::thread_idx_x(), sum);
        thread::sync_threads();
        if warp == 0 && col < cols {
            let total = (1..WARPS).fold(sum, |sum, other| sum + partial.read(other * COLS + lane));
            let (group, col) = (u64::from(group.index), u64::from(col));
            let scale = scale.wrapping_add((group * scale_group_stride + col * scale_col_stride) as usize);
            let factor = if is_scaled != 0 { memory::load_global(scale) } else { 1.0 };
            let to = sums.add((group * u64::from(cols) + col) as usize);
            memory::store_global(to, math::fma(total, factor, memory::load_global_if(keeps != 0, to)));
        }
    }
}
