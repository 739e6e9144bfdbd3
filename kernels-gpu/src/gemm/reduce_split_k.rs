//! The split-K reduction kernel: sums a GEMM's partial results, with the output elements divided among all SMs.

use tilewright_dsl::Divisor;
use tilewright_dsl::instruction::system::fail_if;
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

/// `to[row, col] = Σ from[split, row * pitch + col]`. The order of the additions is fixed.
///
/// `from` is contiguous and 16-byte-aligned, `pitch` is a multiple of [`WIDTH`], and the grid covers a split's elements.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
pub fn reduce_split_k<T: Float>(mut shared: SharedMemory, from: View<f32, 2>, pitch: Divisor, to: Scatter<T, 2>) {
    let (thread, first) = (thread::thread_idx_x() % THREADS, thread::block_idx_x() * ELEMENTS);
    let ([splits, _], warp) = (from.shape(), thread / 32);
    let Some(vectors) = from.vectors::<{ WIDTH as usize }>() else {
        return fail_if(true, c"the partial sums are not aligned");
    };
    let mut sums = [0.0; WIDTH as usize];
    for batch in 0..splits.div_ceil(WARPS * BATCH) {
        let mut loaded = [sums; BATCH as usize];
        for index in 0..BATCH {
            loaded[index as usize] =
                vectors.load([(batch * BATCH + index) * WARPS + warp, first / WIDTH + thread % 32]);
        }
        for terms in loaded {
            sums = core::array::from_fn(|index| sums[index] + terms[index]);
        }
    }
    let mut buffer = shared.buffer::<f32, { (WARPS * ELEMENTS) as usize }>();
    let partial = buffer.fill(|partial| (0..WIDTH).for_each(|at| partial.set(thread * WIDTH + at, sums[at as usize])));
    let total = (0..WARPS).fold(-0.0, |total, warp| total + partial.at(warp * ELEMENTS + thread));
    to.store(pitch.divide(first + thread).into(), T::from_f32(total));
}
