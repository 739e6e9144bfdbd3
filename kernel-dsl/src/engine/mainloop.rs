//! The mainloop.

use crate::instruction::hint;
use crate::instruction::wgmma::Inputs;
use crate::tile::{
    Backlog, Block, Claim, Consumer, Drain, Fragments, Landed, Multiplier, Output, Scheduler, Slot, Stages, Tasks,
    Tiling, Work,
};

/// How operands reach shared memory.
pub trait Loader<T: Tiling> {
    /// What a stage holds.
    type Payload: Inputs;

    /// Fills a stage with one block of K for `work`.
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32);

    /// Asks the L2 for the start of a block's first work, while the stream's previous kernel ends.
    #[doc(hidden)]
    #[inline(always)]
    fn prefetch(&self, _work: &Work) {}

    /// Does the share of the producer's spare warps, if the tile has block scales.
    #[doc(hidden)]
    #[inline(always)]
    fn assist(&self, slot: Slot<T, Self::Payload>, _work: &Work, _k_block: u32) {
        slot.duty.done();
    }

    /// Turns what has landed into what the tensor cores read, if the tile rewrites its stages.
    #[doc(hidden)]
    #[inline(always)]
    fn rewrite(&self, _stage: Landed<T, Self::Payload>) {}
}

/// Computes the work that `scheduler` gives this block. Each consumer calls `prepare` once, for the function to which
/// it then hands each finished tile, and `zero` for the sums of each.
#[inline(always)]
pub fn mainloop<T: Tiling, M: Multiplier<T>, S: Scheduler, F: Fn(Claim<'_, T>, Fragments<T>)>(
    mut block: Block<T>,
    scheduler: S,
    loader: impl Loader<T>,
    output: Output,
    zero: impl Fn(&Consumer<T>) -> M,
    prepare: impl FnOnce(&Consumer<T>) -> F,
) {
    let (mut fill, drain) = block.pipeline();
    let (tiles, tasks) = block.schedule_by(scheduler, output);
    if const { T::SPEC.unified } {
        block.unify(|producer, consumer| {
            let mut backlog = Backlog::of(tiles);
            for _ in 1..hint::opaque(T::SPEC.stages) {
                hint::keep_loop_rolled();
                let (work, k_blocks) = backlog.take(1);
                if !k_blocks.is_empty() {
                    loader.load(fill.next(producer), &work, k_blocks.start);
                }
            }
            consume(consumer, tasks, drain, zero, prepare(consumer), |sums: &mut M, mut stages| {
                while stages.left() > 0 {
                    let (work, k_blocks) = backlog.take(stages.left());
                    let count = if k_blocks.is_empty() { stages.left() } else { k_blocks.end - k_blocks.start };
                    for k_block in k_blocks.start..k_blocks.start + count {
                        let stage = stages.take_one();
                        if !k_blocks.is_empty() {
                            loader.load(fill.next(producer), &work, k_block);
                        }
                        sums.mma(stage);
                    }
                }
            });
        });
    } else {
        let (mut relay, mut spare, relayed) = (drain.relay(), fill.twin(), tiles.clone());
        block.specialize_with(
            S::IS_COLLECTIVE,
            |producer| {
                if const { T::SPEC.is_turned() && T::SPEC.rows <= 32 && !T::SPEC.is_portable() && !S::IS_COLLECTIVE }
                    && let Some(work) = tiles.clone().next()
                {
                    loader.prefetch(&work);
                }
                for work in tiles {
                    for k_block in work.k_blocks() {
                        loader.load(fill.next(producer), &work, k_block);
                    }
                }
            },
            |warp| {
                for work in relayed {
                    for k_block in work.k_blocks() {
                        if const { T::SPEC.rewrites } {
                            relay.pass(warp, |stage| loader.rewrite(stage));
                        } else {
                            loader.assist(spare.next_slot(true), &work, k_block);
                        }
                    }
                }
            },
            |consumer| {
                consume(consumer, tasks, drain, zero, prepare(consumer), |sums: &mut M, stages| {
                    for stage in stages {
                        sums.mma(stage);
                    }
                });
            },
        );
    }
}

#[inline(always)]
fn consume<T: Tiling, M: Multiplier<T>, I: Inputs>(
    consumer: &Consumer<T>,
    tasks: Tasks<impl Scheduler>,
    mut drain: Drain<T, I>,
    zero: impl Fn(&Consumer<T>) -> M,
    store: impl Fn(Claim<'_, T>, Fragments<T>),
    mut multiply: impl FnMut(&mut M, Stages<'_, T, I>),
) {
    for task in tasks.all_of(consumer) {
        let mut sums = zero(consumer);
        sums.begin(&task);
        multiply(&mut sums, drain.stages(&task));
        task.finish(sums, &store);
    }
}
