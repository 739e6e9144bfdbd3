//! Tile kernels with several accumulators, or several pipelines.

use tilewright_dsl::prelude::*;

tile! {
    /// One consumer.
    pub Narrow = { shape: [64, 32], stages: 3 };
    /// Two consumers, which take tiles in turn, in a cluster.
    pub Turns = { shape: [64, 64], stages: 3, schedule: PingPong, cluster: [2, 1] };
    /// Two consumers, with 128 sums a thread in all.
    pub Wide = { shape: [128, 128], stages: 2 };
    /// For any GPU.
    pub Anywhere = { shape: [64, 64], stages: 3, arch: sm_80 };
}

#[inline(always)]
fn gate_and_up<T: Tiling, M: Multiplier<T>, E: Operand>(
    mut block: Block<T>,
    (x, [gate, up]): (Lhs<E, RowMajor>, [Rhs<E, ColMajor>; 2]),
    [y, saved]: [Output; 2],
) where
    Lhs<E, RowMajor>: Multiplies<Rhs<E, ColMajor>>,
{
    let (mut fill_gate, mut drain_gate) = block.pipeline();
    let (mut fill_up, mut drain_up) = block.pipeline();
    let (tiles, tasks) = block.schedule(y);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks() {
                    fill_gate.next(producer).load(x.tile(&tile, k), gate.tile(&tile, k));
                    fill_up.next(producer).load(x.tile(&tile, k), up.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let (mut gate, mut up) = (M::zero(consumer), M::zero(consumer));
                for (of_gate, of_up) in drain_gate.stages(&task).zip(drain_up.stages(&task)) {
                    gate.mma(of_gate);
                    up.mma(of_up);
                }
                task.finish((gate, up), |tile, (gate, up)| {
                    tile.store_beside(&saved, &up);
                    tile.store(gate.zip(up, |gate, up| math::relu(gate) * up));
                });
            }
        },
    );
}

/// y = ReLU(x G) * (x U), and `saved` = x U.
#[kernel(for T in [Narrow, Turns, Wide, Anywhere])]
pub fn gated<T: Tiling>(
    block: Block<T>,
    x: Lhs<bf16, RowMajor>,
    gate: Rhs<bf16, ColMajor>,
    up: Rhs<bf16, ColMajor>,
    y: Output,
    saved: Output,
) {
    gate_and_up::<T, Accumulator<T>, _>(block, (x, [gate, up]), [y, saved]);
}

/// The same, with promoted sums.
#[kernel]
pub fn gated_fp8(
    block: Block<Narrow>,
    x: Lhs<e4m3, RowMajor>,
    gate: Rhs<e4m3, ColMajor>,
    up: Rhs<e4m3, ColMajor>,
    y: Output,
    saved: Output,
) {
    gate_and_up::<_, PromotedAccumulator<_>, _>(block, (x, [gate, up]), [y, saved]);
}

/// D = A B, with every other stage in a second accumulator.
#[kernel]
pub fn shared_out(mut block: Block<Anywhere>, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, ColMajor>, d: Output) {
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
                let (mut even, mut odd) = (Accumulator::zero(consumer), Accumulator::zero(consumer));
                let mut stages = drain.stages(&task);
                while let Some(stage) = stages.next() {
                    even.mma(stage);
                    if let Some(stage) = stages.next() {
                        odd.mma(stage);
                    }
                }
                task.finish((even, odd), |tile, (even, odd)| tile.store(even.zip(odd, |even, odd| even + odd)));
            }
        },
    );
}

/// D = A B + X W, in one accumulator. A stage holds twice as much of K of the first pair as of the second.
#[kernel(for T in [Narrow, Anywhere])]
pub fn two_pairs<T: Tiling>(
    mut block: Block<T>,
    a: Lhs<e4m3, RowMajor>,
    b: Rhs<e4m3, ColMajor>,
    x: Lhs<bf16, RowMajor>,
    w: Rhs<bf16, ColMajor>,
    d: Output,
) {
    let (mut fill_b, mut drain_b) = block.pipeline();
    let (mut fill_w, mut drain_w) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                tile.k_blocks().for_each(|k| fill_b.next(producer).load(a.tile(&tile, k), b.tile(&tile, k)));
                tile.k_blocks().for_each(|k| fill_w.next(producer).load(x.tile(&tile, k), w.tile(&tile, k)));
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                drain_b.stages(&task).for_each(|stage| sums.mma(stage));
                drain_w.stages(&task).for_each(|stage| sums.mma(stage));
                task.finish(sums, |tile, sums| tile.store(sums));
            }
        },
    );
}

/// Its consumer takes only its first task and so many of that one's stages, and multiplies only the first.
#[kernel]
pub fn hasty(mut block: Block<Narrow>, taken: u32, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, ColMajor>, d: Output) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                tile.k_blocks().for_each(|k| fill.next(producer).load(a.tile(&tile, k), b.tile(&tile, k)));
            }
        },
        |consumer| {
            for task in tasks.of(consumer).take(1) {
                let mut sums = Accumulator::zero(consumer);
                let mut stages = drain.stages(&task);
                if let Some(stage) = stages.next() {
                    sums.mma(stage);
                }
                stages.take(taken as usize - 1).for_each(drop);
                task.finish(sums, |tile, sums| tile.store(sums));
            }
        },
    );
}

/// Each stage is loaded from one block of K earlier, so the first lies before the matrices. C is added from its pairs.
#[kernel]
pub fn lagging(mut block: Block<Anywhere>, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, ColMajor>, d: Output, c: Spread) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks().map(|k| k.wrapping_sub(1)) {
                    fill.next(producer).load(a.tile(&tile, k), b.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                drain.stages(&task).for_each(|stage| sums.mma(stage));
                task.finish(sums, |tile, sums| {
                    let sums = c.apply_pairs(&tile, sums, |sum, c| sum + c);
                    tile.store_runs(sums, false, |run| run.values.fill(f32::NAN));
                });
            }
        },
    );
}
