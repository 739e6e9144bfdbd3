use tilewright_dsl::prelude::*;

tile! { Small = { shape: [64, 16], stages: 2, schedule: PingPong }; }

#[kernel]
fn product(mut block: Block<Small>, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, ColMajor>, d: Output, e: Output, n: u32) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks() {
                    let slot = fill.next(producer);
                    slot.load(a.tile(&tile, k), b.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                for stage in drain.stages(&task) { sums.mma(stage); }
                task.finish(sums, |tile, sums| tile.store(sums));
            }
        },
    );
}
