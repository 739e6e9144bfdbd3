//! The mainloop.

use crate::instruction::hint;
use crate::instruction::wgmma::Inputs;
use crate::tile::{Block, Claim, Consumer, Drain, Fragments, Multiplier, Output, Scheduler, Slot, Tasks, Tiling, Work};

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
pub fn mainloop<T: Tiling, M: Multiplier<T>, S: Scheduler, F: Fn(Claim<'_, T>, Fragments<T>)>(
    mut block: Block<T>,
    scheduler: S,
    loader: impl Loader<T>,
    output: Output,
    prepare: impl FnOnce(&Consumer<T>) -> F,
) {
    let (mut fill, drain) = block.pipeline();
    let (tiles, tasks) = block.schedule_by(scheduler, output);
    if const { T::SPEC.unified } {
        block.unify(|producer, consumer| {
            let mut stages = tiles.stages();
            let mut load_next = || {
                if let Some((work, k_block)) = stages.next() {
                    loader.load(fill.next(producer), &work, k_block);
                }
            };
            for _ in 1..hint::opaque(T::SPEC.stages) {
                hint::keep_loop_rolled();
                load_next();
            }
            consume::<T, M, _>(consumer, tasks, drain, prepare(consumer), load_next);
        });
    } else {
        block.specialize_with(
            S::IS_COLLECTIVE,
            |producer| {
                for work in tiles {
                    for k_block in work.k_blocks() {
                        loader.load(fill.next(producer), &work, k_block);
                    }
                }
            },
            |consumer| consume::<T, M, _>(consumer, tasks, drain, prepare(consumer), || {}),
        );
    }
}

#[inline(always)]
fn consume<T: Tiling, M: Multiplier<T>, I: Inputs>(
    consumer: &Consumer<T>,
    tasks: Tasks<impl Scheduler>,
    mut drain: Drain<T, I>,
    store: impl Fn(Claim<'_, T>, Fragments<T>),
    mut before_stage: impl FnMut(),
) {
    for task in tasks.of(consumer) {
        let mut sums = M::zero(consumer);
        for stage in drain.stages(&task) {
            before_stage();
            sums.mma(stage);
        }
        task.finish(sums, &store);
    }
}
