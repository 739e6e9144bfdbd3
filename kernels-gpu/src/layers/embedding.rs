//! Embedding lookup, and the gradient of the embedding table.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed};

use super::cells::Cells;

/// Marks the first token with an id. A link's other bits are the index of the next token with that id, or 0 if none.
pub const IS_FIRST: u32 = 1 << 31;

/// `y[row] = table[ids[row]]`, plus `positions[row % sequence]` if `positions` is not null.
///
/// # Safety
///
/// `cells` is the shape of `y`, which overlaps no other argument. `ids` holds `cells.rows` row indices into `table`,
/// and any `positions` has `sequence` rows. Both tables have `cells.cols` columns.
#[kernel]
pub unsafe fn embed(
    ids: *const u32,
    table: *const bf16,
    positions: *const bf16,
    sequence: u32,
    y: *mut bf16,
    cells: Packed<Cells>,
) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let token = cell.in_row(memory::load_global(ids.add(cell.row as usize))).load(table, cells.cols);
        let place = if positions.is_null() {
            Chunk::default()
        } else {
            cell.in_row(cell.row % sequence.max(1)).load(positions, cells.cols)
        };
        cell.store(y, cells.cols, |index| token.get(index) + place.get(index));
    });
}

/// `gradient[ids[row]] += dy[row]`. The first token with each id follows the links, so the order of additions is fixed.
///
/// # Safety
///
/// `cells` is the shape of `dy`. `ids` and `links` hold `cells.rows` elements, linked as [`IS_FIRST`] describes.
/// `gradient` has a row of `cells.cols` elements for every id, and overlaps no other argument.
#[kernel]
pub unsafe fn embed_gradient(
    ids: *const u32,
    links: *const u32,
    dy: *const bf16,
    gradient: *mut f32,
    cells: Packed<Cells>,
) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let link = |row: u32| memory::load_global(links.add(row as usize));
        if link(cell.row) & IS_FIRST == 0 {
            return;
        }
        let (mut row, mut sums) = (cell.row, [0.0; 8]);
        loop {
            let dy = cell.in_row(row).load(dy, cells.cols);
            sums.iter_mut().enumerate().for_each(|(index, sum)| *sum += dy.get(index));
            row = link(row) & !IS_FIRST;
            if row == 0 {
                break;
            }
        }
        let first = gradient.add(cell.in_row(memory::load_global(ids.add(cell.row as usize))).offset(cells.cols));
        for (index, &sum) in sums.iter().enumerate() {
            let (exists, at) = ((index as u32) < cell.left, first.wrapping_add(index));
            memory::store_global_if(exists, at, sum + memory::load_global_if(exists, at));
        }
    });
}
