//! LayerNorm and RMSNorm, with one block per row. Later passes over a row hit in L1.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Packed, Plain};

use super::cells::Cell;
use super::reduce::block_sum;

/// A norm's parameters. `epsilon` and `gain_offset` are the bits of an `f32`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub cols: u32,
    /// Whether to subtract each row's mean, as LayerNorm does.
    pub centres: u32,
    pub epsilon: u32,
    /// The constant added to each gain: 0.0 or 1.0.
    pub gain_offset: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Job {}

#[inline(always)]
fn for_each_cell(cols: u32, mut work: impl FnMut(Cell)) {
    let mut col = thread::thread_idx_x() * Chunk::LEN;
    while col < cols {
        work(Cell { row: thread::block_idx_x(), col, left: cols - col });
        col += thread::block_dim_x() * Chunk::LEN;
    }
}

/// Writes each row's mean and reciprocal standard deviation to `moments`, and the normalised row to `y` unless null.
///
/// # Safety
///
/// The grid has one block of whole warps per row. `x` and `y` hold `job.cols` elements per row, and `moments` two.
/// `gain` and `bias` hold `job.cols`. `y` and `bias` may be null. `y` and `moments` overlap no other argument.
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

/// Writes the gradient of `x` to `dx`, adding `skipped`, the gradient from a residual connection, unless that is null.
///
/// # Safety
///
/// The grid has one block of whole warps per row. `x`, `dy`, `dx` and any `skipped` hold `job.cols` elements per row,
/// and `moments` two. `gain` holds `job.cols`. `dx` overlaps no other argument.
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
        // For each element of a chunk: the normalised x, and the gradient with respect to it.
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
