use tilewright_dsl::prelude::*;

/// The block size along x and y.
pub const SIDE: u32 = 16;
const LEN: usize = 17 * SIDE as usize;

/// Each block computes a tile of D, from tiles of A and W that it loads into shared memory.
///
/// A `PITCH` of 17 puts a column's values in different banks. One of 15 is a mistake, to show the simulator's report.
#[kernel(for PITCH in [17, 15])]
pub fn shared_tiles<const PITCH: u32>(
    mut shared: SharedMemory,
    a: View<bf16, 2>,
    w: View<bf16, 2>,
    d: Scatter<bf16, 2>,
) {
    let (mut of_a, mut of_w) = (shared.buffer::<f32, LEN>(), shared.buffer::<f32, LEN>());
    let (x, y) = (thread::thread_idx_x(), thread::thread_idx_y());
    let (top, left) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE);
    let mut sum = 0.0;
    for start in (0..a.shape()[1]).step_by(SIDE as usize) {
        let of_a = of_a.fill(|tile| tile.set(y * PITCH + x, a.load([top + y, start + x]).to_f32()));
        let of_w = of_w.fill(|tile| tile.set(y * PITCH + x, w.load([left + y, start + x]).to_f32()));
        for at in 0..SIDE {
            sum = of_a.at(y * PITCH + at).mul_add(of_w.at(x * PITCH + at), sum);
        }
    }
    d.store([top + y, left + x], bf16::from_f32(sum));
}
