//! Column sums over each group's rows: the bias gradient of a grouped GEMM.

use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::{GroupTiling, Groups};

pub const COLS: u32 = 32;
/// The required block size.
pub const THREADS: u32 = 1024;

/// Warp `w` sums rows `w`, `w + WARPS`, and so on.
const WARPS: u32 = THREADS / COLS;
/// Loads in flight per thread.
const BATCH: u32 = 8;

/// `sums[group, col] = scale[group, col] * Σ from[row, col]` over the group's rows, added in a fixed order. It adds to
/// `sums` if `keeps`. The grid's x covers the columns, and its y is the group.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
pub fn column_sums<T: Float>(
    mut shared: SharedMemory,
    from: View<T, 2>,
    scale: Option<View<f32, 2>>,
    sums: Scatter<f32, 2>,
    keeps: bool,
    groups: Groups,
) {
    let (warp, lane) = (thread::thread_idx_x() / COLS, thread::thread_idx_x() % COLS);
    let group = groups.cursor().seek_group(thread::block_idx_y(), GroupTiling { rows: 1, across: 0 });
    let (col, mut sum) = (thread::block_idx_x() * COLS + lane, 0.0);
    for batch in 0..group.len.div_ceil(WARPS * BATCH) {
        let mut values = [T::default(); BATCH as usize];
        for index in 0..BATCH {
            let row = (batch * BATCH + index) * WARPS + warp;
            values[index as usize] = from.load_if(row < group.len, [group.start + row, col]);
        }
        sum = values.into_iter().fold(sum, |sum, value| sum + value.to_f32());
    }
    let mut buffer = shared.buffer::<f32, { THREADS as usize }>();
    let partial = buffer.fill(|partial| partial.set(thread::thread_idx_x(), sum));
    if warp == 0 {
        let (total, at) =
            ((1..WARPS).fold(sum, |sum, other| sum + partial.at(other * COLS + lane)), [group.index, col]);
        sums.store(at, math::fma(total, scale.map_or(1.0, |scale| scale.load(at)), sums.load_if(keeps, at)));
    }
}
