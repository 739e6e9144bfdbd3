//! Splits groups of rows into pieces at most one tile high, so that no tile or scale block spans two groups.
//!
//! Piece `p` fills columns `128 p..128 (p + 1)` of the columnwise copy, with zeros after its last row. The rows after
//! the last group form one extra group, which is never read and is quantised as zeros.

use tilewright_dsl::instruction::system::fail_if;
use tilewright_dsl::instruction::{memory, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::{GroupTiling, Groups};

use super::segment::array;

/// The most rows in a piece, which is the height of a tile.
pub(super) const PIECE_ROWS: u32 = 128;

#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Piece {
    /// The piece's group, which equals the number of groups for the rows after the last group.
    pub group: u32,
    pub first_row: u32,
    pub rows: u32,
    /// Whether this is the first piece of its group.
    pub is_first: u32,
}

impl Piece {
    /// # Safety
    ///
    /// `table` is the address of an array of more than `number` pieces.
    #[inline(always)]
    pub(super) unsafe fn load(table: u64, number: u32) -> Self {
        let entry = (table as *const Self).wrapping_add(number as usize);
        // SAFETY: the caller's promise.
        let words = unsafe { memory::load_global_vector_if(true, entry.cast()) };
        let [group, first_row, rows, is_first] = array(|at| words[at].to_bits());
        Self { group, first_row, rows, is_first }
    }
}

/// Fills the table of [`Piece`]s, \[pieces, 4\], and writes each group's size rounded up to whole pieces. Warps stride
/// over both. The groups divide a matrix of `rows` rows.
#[kernel]
pub fn cut_groups(table: Scatter<u32, 2>, padded_sizes: Scatter<u32>, rows: u32, groups: Groups) {
    let ([pieces, _], [group_count]) = (table.shape(), padded_sizes.shape());
    let Some(entries) = table.vectors_mut() else { return fail_if(true, c"the table is not aligned") };
    let cutting = GroupTiling { rows: PIECE_ROWS, across: 1 };
    let warps = thread::grid_dim_x() * thread::block_dim_x() / warp::LANES;
    let first = thread::index_1d().get() as u32 / warp::LANES;
    let leads = thread::thread_idx_x().is_multiple_of(warp::LANES);

    let (mut cursor, mut number) = (groups.cursor(), first);
    while number < pieces {
        let group = cursor.seek_piece(number, cutting);
        let (index, skipped, start, end) = if number < cursor.pieces_end() {
            (group.index, number - group.first_piece, group.start, group.start + group.len)
        } else {
            (group_count, number - cursor.pieces_end(), group.start + group.len, rows)
        };
        let first_row = start.saturating_add(skipped * PIECE_ROWS).min(end);
        let entry = [index, first_row, (end - first_row).min(PIECE_ROWS), u32::from(skipped == 0)];
        entries.store_if(leads, [number, 0], entry);
        number += warps;
    }

    let (mut cursor, mut index) = (groups.cursor(), first);
    while index < group_count {
        let padded = cursor.seek_group(index, cutting).len.div_ceil(PIECE_ROWS) * PIECE_ROWS;
        padded_sizes.store_if(leads, [index], padded);
        index += warps;
    }
}
