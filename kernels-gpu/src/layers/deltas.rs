//! The per-query statistics of attention's backward pass: the log-sum-exp, and delta = rowsum(y * dy).

use tilewright_dsl::instruction::{memory, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed};

use super::cells::Cells;

pub const GROUP_ROWS: u32 = 64;

/// Writes `statistics` as \[batch, heads, groups, 2, 64\]: the log-sum-exps of a group's 64 queries, then their deltas.
/// Both are 0 beyond the last query.
///
/// # Safety
///
/// `y` and `dy` are \[batch, queries, cols\], and `log_sums` is \[batch, heads, queries\]. `cells` is `y`'s shape with
/// `queries` rounded up to 64. `head_size` is 64 or 128. `statistics` has the shape above and overlaps no input.
#[kernel]
pub unsafe fn attention_statistics(
    y: *const bf16,
    dy: *const bf16,
    log_sums: *const f32,
    statistics: *mut f32,
    queries: u32,
    head_size: u32,
    cells: Packed<Cells>,
) {
    let (cells, padded) = (cells.get(), queries.next_multiple_of(GROUP_ROWS).max(GROUP_ROWS));
    // SAFETY: the caller's promise. The padding to 64 queries keeps whole warps active for the shuffles.
    cells.with_own(|cell| unsafe {
        let (plane, query, shift) = (cell.row / padded, cell.row % padded, head_size.trailing_zeros());
        let head = plane as usize * (cells.cols >> shift) as usize + (cell.col >> shift) as usize;
        let log_sum =
            memory::load_global_if(query < queries, log_sums.wrapping_add(head * queries as usize + query as usize));
        let (mut values, mut derivatives) = (Chunk::default(), Chunk::default());
        if query < queries {
            let cell = cell.in_row(plane * queries + query);
            (values, derivatives) = (cell.load(y, cells.cols), cell.load(dy, cells.cols));
        }
        let mut sum = (0..8).fold(0.0, |sum, index| math::fma(values.get(index), derivatives.get(index), sum));
        for step in 0..4 {
            let other = f32::from_bits(warp::shuffle_xor(sum.to_bits(), 1 << step));
            sum += if Chunk::LEN << step < head_size { other } else { 0.0 };
        }
        let (group, within) = (head * padded as usize + (query / GROUP_ROWS * GROUP_ROWS) as usize, query % GROUP_ROWS);
        let (to, leads) = (statistics.add(2 * group + within as usize), cell.col & (head_size - 1) == 0);
        memory::store_global_if(leads, to, log_sum);
        memory::store_global_if(leads, to.add(GROUP_ROWS as usize), sum);
    });
}
