use tilewright_dsl::prelude::*;

tile! {
    /// For 256 filters or more.
    pub ManyFilters = { shape: [128, 256], stages: 4, cluster: [2, 1], gather: A };
    /// For fewer.
    pub FewFilters = { shape: [128, 128], cluster: [2, 1], schedule: PingPong, gather: A };
    /// For every GPU from Ampere on.
    pub PortableFilters = { shape: [128, 128], arch: sm_80 };
}

/// A forward convolution of NHWC images, with any stride, padding and dilation, as an implicit GEMM.
#[kernel(for T in [ManyFilters, FewFilters, PortableFilters])]
pub fn conv<T: Tiling>(mut block: Block<T>, x: Im2col<bf16>, filters: Rhs<bf16, ColMajor>, y: Output) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(y);
    block.specialize(
        |producer| {
            for tile in tiles {
                for k in tile.k_blocks() {
                    fill.next(producer).load(x.tile(&tile, k), filters.tile(&tile, k));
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
