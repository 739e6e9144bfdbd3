use tilewright_dsl::prelude::*;

tile! { Small = { shape: [64, 64] }; }

#[kernel]
fn product(mut block: Block<Small>, a: Lhs<bf16, RowMajor>, b: Rhs<bf16, ColMajor>, d: Output) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule(d);
    block.specialize(
        |producer| tiles.into_iter().for_each(|tile| fill.next(producer).load(a.tile(&tile, 0), b.tile(&tile, 0))),
        |consumer| {
            for task in tasks.of(consumer) {
                let mut sums = Accumulator::zero(consumer);
                drain.stages(&task).for_each(|stage| sums.mma(stage));
                let partial = tilewright_dsl::tile::Accumulators::wait(sums, |_| unreachable!());
                task.finish(Accumulator::zero(consumer), |tile, _| tile.store(partial));
            }
        },
    );
}

fn main() {}
