//! Tile kernels that gather an operand, map A, or take several pairs of operands; and a family of `i8`.

use tilewright_dsl::prelude::*;

use crate::accumulators::{Anywhere, Turns};

tile! {
    /// Gathers A, and multicasts B.
    pub GathersA = { shape: [64, 64], stages: 3, cluster: [2, 1], schedule: PingPong, gather: A };
    /// Gathers B, and multicasts A.
    pub GathersB = { shape: [128, 192], stages: 2, cluster: [1, 2], gather: B };
}

macro_rules! gathering {
    ($($(#[$doc:meta])* $name:ident: $tile:ident, $a:ty, $b:ty;)*) => {$(
        $(#[$doc])*
        #[kernel(for T in [$tile, Anywhere])]
        pub fn $name<T: Tiling>(mut block: Block<T>, a: $a, b: $b, d: Output) {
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
                        drain.stages(&task).for_each(|stage| sums.mma(stage));
                        task.finish(sums, |tile, sums| tile.store(sums));
                    }
                },
            );
        }
    )*};
}

gathering! {
    /// D = A B, with A gathered along M.
    along_m: GathersA, Gathered<Lhs<f16, RowMajor>>, Rhs<f16, RowMajor>;
    /// With A gathered along K.
    along_k: GathersA, Gathered<Lhs<bf16, ColMajor>>, Rhs<bf16, ColMajor>;
    /// With B gathered along N.
    along_n: GathersB, Lhs<e4m3, RowMajor>, Gathered<Rhs<e4m3, ColMajor>>;
}

/// D = F B, where F is A times its row's number modulo 3, plus its column's number modulo 7.
#[kernel(for T in [Turns, Anywhere], for L in [RowMajor, ColMajor])]
pub fn mapped<T: Tiling, L: Layout>(mut block: Block<T>, a: Lhs<bf16, L>, b: Rhs<bf16, ColMajor>, d: Output)
where
    Lhs<bf16, L>: Multiplies<Rhs<bf16, ColMajor>>,
{
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                tile.k_blocks().for_each(|k| fill.next(producer).load(a.tile(&tile, k), b.tile(&tile, k)));
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                for (stage, k) in drain.stages(&task).zip(task.k_blocks()) {
                    sums.mma_map_a(stage, a.tile(&task, k), |value, at| {
                        value * (at.row % 3) as f32 + (at.col % 7) as f32
                    });
                }
                task.finish(sums, |tile, sums| tile.store(sums));
            }
        },
    );
}

/// D = A B + X W, in two accumulators that are added at the end. Each pair has its own K and its own pipeline.
#[kernel(for T in [Turns, Anywhere])]
pub fn uneven_pairs<T: Tiling>(
    mut block: Block<T>,
    a: Lhs<f16, RowMajor>,
    b: Rhs<f16, ColMajor>,
    x: Lhs<bf16, RowMajor>,
    w: Rhs<bf16, ColMajor>,
    d: Output,
) {
    let (mut fill_b, mut drain_b) = block.pipeline_for([a.depth()]);
    let (mut fill_w, mut drain_w) = block.pipeline_for([x.depth()]);
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks_within(a.depth()) {
                    fill_b.next(producer).load(a.tile(&tile, k), b.tile(&tile, k));
                }
                for k in tile.k_blocks_within(x.depth()) {
                    fill_w.next(producer).load(x.tile(&tile, k), w.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let (mut first, mut second) = (Accumulator::zero(consumer), Accumulator::zero(consumer));
                drain_b.stages(&task).for_each(|stage| first.mma(stage));
                drain_w.stages(&task).for_each(|stage| second.mma(stage));
                task.finish((first, second), |tile, (first, second)| tile.store(first.zip(second, |a, b| a + b)));
            }
        },
    );
}

gemm! {
    /// Sums of `i8`, with no epilogue.
    pub Integers {
        inputs: [(i8, i8)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 32], stages: 3 }, { shape: [64, 64], arch: sm_80 }],
    }
}
