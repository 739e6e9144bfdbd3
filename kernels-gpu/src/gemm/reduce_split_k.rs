//! The split-K reduction kernel: sums a GEMM's partial results, with the output elements divided among all SMs.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;

/// Consecutive elements per vector load.
pub const WIDTH: u32 = 4;
/// Output elements per block.
pub const ELEMENTS: u32 = 32 * WIDTH;
/// The required block size.
pub const THREADS: u32 = 32 * WARPS;

/// Warp `w` sums K-splits `w`, `w + WARPS`, and so on.
const WARPS: u32 = WIDTH;
/// The number of loads that a thread keeps in flight.
const BATCH: u32 = 9;

/// `to[row, col] = Σ from[split, row, col]`. The order of the additions is fixed.
///
/// # Safety
///
/// `from` is a 16-byte-aligned, contiguous \[splits, rows, pitch\], with `pitch >= cols` a multiple of [`WIDTH`]. `to`
/// is a valid, strided \[rows, cols\] that does not overlap it. The grid covers `rows * pitch`, which is below 2^31.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
pub unsafe fn reduce_split_k<T: Float>(
    mut shared: SharedMemory,
    from: *const f32,
    splits: u32,
    rows: u32,
    cols: u32,
    pitch: u32,
    to: *mut T,
    row_stride: u64,
    col_stride: u64,
) {
    let partial = shared.array::<f32, { (WARPS * ELEMENTS) as usize }>();
    let (thread, first) = (thread::thread_idx_x(), thread::block_idx_x() * ELEMENTS);
    let (warp, mine, len) = (thread / 32, thread % 32 * WIDTH, rows * pitch);
    let mut sums = [-0.0; WIDTH as usize];
    for batch in 0..splits.div_ceil(WARPS * BATCH) {
        let mut loaded = [sums; BATCH as usize];
        for index in 0..BATCH {
            let split = (batch * BATCH + index) * WARPS + warp;
            let at = from.wrapping_add(split as usize * len as usize + (first + mine) as usize).cast();
            // SAFETY: the predicate keeps the load inside `from`.
            loaded[index as usize] =
                unsafe { memory::load_global_vector_if((split < splits) & (first + mine < len), at) };
        }
        for terms in loaded {
            sums = core::array::from_fn(|index| sums[index] + terms[index]);
        }
    }
    let (row, col) = ((first + thread) / pitch.max(1), (first + thread) % pitch.max(1));
    // SAFETY: each thread writes its own shared elements before the barrier, and the store's predicate checks bounds.
    unsafe {
        for index in 0..WIDTH {
            partial.write(warp * ELEMENTS + mine + index, sums[index as usize]);
        }
        thread::sync_threads();
        let total = (0..WARPS).fold(-0.0, |total, warp| total + partial.read(warp * ELEMENTS + thread));
        let at = to.wrapping_add((u64::from(row) * row_stride + u64::from(col) * col_stride) as usize);
        memory::store_global_if((row < rows) & (col < cols), at, T::from_f32(total));
    }
}
