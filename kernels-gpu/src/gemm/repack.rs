//! Copies a matrix with any strides into one that TMA can read.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;

/// The side of the square tile that one block copies.
pub const SIDE: u32 = 64;
/// The required block size.
pub const THREADS: u32 = 256;

const LINES_A_PASS: u32 = THREADS / SIDE;
const PASSES: u32 = SIDE / LINES_A_PASS;
/// The padding avoids bank conflicts when a tile is accessed by column.
const STAGED_PITCH: u32 = SIDE + 4;

/// `to[row * pitch + col] = from[row * row_stride + col * col_stride]` for each matrix of a batch.
///
/// Each tile passes through shared memory, so that reads follow the source's smaller stride and writes are coalesced.
///
/// # Safety
///
/// `from` is valid as \[batch, rows, cols\] at its strides, and `to` as a contiguous \[batch, rows, pitch\]. They do
/// not overlap. The grid has one block of [`THREADS`] threads for each tile.
#[kernel(for T in [u8, u16, u32])]
pub unsafe fn repack<T: Element>(
    mut shared: SharedMemory,
    from: *const T,
    to: *mut T,
    rows: u32,
    cols: u32,
    row_stride: u64,
    col_stride: u64,
    batch_stride: u64,
    pitch: u64,
) {
    let staged = shared.array::<T, { (SIDE * STAGED_PITCH) as usize }>();
    let across = cols.div_ceil(SIDE).max(1);
    let squares = (rows.div_ceil(SIDE) * across).max(1);
    let (batch, square) = (u64::from(thread::block_idx_x() / squares), thread::block_idx_x() % squares);
    let (top, left) = (square / across * SIDE, square % across * SIDE);
    let from = from.wrapping_add((batch * batch_stride) as usize);
    let to = to.wrapping_add((batch * u64::from(rows) * pitch) as usize);
    let (line, along) = (thread::thread_idx_x() / SIDE, thread::thread_idx_x() % SIDE);
    let read_place = |pass: u32| {
        let line = line + pass * LINES_A_PASS;
        if col_stride <= row_stride { (line, along) } else { (along, line) }
    };

    // Out-of-range indices are clamped to the edge, so that no load needs a branch and all are in flight together.
    let mut values = [T::default(); PASSES as usize];
    for pass in 0..PASSES {
        let (row, col) = read_place(pass);
        let (row, col) = ((top + row).min(rows - 1), (left + col).min(cols - 1));
        let offset = u64::from(row) * row_stride + u64::from(col) * col_stride;
        // SAFETY: the element is inside the source.
        values[pass as usize] = unsafe { memory::load_global(from.add(offset as usize)) };
    }
    for pass in 0..PASSES {
        let (row, col) = read_place(pass);
        // SAFETY: each element of the shared tile has one writer.
        unsafe { staged.write(row * STAGED_PITCH + col, values[pass as usize]) };
    }
    thread::sync_threads();
    for pass in 0..PASSES {
        let (row, col) = (line + pass * LINES_A_PASS, along);
        if top + row < rows && left + col < cols {
            let offset = u64::from(top + row) * pitch + u64::from(left + col);
            // SAFETY: the whole tile was written before the barrier, and the element is inside the destination.
            unsafe { memory::store_global(to.add(offset as usize), staged.read(row * STAGED_PITCH + col)) };
        }
    }
}
