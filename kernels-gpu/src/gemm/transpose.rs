//! Transposes matrices in registers, for the types that tensor cores read only with K contiguous.
//!
//! A block transposes a square tile whose rows are 128 bytes. Each thread loads a word from each of 4 or 16 rows, and
//! stores 16 bytes for each column in that word. A warp thus reads and writes whole sectors, with no shared memory.

use tilewright_dsl::instruction::{convert, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::{GroupTiling, Groups};

pub const SIDE_BYTES: u32 = 128;
/// The required block size.
pub const THREADS: u32 = 256;

#[derive(Clone, Copy)]
struct Source<T> {
    first: *const T,
    shape: [u32; 2],
    strides: [u64; 2],
}

impl<T: Element> Source<T> {
    const SIDE: u32 = SIDE_BYTES / size_of::<T>() as u32;

    /// The submatrix that starts at `row` and `col`.
    #[inline(always)]
    fn from(self, row: u32, col: u32) -> Self {
        let skipped = u64::from(row) * self.strides[0] + u64::from(col) * self.strides[1];
        let shape = [self.shape[0].saturating_sub(row), self.shape[1].saturating_sub(col)];
        Self { first: self.first.wrapping_add(skipped as usize), shape, ..self }
    }

    /// Writes the top-left tile transposed and zero-padded, into rows of `to` that have space for `room` elements.
    ///
    /// # Safety
    ///
    /// The view is valid. `to` has a 16-byte-aligned row for each source column, and `room` is whole 16-byte chunks.
    #[inline(always)]
    unsafe fn transpose_square(self, to: *mut T, pitch: u64, room: u32) {
        let (in_a_word, (warp, lane)) =
            (4 / size_of::<T>(), (thread::thread_idx_x() / 32, thread::thread_idx_x() % 32));
        let (row, col) =
            ((warp / 4 * 4 + lane / 8) * 4 * in_a_word as u32, (warp % 4 * 8 + lane % 8) * in_a_word as u32);
        let Self { first, shape: [rows, cols], strides: [row_stride, col_stride] } = self.from(row, col);
        let is_aligned = (first.addr() as u64 | row_stride).is_multiple_of(4) & (col_stride == 1) & (cols >= 4);
        let mut words = [0u32; 16];
        if (in_a_word == 1) | is_aligned {
            for (line, word) in words[..4 * in_a_word].iter_mut().enumerate() {
                let from = first.wrapping_add(line * row_stride as usize).cast();
                // SAFETY: the word is inside the source.
                *word = unsafe { memory::load_global_if(((line as u32) < rows) & (cols > 0), from) };
            }
        } else {
            for (line, word) in words.iter_mut().enumerate() {
                for byte in 0..4 {
                    let from = first.wrapping_add(line * row_stride as usize + byte * col_stride as usize).cast::<u8>();
                    // SAFETY: the byte is inside the source.
                    let value =
                        unsafe { memory::load_global_if(((line as u32) < rows) & ((byte as u32) < cols), from) };
                    *word |= u32::from(value) << (8 * byte);
                }
            }
        }
        for column in 0..in_a_word {
            let chunk = core::array::from_fn(|index| {
                f32::from_bits(if in_a_word == 1 { words[index] } else { bytes_of_column(&words[4 * index..], column) })
            });
            let to = to.wrapping_add((col as usize + column) * pitch as usize + row as usize).cast();
            // SAFETY: the predicate checks that the destination row exists and has room for the chunk.
            unsafe { memory::store_global_vector_if(((column as u32) < cols) & (row < room), to, chunk) };
        }
    }
}

/// Packs byte `column` of each of the first four words into one word.
#[inline(always)]
fn bytes_of_column(words: &[u32], column: usize) -> u32 {
    let (half, byte) =
        (if column < 2 { 0x5140 } else { 0x7362 }, if column.is_multiple_of(2) { 0x5410 } else { 0x7632 });
    convert::pick_bytes(
        convert::pick_bytes(words[0], words[1], half),
        convert::pick_bytes(words[2], words[3], half),
        byte,
    )
}

/// `to[col * pitch + row] = from[row * row_stride + col]` for each matrix of a batch.
///
/// # Safety
///
/// `from` is valid as \[batch, rows, cols\] at its strides, and `to` as a contiguous \[batch, cols, pitch\] with
/// 16-byte-aligned rows and `pitch >= rows`. They do not overlap. The grid has one block for each tile.
#[kernel]
pub unsafe fn transpose_bytes(
    from: *const u8,
    to: *mut u8,
    rows: u32,
    cols: u32,
    row_stride: u64,
    batch_stride: u64,
    pitch: u64,
) {
    let across = cols.div_ceil(SIDE_BYTES).max(1);
    let squares = (rows.div_ceil(SIDE_BYTES) * across).max(1);
    let (batch, square) = (u64::from(thread::block_idx_x() / squares), thread::block_idx_x() % squares);
    let (top, left) = (square / across * SIDE_BYTES, square % across * SIDE_BYTES);
    let source = Source {
        first: from.wrapping_add((batch * batch_stride) as usize),
        shape: [rows, cols],
        strides: [row_stride, 1],
    };
    let to = to.wrapping_add(((batch * u64::from(cols) + u64::from(left)) * pitch + u64::from(top)) as usize);
    // SAFETY: the caller's promise.
    unsafe { source.from(top, left).transpose_square(to, pitch, rows.next_multiple_of(16) - top) };
}

/// Transposes each group's rows, and pads each group with zeros to a whole number of tiles.
///
/// # Safety
///
/// `from` is valid for `cols` columns of every group's rows. `to` has `cols` 16-byte-aligned rows of stride `pitch`,
/// each long enough for all the padded groups. The two do not overlap.
#[kernel(for T in [u8, u32])]
pub unsafe fn transpose_groups<T: Element>(
    from: *const T,
    to: *mut T,
    cols: u32,
    row_stride: u64,
    col_stride: u64,
    pitch: u64,
    groups: Groups,
) {
    let side = Source::<T>::SIDE;
    let (mut cursor, across, mut square) = (groups.cursor(), cols.div_ceil(side).max(1), thread::block_idx_x());
    loop {
        let group = cursor.seek_piece(square, GroupTiling { rows: side, across });
        if square >= cursor.pieces_end() {
            return;
        }
        let (top, left) = (group.start + (square - group.first_piece) / across * side, square % across * side);
        let source = Source { first: from, shape: [group.start + group.len, cols], strides: [row_stride, col_stride] };
        let to = to.wrapping_add((u64::from(left) * pitch + u64::from(square / across * side)) as usize);
        // SAFETY: the caller's promise.
        unsafe { source.from(top, left).transpose_square(to, pitch, side) };
        square += thread::grid_dim_x();
    }
}
