//! Transposes groups of rows in registers, for the types that tensor cores read only with K contiguous.
//!
//! A block transposes a square tile whose rows are 128 bytes. Each thread loads a word from each of 4 or 16 rows, and
//! stores 16 bytes for each column in that word. A warp thus reads and writes whole sectors, with no shared memory.

use tilewright_dsl::instruction::system::fail_if;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::{GroupTiling, Groups};

pub const SIDE_BYTES: u32 = 128;
/// The required block size.
pub const THREADS: u32 = 256;

/// A word has `WORD` elements, and 16 bytes have `CHUNK`.
#[inline(always)]
fn transpose_squares<T: Element, const WORD: usize, const CHUNK: usize>(
    from: View<T, 2>,
    to: Scatter<T, 2>,
    groups: Groups,
) {
    let (side, [_, cols]) = (SIDE_BYTES / size_of::<T>() as u32, from.shape());
    let (warp, lane) = (thread::thread_idx_x() / 32, thread::thread_idx_x() % 32);
    let (chunk, word) = (warp / 4 * 4 + lane / 8, warp % 4 * 8 + lane % 8);
    let Some(chunks) = to.vectors_mut::<CHUNK>() else { return fail_if(true, c"the copy is not aligned") };
    let words = from.vectors::<WORD>();
    let (mut cursor, across, mut square) = (groups.cursor(), cols.div_ceil(side).max(1), thread::block_idx_x());
    loop {
        let group = cursor.seek_piece(square, GroupTiling { rows: side, across });
        if square >= cursor.pieces_end() {
            return;
        }
        let top = (square - group.first_piece) / across * side + chunk * CHUNK as u32;
        let col = square % across * side + word * WORD as u32;
        let mut lines = [[T::default(); WORD]; CHUNK];
        if let Some(words) = words.filter(|_| col + WORD as u32 <= cols) {
            for (row, line) in (top..).zip(&mut lines) {
                *line = words.load_if(row < group.len, [group.start + row, col / WORD as u32]);
            }
        } else {
            for (row, line) in (top..).zip(&mut lines) {
                *line = core::array::from_fn(|at| from.load_if(row < group.len, [group.start + row, col + at as u32]));
            }
        }
        #[allow(clippy::needless_range_loop, reason = "LLVM unrolls a range more readily than an iterator")]
        for at in 0..WORD {
            let to = [col + at as u32, square / across * (side / CHUNK as u32) + chunk];
            chunks.store(to, core::array::from_fn(|line| lines[line][at]));
        }
        square += thread::grid_dim_x();
    }
}

/// Transposes each group's rows, and pads each group with zeros to a whole number of tiles. The rows of `to` are
/// contiguous and 16-byte-aligned.
#[kernel(for T in [u8, u32])]
pub fn transpose_groups<T: Element>(from: View<T, 2>, to: Scatter<T, 2>, groups: Groups) {
    match size_of::<T>() {
        1 => transpose_squares::<T, 4, 16>(from, to, groups),
        _ => transpose_squares::<T, 1, 4>(from, to, groups),
    }
}
