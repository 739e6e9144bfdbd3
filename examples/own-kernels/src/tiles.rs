use tilewright_dsl::prelude::*;

tile! {
    /// Two blocks, one above the other, share each tile of B. In each, one consumer stores while the other multiplies.
    pub Square = { shape: [128, 128], cluster: [2, 1], schedule: PingPong };
}

/// D = A B, times two scales.
#[kernel(for T in [bf16, e4m3])]
pub fn matmul<T: Operand>(
    mut block: Block<Square>,
    a: Lhs<T, RowMajor>,
    b: Rhs<T, ColMajor>,
    d: Output,
    scale_a: Scale,
    scale_b: Scale,
) where
    Lhs<T, RowMajor>: Multiplies<Rhs<T, ColMajor>>,
{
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
            let scale = scale_a.get(consumer) * scale_b.get(consumer);
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                for stage in drain.stages(&task) {
                    sums.mma(stage);
                }
                task.finish(sums, |tile, sums| tile.store(sums.scaled(scale)));
            }
        },
    );
}
