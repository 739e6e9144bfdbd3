//! The mainloop.

use crate::instruction::wgmma::Inputs;
use crate::tile::{Block, Claim, Consumer, Fragments, Multiplier, Output, Scheduler, Slot, Tiling, Work};

/// How operands reach shared memory.
pub trait Loader<T: Tiling> {
    /// What a stage holds.
    type Payload: Inputs;

    /// Fills a stage with one block of K for `work`.
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32);
}

/// Computes the work that `scheduler` gives this block. Each consumer calls `prepare` once, for the function to which
/// it then hands each finished tile.
#[inline(always)]
pub fn mainloop<T: Tiling, M: Multiplier<T>, F: Fn(Claim<'_, T>, Fragments<T>)>(
    mut block: Block<T>,
    scheduler: impl Scheduler,
    loader: impl Loader<T>,
    output: Output,
    prepare: impl FnOnce(&Consumer<T>) -> F,
) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, tasks) = block.schedule_by(scheduler, output);
    block.specialize(
        |producer| {
            for work in tiles {
                for k_block in work.k_blocks() {
                    loader.load(fill.next(producer), &work, k_block);
                }
            }
        },
        |consumer| {
            let store = prepare(consumer);
            for task in tasks.of(consumer) {
                let mut sums = M::zero(consumer);
                for stage in drain.stages(&task) {
                    sums.mma(stage);
                }
                task.finish(sums, &store);
            }
        },
    );
}
