use tilewright_dsl::prelude::*;

/// The block size along x and y.
pub const SIDE: u32 = 16;
/// An odd pitch puts a column's values in different banks.
const PITCH: u32 = SIDE + 1;
const LEN: usize = (SIDE * PITCH) as usize;

/// Each block computes a tile of D, from tiles of A and W that it loads into shared memory.
///
/// # Safety
///
/// `d` is valid for `m * n` elements and overlaps neither input. Blocks have [`SIDE`] by [`SIDE`] threads.
#[kernel]
pub unsafe fn shared_squares(shared: SharedMemory, a: &[bf16], w: &[bf16], d: *mut bf16, m: u32, n: u32, k: u32) {
    unsafe { multiply(shared, [a, w], d, [m, n, k], true) }
}

/// The tiled GEMM with a barrier missing, to show the simulator's report.
///
/// # Safety
///
/// This kernel has a race, so launch it only on the simulator.
#[kernel]
pub unsafe fn racy_squares(shared: SharedMemory, a: &[bf16], w: &[bf16], d: *mut bf16, m: u32, n: u32, k: u32) {
    unsafe { multiply(shared, [a, w], d, [m, n, k], false) }
}

#[inline(always)]
unsafe fn multiply(mut shared: SharedMemory, [a, w]: [&[bf16]; 2], d: *mut bf16, [m, n, k]: [u32; 3], waits: bool) {
    let (of_a, of_w) = (shared.array::<f32, LEN>(), shared.array::<f32, LEN>());
    let (x, y) = (thread::thread_idx_x(), thread::thread_idx_y());
    let (top, left) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE);
    let value = |matrix: &[bf16], row: u32, col: u32| {
        matrix.get(row as usize * k as usize + col as usize).filter(|_| col < k).map_or(0.0, |it| it.to_f32())
    };
    let mut sum = 0.0;
    // SAFETY: the indices are within the tiles, and a barrier lies between any thread's write and another's read.
    unsafe {
        for start in (0..k).step_by(SIDE as usize) {
            of_a.write(y * PITCH + x, value(a, top + y, start + x));
            of_w.write(y * PITCH + x, value(w, left + y, start + x));
            thread::sync_threads();
            for at in 0..SIDE {
                sum = math::fma(of_a.read(y * PITCH + at), of_w.read(x * PITCH + at), sum);
            }
            if waits {
                thread::sync_threads();
            }
        }
        if top + y < m && left + x < n {
            *d.add((top + y) as usize * n as usize + (left + x) as usize) = bf16::from_f32(sum);
        }
    }
}
