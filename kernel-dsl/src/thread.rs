//! Per-thread kernels: thread indices, the block barrier, shuffles and `mma.sync`.

pub use crate::instruction::special::{
    block_dim_x, block_dim_y, block_dim_z, block_idx_x, block_idx_y, block_idx_z, grid_dim_x, grid_dim_y, grid_dim_z,
    thread_idx_x, thread_idx_y, thread_idx_z,
};
use crate::instruction::{barrier, mma, warp};

/// A thread's index in the whole grid. No other thread can obtain it, so it grants access to one element of a
/// [`DisjointSlice`](crate::DisjointSlice).
#[derive(Clone, Copy)]
pub struct ThreadIndex(usize);

impl ThreadIndex {
    /// The index as a number.
    #[inline(always)]
    pub fn get(self) -> usize {
        self.0
    }
}

#[inline(always)]
fn block_threads() -> u32 {
    block_dim_x() * block_dim_y() * block_dim_z()
}

/// This thread's linear index in the grid. It is unique in launches of two and three dimensions too.
#[inline(always)]
pub fn index_1d() -> ThreadIndex {
    let row = block_idx_z() * grid_dim_y() + block_idx_y();
    let block = row as usize * grid_dim_x() as usize + block_idx_x() as usize;
    let thread = (thread_idx_z() * block_dim_y() + thread_idx_y()) * block_dim_x() + thread_idx_x();
    ThreadIndex(block * block_threads() as usize + thread as usize)
}

/// The threads in the grid.
#[inline(always)]
pub fn count() -> usize {
    grid_dim_x() as usize * (grid_dim_y() * grid_dim_z()) as usize * block_threads() as usize
}

/// `__shfl_xor_sync()`: the `value` of the lane whose number differs from this one's in the bits of `lanes`.
///
/// All 32 lanes of the warp must reach the same call. The types cannot check that; the simulator does.
#[inline(always)]
#[track_caller]
pub fn shuffle_xor(value: f32, lanes: u32) -> f32 {
    // SAFETY: a lane that misses the call can hang the warp or leave an arbitrary number, and any bits are an `f32`.
    f32::from_bits(unsafe { warp::shuffle_xor(value.to_bits(), lanes) })
}

/// `mma.sync.m16n8k16`: adds the product of a 16x16 and a 16x8 matrix of `bf16` to `sums`. Each word holds two values
/// that are neighbours along K, and the lanes hold the fragments as the PTX ISA lays them out.
///
/// All 32 lanes of the warp must reach the same call. The types cannot check that; the simulator does.
#[inline(always)]
#[track_caller]
pub fn mma_bf16(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
    // SAFETY: a lane that misses the call can hang the warp or leave arbitrary numbers, and any bits are an `f32`.
    unsafe { mma::multiply_bf16(sums, a, b) }
}

/// `__syncthreads()`: waits for every thread of the block, and orders their memory accesses.
///
/// All threads must reach the same call. The types cannot check that; the simulator does.
#[inline(always)]
#[track_caller]
pub fn sync_threads() {
    // SAFETY: a barrier that some threads miss can hang or fail to order, and only unsafe code relies on the order.
    unsafe { barrier::sync_block() }
}
