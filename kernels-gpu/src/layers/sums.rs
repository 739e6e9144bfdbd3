//! Column sums for bias and gain gradients. One kernel writes partial sums, and a second adds them in a fixed order.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed};

use super::cells::Cells;

/// The number of row loads, and of partial-sum loads, that a thread keeps in flight.
const ROWS_AT_ONCE: usize = 4;
const PARTS_AT_ONCE: usize = 64;

/// The start and end row of group `blockIdx.y`. Sizes are clamped to `rows`, as in a grouped GEMM.
#[inline(always)]
unsafe fn group_rows(sizes: *const i32, rows: u32) -> (u32, u32) {
    if sizes.is_null() {
        return (0, rows);
    }
    let (mut start, mut end) = (0, 0);
    for group in 0..thread::block_idx_y() + 1 {
        // SAFETY: the caller guarantees that `sizes` has an entry for each group.
        let size = unsafe { memory::load_global(sizes.add(group as usize)) };
        (start, end) = (end, rows.min(end + size.max(0) as u32));
    }
    (start, end)
}

/// Writes partial column sums: row `p` of a group in `parts` sums the group's rows `p`, `p + cells.rows`, ... of `dy`.
/// If `x` is not null, `weighted` gets the same sums of `dy` times `x` normalised by `moments`.
///
/// # Safety
///
/// `dy` and any `x` hold `rows * cells.cols` elements, and `moments` holds `2 * rows` if `x` is given. `sizes` holds
/// `gridDim.y` group sizes, or is null for one group of all rows. `parts`, and `weighted` if `x` is given, hold
/// `gridDim.y * cells.rows * cells.cols` elements and overlap no other argument.
#[kernel]
pub unsafe fn sum_rows(
    dy: *const bf16,
    x: *const bf16,
    moments: *const f32,
    sizes: *const i32,
    rows: u32,
    parts: *mut f32,
    weighted: *mut f32,
    cells: Packed<Cells>,
) {
    let cells = cells.get();
    // SAFETY: the caller's promise. A row beyond the group is not read.
    cells.with_own(|cell| unsafe {
        let ((start, end), mut sums) = (group_rows(sizes, rows), [(0.0, 0.0); 8]);
        let mut first = start + cell.row;
        while first < end {
            let mut loaded = [(Chunk::default(), Chunk::default(), 0.0, 0.0); ROWS_AT_ONCE];
            for (index, (of_dy, of_x, mean, inverse)) in loaded.iter_mut().enumerate() {
                let row = first + index as u32 * cells.rows;
                if row < end {
                    *of_dy = cell.in_row(row).load(dy, cells.cols);
                    if !x.is_null() {
                        *of_x = cell.in_row(row).load(x, cells.cols);
                        *mean = memory::load_global(moments.add(2 * row as usize));
                        *inverse = memory::load_global(moments.add(2 * row as usize + 1));
                    }
                }
            }
            for &(dy, x, mean, inverse) in &loaded {
                for (index, (plain, weighted)) in sums.iter_mut().enumerate() {
                    *plain += dy.get(index);
                    *weighted = math::fma(dy.get(index), (x.get(index) - mean) * inverse, *weighted);
                }
            }
            first += ROWS_AT_ONCE as u32 * cells.rows;
        }
        let first = cell.in_row(thread::block_idx_y() * cells.rows + cell.row).offset(cells.cols);
        for (index, &sum) in sums.iter().enumerate() {
            let is_inside = (index as u32) < cell.left;
            memory::store_global_if(is_inside, parts.wrapping_add(first + index), sum.0);
            memory::store_global_if(is_inside & !x.is_null(), weighted.wrapping_add(first + index), sum.1);
        }
    });
}

/// Sums `parts`, \[groups, count, cols\], into `sums`, \[groups, cols\]. Accumulates into `sums` if `keeps` is not 0.
///
/// # Safety
///
/// Both are valid for those shapes, with `gridDim.y` groups, and do not overlap. The grid's x covers `cols`.
#[kernel]
pub unsafe fn add_parts(parts: *const f32, count: u32, cols: u32, sums: *mut f32, keeps: u32) {
    let (group, col) =
        (thread::block_idx_y() as usize, thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x());
    if col >= cols {
        return;
    }
    let at = |row: usize| row * cols as usize + col as usize;
    // SAFETY: the caller's promise. Only the first `count` partial sums are read.
    unsafe {
        let mut sum = 0.0;
        for batch in 0..count.div_ceil(PARTS_AT_ONCE as u32) {
            let mut values = [0.0; PARTS_AT_ONCE];
            for (index, value) in values.iter_mut().enumerate() {
                let part = batch as usize * PARTS_AT_ONCE + index;
                *value = memory::load_global_if(
                    part < count as usize,
                    parts.wrapping_add(at(group * count as usize + part)),
                );
            }
            values.iter().for_each(|value| sum += value);
        }
        let to = sums.add(at(group));
        memory::store_global(to, sum + memory::load_global_if(keeps != 0, to));
    }
}
