//! Block-wide reductions, in a deterministic order.

use tilewright_dsl::instruction::warp;
use tilewright_dsl::prelude::*;

const MAX_WARPS: usize = 32;

#[inline(always)]
unsafe fn over_warp(mut value: f32, combine: &impl Fn(f32, f32) -> f32) -> f32 {
    for step in 0..warp::LANES.ilog2() {
        // SAFETY: the caller guarantees that the whole warp makes this call.
        value = combine(value, f32::from_bits(unsafe { warp::shuffle_xor(value.to_bits(), 1 << step) }));
    }
    value
}

/// Reduces `value` over the block, and returns the result to every thread. `neutral` is the identity of `combine`.
///
/// # Safety
///
/// The block size is a multiple of 32, and every thread of the block makes this call exactly once.
#[inline(always)]
pub(super) unsafe fn over_block(
    shared: &mut SharedMemory,
    value: f32,
    neutral: f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (of_warps, warps) = (shared.array::<f32, MAX_WARPS>(), thread::block_dim_x() / warp::LANES);
    let (own_warp, lane) = (thread::thread_idx_x() / warp::LANES, thread::thread_idx_x() % warp::LANES);
    // SAFETY: the caller's promise. Each element has one writer.
    unsafe {
        let of_warp = over_warp(value, &combine);
        if warps == 1 {
            return of_warp;
        }
        if lane == 0 {
            of_warps.write(own_warp, of_warp);
        }
        thread::sync_threads();
        let other = of_warps.read(lane.min(warps - 1));
        over_warp(if lane < warps { other } else { neutral }, &combine)
    }
}

/// # Safety
///
/// The block size is a multiple of 32, and every thread of the block makes this call exactly once.
#[inline(always)]
pub(super) unsafe fn block_sum(shared: &mut SharedMemory, value: f32) -> f32 {
    // SAFETY: the caller's promise.
    unsafe { over_block(shared, value, 0.0, |a, b| a + b) }
}
