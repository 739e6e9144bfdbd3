//! The host's side of the tutorial's steps.

use tilewright::{Grid, Result, Stream, Tensor, bf16};

use crate::steps::per_thread::per_thread;
use crate::steps::shared::{SIDE, shared_tiles};
use crate::steps::small_tile::small_tile;
use crate::tiles::matmul;

/// The steps' names, in order.
pub const STEPS: [&str; 4] = ["per_thread", "shared_tiles", "small_tile", "matmul"];

/// Queues D = A Wᵀ by one of the [`STEPS`]. All three are row-major.
pub fn step(name: &str, stream: &Stream, [a, w, d]: [&Tensor; 3]) -> Result<()> {
    let (device, [m, n, k]) = (stream.device(), [a.shape()[0], w.shape()[0], a.shape()[1]].map(|size| size as u32));
    match name {
        "per_thread" => device.kernel::<per_thread>()?.on(stream).run((a, w, d, n, k)),
        "shared_tiles" => {
            let grid = Grid::new([n.div_ceil(SIDE), m.div_ceil(SIDE)], [SIDE, SIDE]);
            device.kernel::<shared_tiles<17>>()?.on(stream).launch(grid, (a, w, d))
        }
        "small_tile" => device.kernel::<small_tile>()?.on(stream).run((a, &w.t(), d)),
        _ => device.kernel::<matmul<bf16>>()?.on(stream).run((a, &w.t(), d, None, None)),
    }
}
