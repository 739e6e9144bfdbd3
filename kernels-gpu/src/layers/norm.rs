//! LayerNorm and RMSNorm, with a block to a row. Later passes over a row find it in the L1.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed, Plain};

use super::cells::Cell;
use super::reduce::block_sum;

/// Floats travel as their bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub cols: u32,
    /// Whether a row's mean is taken from it, as in LayerNorm.
    pub centres: u32,
    pub epsilon: u32,
    /// What is added to each gain: 0 or 1.
    pub gain_offset: u32,
}

// SAFETY: it is made of integers of 32 bits.
unsafe impl Plain for Job {}

/// Runs `work` on each of this thread's chunks of its block's row.
#[inline(always)]
fn for_each_cell(cols: u32, mut work: impl FnMut(Cell)) {
    let mut col = thread::thread_idx_x() * Chunk::LEN;
    while col < cols {
        work(Cell { row: thread::block_idx_x(), col, left: cols - col });
        col += thread::block_dim_x() * Chunk::LEN;
    }
}

/// Writes each row's mean and inverse deviation to `moments`, and the normalised row to `y` if that is given.
///
/// # Safety
///
/// There is a block of whole warps for each row. All are live, and what is written overlaps nothing. `bias` may be left out.
#[kernel]
pub unsafe fn normalize(
    mut shared: SharedMemory,
    x: *const bf16,
    gain: *const bf16,
    bias: *const bf16,
    y: *mut bf16,
    moments: *mut f32,
    job: Packed<Job>,
) {
    let Job { cols, centres, epsilon, gain_offset } = job.get();
    // SAFETY: the caller's promise.
    unsafe {
        let (mut sum, mut squares) = (0.0, 0.0);
        if centres != 0 {
            for_each_cell(cols, |cell| {
                let x = cell.load(x, cols);
                (0..8).for_each(|index| sum += x.get(index));
            });
        }
        let mean = block_sum(&mut shared, sum) / cols as f32;
        for_each_cell(cols, |cell| {
            let x = cell.load(x, cols);
            for index in 0..8 {
                let centred = if (index as u32) < cell.left { x.get(index) - mean } else { 0.0 };
                squares = math::fma(centred, centred, squares);
            }
        });
        let inverse = 1.0 / math::sqrt(block_sum(&mut shared, squares) / cols as f32 + f32::from_bits(epsilon));
        let (thread, moments) = (thread::thread_idx_x(), moments.add(2 * thread::block_idx_x() as usize));
        memory::store_global_if(
            thread < 2,
            moments.wrapping_add(thread as usize),
            if thread == 0 { mean } else { inverse },
        );
        if y.is_null() {
            return;
        }
        for_each_cell(cols, |cell| {
            let (x, gain) = (cell.load(x, cols), cell.load(gain, 0));
            let bias = if bias.is_null() { Chunk::default() } else { cell.load(bias, 0) };
            cell.store(y, cols, |index| {
                math::fma(
                    (x.get(index) - mean) * inverse,
                    gain.get(index) + f32::from_bits(gain_offset),
                    bias.get(index),
                )
            });
        });
    }
}

/// The gradient of x, to which `skipped` is added if it is given: what a residual connection brings.
///
/// # Safety
///
/// There is a block of whole warps for each row. All are live, and `dx` overlaps nothing.
#[kernel]
pub unsafe fn normalize_gradient(
    mut shared: SharedMemory,
    x: *const bf16,
    gain: *const bf16,
    moments: *const f32,
    dy: *const bf16,
    skipped: *const bf16,
    dx: *mut bf16,
    job: Packed<Job>,
) {
    let Job { cols, centres, gain_offset, .. } = job.get();
    // SAFETY: the caller's promise.
    unsafe {
        let moments = moments.add(2 * thread::block_idx_x() as usize);
        let (mean, inverse) = (memory::load_global(moments), memory::load_global(moments.add(1)));
        // For each value of a chunk: the normalised x, and the gradient of that.
        let terms = |cell: Cell| {
            let (x, dy, gain) = (cell.load(x, cols), cell.load(dy, cols), cell.load(gain, 0));
            move |index: usize| {
                ((x.get(index) - mean) * inverse, dy.get(index) * (gain.get(index) + f32::from_bits(gain_offset)))
            }
        };
        let (mut sum, mut along) = (0.0, 0.0);
        for_each_cell(cols, |cell| {
            let terms = terms(cell);
            for index in 0..8 {
                let (unit, derivative) = terms(index);
                (sum, along) = (sum + derivative, math::fma(derivative, unit, along));
            }
        });
        let shift = block_sum(&mut shared, if centres != 0 { sum } else { 0.0 }) / cols as f32;
        let along = block_sum(&mut shared, along) / cols as f32;
        for_each_cell(cols, |cell| {
            let skipped = if skipped.is_null() { Chunk::default() } else { cell.load(skipped, cols) };
            let terms = terms(cell);
            cell.store(dx, cols, |index| {
                let (unit, derivative) = terms(index);
                math::fma(math::fma(-unit, along, derivative - shift), inverse, skipped.get(index))
            });
        });
    }
}
