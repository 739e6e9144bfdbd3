//! A `#[kernel]` of each level, for the typed launcher.

use tilewright_dsl::prelude::*;

/// y = a x + y.
#[kernel]
pub fn axpy(a: f32, x: &[f32], mut y: DisjointSlice<f32>) {
    for (index, y) in y.iter_mut() {
        *y = math::fma(a, x[index], *y);
    }
}

/// Each thread writes its block and its place there, one hexadecimal digit for each axis.
#[kernel]
pub fn whereabouts(mut places: DisjointSlice<u32>) {
    let block = thread::block_idx_z() << 8 | thread::block_idx_y() << 4 | thread::block_idx_x();
    let within = thread::thread_idx_z() << 8 | thread::thread_idx_y() << 4 | thread::thread_idx_x();
    if let Some(place) = places.get_mut(thread::index_1d()) {
        *place = block << 12 | within;
    }
}

/// Conditions that cargo and the build script set, as either side sees them.
pub const CONDITIONS: [bool; 4] = [cfg!(feature = "on"), cfg!(feature = "off"), cfg!(debug_assertions), cfg!(scripted)];

/// Writes [`CONDITIONS`].
#[kernel]
pub fn conditions(mut seen: DisjointSlice<u32>) {
    seen.iter_mut().for_each(|(index, seen)| *seen = CONDITIONS[index].into());
}

tile! {
    /// The tile of `shifted_product`.
    pub Small = { shape: [64, 64], stages: 3 };
    /// The same for any GPU.
    pub Portable = { shape: [64, 64], stages: 3, arch: sm_80 };
}

/// D = A B + shift.
#[kernel(for T in [Small, Portable])]
pub fn shifted_product<T: Tiling>(
    mut block: Block<T>,
    shift: f32,
    a: Lhs<bf16, RowMajor>,
    b: Rhs<bf16, RowMajor>,
    d: Output,
) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks() {
                    fill.next(producer).load(a.tile(&tile, k), b.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                for stage in drain.stages(&task) {
                    sums.mma(stage);
                }
                task.finish(sums, |tile, sums| tile.store(sums.map(|sum, _| sum + shift)));
            }
        },
    );
}
