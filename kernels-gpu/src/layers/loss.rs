//! Cross-entropy and its gradient, with one block per row.

use tilewright_dsl::instruction::{float, memory};
use tilewright_dsl::prelude::*;

use super::reduce::{block_sum, over_block};

/// The target that excludes a row: its loss and its gradient are 0.
pub const IGNORED: u32 = u32::MAX;

#[inline(always)]
fn for_each_col(cols: u32, mut work: impl FnMut(u32)) {
    let mut col = thread::thread_idx_x();
    while col < cols {
        work(col);
        col += thread::block_dim_x();
    }
}

/// Writes each row's loss, and `weight` times its gradient.
///
/// # Safety
///
/// The grid has one block of whole warps per row. `logits` and `gradient` hold `cols` elements per row, and `targets`
/// and `losses` one. Each target is below `cols` or is [`IGNORED`]. `losses` and `gradient` overlap no other argument.
#[kernel]
pub unsafe fn cross_entropy(
    mut shared: SharedMemory,
    logits: *const f32,
    logits_pitch: u64,
    cols: u32,
    targets: *const u32,
    weight: f32,
    losses: *mut f32,
    gradient: *mut bf16,
    gradient_pitch: u64,
) {
    let row = thread::block_idx_x() as usize;
    // SAFETY: the caller's promise.
    unsafe {
        let logit = |col: u32| memory::load_global(logits.add(row * logits_pitch as usize + col as usize));
        let (target, mut largest, mut sum) = (memory::load_global(targets.add(row)), f32::NEG_INFINITY, 0.0);
        for_each_col(cols, |col| largest = largest.max(logit(col)));
        let largest = over_block(&mut shared, largest, f32::NEG_INFINITY, f32::max);
        for_each_col(cols, |col| sum += math::exp(logit(col) - largest));
        let sum = block_sum(&mut shared, sum);
        let (inverse, counts) = (1.0 / sum, target != IGNORED);
        for_each_col(cols, |col| {
            let derivative =
                math::fma(math::exp(logit(col) - largest), inverse, if col == target { -1.0 } else { 0.0 });
            let to = gradient.add(row * gradient_pitch as usize + col as usize);
            memory::store_global(to, bf16::from_f32(if counts { weight * derivative } else { 0.0 }));
        });
        if thread::thread_idx_x() == 0 {
            let loss = if counts {
                math::fma(float::log2_approx(sum), core::f32::consts::LN_2, largest - logit(target))
            } else {
                0.0
            };
            memory::store_global(losses.add(row), loss);
        }
    }
}
