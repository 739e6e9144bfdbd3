//! Looking tokens up in a table, and the table's gradient.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed};

use super::cells::Cells;

/// Each token has a link. It holds the place of the next with the same id, or 0 if there is none, and this bit if no earlier one has.
pub const IS_FIRST: u32 = 1 << 31;

/// Each row of y is that of its id in the table. If `positions` is given, that of its place in its sequence is added.
///
/// # Safety
///
/// The cells are y's. All are live and have those rows, and y overlaps nothing.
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

/// Adds each row of dy to its id's row of the gradient. The first token with an id follows the links, so the order is fixed.
///
/// # Safety
///
/// The cells are dy's, and the links are right. All are live and have those rows, and the gradient overlaps nothing.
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
