use tilewright_dsl::prelude::*;

tile! {
    /// For Hopper.
    pub LoraTile = { shape: [128, 256], stages: 4, cluster: [2, 1] };
    /// For every GPU from Ampere on.
    pub PortableLoraTile = { shape: [128, 128], arch: sm_80 };
}

/// y = x W + down U, where `down` is x times the adapter's first matrix and its scale, so its K is the adapter's rank.
#[kernel(for T in [LoraTile, PortableLoraTile])]
pub fn lora<T: Tiling>(
    mut block: Block<T>,
    x: Lhs<bf16, RowMajor>,
    weight: Rhs<bf16, ColMajor>,
    down: Lhs<bf16, RowMajor>,
    up: Rhs<bf16, ColMajor>,
    y: Output,
) {
    let (mut fill, mut drain) = block.pipeline_for([x.depth(), down.depth()]);
    let (tiles, tasks) = block.schedule(y);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks_within(x.depth()) {
                    fill.next(producer).load(x.tile(&tile, k), weight.tile(&tile, k));
                }
                for k in tile.k_blocks_within(down.depth()) {
                    fill.next(producer).load(down.tile(&tile, k), up.tile(&tile, k));
                }
            }
        },
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                for stage in drain.stages(&task) {
                    sums.mma(stage);
                }
                task.finish(sums, |tile, sums| tile.store(sums));
            }
        },
    );
}
