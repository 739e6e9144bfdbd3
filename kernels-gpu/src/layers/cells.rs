//! A grid with a thread for every eight columns of a matrix.

use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Divisor, Plain};

/// A matrix's shape.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cells {
    row_chunks: Divisor,
    /// The threads that the grid's x must cover.
    pub count: u32,
    pub rows: u32,
    pub cols: u32,
}

// SAFETY: it is made of integers of 32 bits.
unsafe impl Plain for Cells {}

/// A thread's chunk.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub row: u32,
    pub col: u32,
    /// The columns from here to the end of the row.
    pub left: u32,
}

impl Cells {
    /// The most chunks, and the most columns.
    pub const MOST: usize = (1 << 31) - 1024;

    /// `None` beyond [`Self::MOST`].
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
    /// Its place in a matrix whose rows are `pitch` apart.
    #[inline(always)]
    pub fn offset(self, pitch: u32) -> usize {
        self.row as usize * pitch as usize + self.col as usize
    }

    /// The same columns of another row.
    #[inline(always)]
    pub fn in_row(self, row: u32) -> Self {
        Self { row, ..self }
    }

    /// # Safety
    ///
    /// The matrix is live, and has this chunk.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load(self, matrix: *const bf16, pitch: u32) -> Chunk {
        // SAFETY: the caller's promise.
        unsafe { Chunk::load(matrix.wrapping_add(self.offset(pitch)), self.left) }
    }

    /// # Safety
    ///
    /// The matrix is live, and this chunk of it is this thread's alone.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store(self, matrix: *mut bf16, pitch: u32, value: impl FnMut(usize) -> f32) {
        // SAFETY: the caller's promise.
        unsafe { Chunk::of(value).store(matrix.wrapping_add(self.offset(pitch)), self.left) }
    }
}
