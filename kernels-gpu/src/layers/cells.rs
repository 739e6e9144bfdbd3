//! Maps a 1-D grid onto a matrix, with one thread for each chunk of 8 consecutive elements of a row.

use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Divisor, Plain};

/// The shape of a matrix, and its division into 8-element chunks.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cells {
    row_chunks: Divisor,
    /// The number of chunks. The grid needs at least this many threads along x.
    pub count: u32,
    pub rows: u32,
    pub cols: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Cells {}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub row: u32,
    pub col: u32,
    /// The number of columns from `col` to the end of the row.
    pub left: u32,
}

impl Cells {
    /// The limit on the number of chunks, and on the number of columns.
    pub const MOST: usize = (1 << 31) - 1024;

    /// Returns `None` if the chunks or the columns exceed [`Self::MOST`].
    pub fn new(rows: usize, cols: usize) -> Option<Self> {
        let chunks = cols.div_ceil(Chunk::LEN as usize);
        let count = rows.checked_mul(chunks).filter(|&count| count.max(cols) <= Self::MOST)?;
        Some(Self {
            row_chunks: Divisor::new(chunks as u32),
            count: count as u32,
            rows: rows as u32,
            cols: cols as u32,
        })
    }

    /// Runs `work` on this thread's chunk, if it has one.
    #[inline(always)]
    pub(super) fn with_own(self, work: impl FnOnce(Cell)) {
        let index = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
        if index < self.count {
            let (row, chunk) = self.row_chunks.divide(index);
            work(Cell { row, col: chunk * Chunk::LEN, left: self.cols - chunk * Chunk::LEN });
        }
    }
}

impl Cell {
    /// The chunk's offset in elements, in a matrix with row stride `pitch`.
    #[inline(always)]
    pub fn offset(self, pitch: u32) -> usize {
        self.row as usize * pitch as usize + self.col as usize
    }

    #[inline(always)]
    pub fn in_row(self, row: u32) -> Self {
        Self { row, ..self }
    }

    /// Loads up to 8 elements.
    ///
    /// # Safety
    ///
    /// `matrix` is valid for reading `min(self.left, 8)` elements at `self.offset(pitch)`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load(self, matrix: *const bf16, pitch: u32) -> Chunk {
        // SAFETY: the caller's promise.
        unsafe { Chunk::load(matrix.wrapping_add(self.offset(pitch)), self.left) }
    }

    /// Stores `value(i)` as each of up to 8 elements.
    ///
    /// # Safety
    ///
    /// `matrix` is valid for writing `min(self.left, 8)` elements at `self.offset(pitch)`; no other thread uses them.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store(self, matrix: *mut bf16, pitch: u32, value: impl FnMut(usize) -> f32) {
        // SAFETY: the caller's promise.
        unsafe { Chunk::of(value).store(matrix.wrapping_add(self.offset(pitch)), self.left) }
    }
}
