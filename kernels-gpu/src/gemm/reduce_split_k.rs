//! Adds up the parts of a product that was cut into many along K, with every SM taking a share of the elements.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;

/// The neighbours in a row that a thread loads at once.
pub const WIDTH: u32 = 4;
/// The elements that a block sums.
pub const ELEMENTS: u32 = 32 * WIDTH;
/// The threads that a block must have.
pub const THREADS: u32 = 32 * WARPS;

/// They take the planes in turn.
const WARPS: u32 = WIDTH;
/// The loads that a thread has in flight.
const BATCH: u32 = 9;

/// `to[row, col] = Σ from[plane, row, col]`. The order of the additions is fixed.
///
/// # Safety
///
/// `from` is row-major and 16-aligned, with `pitch` columns: a multiple of [`WIDTH`], and at least `cols`. Both are live,
/// and do not overlap. A plane has under 2^31 elements, and the grid covers them.
#[kernel(for T in [f32, f16, bf16, e4m3, e5m2])]
#[allow(clippy::too_many_arguments, reason = "a kernel's parameters are flat")]
pub unsafe fn reduce_split_k<T: Float>(
    mut shared: SharedMemory,
    from: *const f32,
    planes: u32,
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
    for batch in 0..planes.div_ceil(WARPS * BATCH) {
        let mut loaded = [sums; BATCH as usize];
        for index in 0..BATCH {
            let plane = (batch * BATCH + index) * WARPS + warp;
            let at = from.wrapping_add(plane as usize * len as usize + (first + mine) as usize).cast();
            // SAFETY: only what is inside a plane is read.
            loaded[index as usize] =
                unsafe { memory::load_global_vector_if((plane < planes) & (first + mine < len), at) };
        }
        for terms in loaded {
            sums = core::array::from_fn(|index| sums[index] + terms[index]);
        }
    }
    let (row, col) = ((first + thread) / pitch.max(1), (first + thread) % pitch.max(1));
    // SAFETY: each thread writes its own elements before the barrier, and stores only one that is inside the output.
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
