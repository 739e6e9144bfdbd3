//! The producer's and the consumers' loops over tiles and K blocks.

use crate::instruction::hint;
use crate::instruction::wgmma::Inputs;
use crate::mma::multiplier::Multiplier;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::spare_warps::{Idle, SpareWarps};
use crate::pipeline::stages::{Drain, Slot, SpareWork, Stages, spare_warps};
use crate::schedule::work::{Backlog, Scheduler, Work};
use crate::store::claim::Claim;
use crate::task::Tasks;
use crate::tensor::fragments::Fragments;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// How operands reach shared memory.
pub trait Loader<T: Tiling> {
    /// What a stage holds.
    type Payload: Inputs;
    /// Whether the producer calls [`prefetch`](Self::prefetch). Most GEMMs are slower with it.
    const PREFETCHES: bool = false;

    /// Fills a stage with one block of K for `work`.
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32);

    /// Prefetches the start of a block's first work into the L2, while the stream's previous kernel is still running.
    #[inline(always)]
    fn prefetch(&self, _work: &Work) {}
}

/// Computes the work that `scheduler` gives this block. Each consumer calls `zero` for each tile's accumulator. It
/// calls `prepare` once, to get the epilogue function that it applies to each finished tile.
#[inline(always)]
pub fn mainloop<T: Tiling, M: Multiplier<T>, S: Scheduler, F: Fn(Claim<'_, T>, Fragments<T>)>(
    block: Block<T>,
    scheduler: S,
    loader: impl Loader<T>,
    output: Output,
    zero: impl Fn(&Consumer<T>) -> M,
    prepare: impl FnOnce(&Consumer<T>) -> F,
) {
    mainloop_with(block, scheduler, &loader, &Idle, output, |consumer, _| zero(consumer), prepare);
}

/// As [`mainloop`], with work for the producer's `spare` warps, and an accumulator that may depend on its tile.
#[inline(always)]
pub(super) fn mainloop_with<T, M, S, L, W, F>(
    mut block: Block<T>,
    scheduler: S,
    loader: &L,
    spare: &W,
    output: Output,
    zero: impl Fn(&Consumer<T>, &Work) -> M,
    prepare: impl FnOnce(&Consumer<T>) -> F,
) where
    T: Tiling,
    M: Multiplier<T>,
    S: Scheduler,
    L: Loader<T>,
    W: SpareWarps<T, L::Payload>,
    F: Fn(Claim<'_, T>, Fragments<T>),
{
    let (mut fill, drain) = block.pipeline_with(W::WORK);
    let (is_whole_warp, has_spare_work) = const { (S::GROUP_AXIS.is_some(), !matches!(W::WORK, SpareWork::None)) };
    let mut spare_fill = fill.fork();
    let multiply = |sums: &mut M, stages: Stages<'_, T, L::Payload>| {
        for stage in stages {
            sums.mma(stage);
        }
    };
    block.producer_stays = true;
    if const { T::SPEC.is_dynamic } {
        let (dispatcher, posted) = block.dispatch(scheduler, W::WORK);
        let (tiles, tasks) = block.schedule_by(posted.clone(), output);
        block.specialize_with(
            false,
            |producer| {
                posted.produce(producer, |work, k_block| loader.load(fill.next(producer), work, k_block));
                fill.wait_until_released();
            },
            Some(|warp| {
                if warp == spare_warps::<T>() {
                    dispatcher.run();
                } else if has_spare_work {
                    for work in tiles {
                        spare.serve(&mut spare_fill, warp, &work);
                    }
                }
            }),
            |consumer| consume(consumer, tasks, drain, zero, prepare(consumer), multiply),
        );
        return;
    }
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
                        // After the schedule's end it loads stages that are never read, which spares each stage a branch.
                        sums.mma_and_load(stage, || fill.next(producer), |slot| loader.load(slot, &work, k_block));
                    }
                }
            });
        });
    } else {
        let spare_tiles = tiles.clone();
        block.specialize_with(
            is_whole_warp,
            |producer| {
                // A grouped scheduler knows no work until the previous kernel has written the group sizes.
                if const { L::PREFETCHES && S::GROUP_AXIS.is_none() }
                    && let Some(work) = tiles.clone().next()
                {
                    loader.prefetch(&work);
                }
                for work in tiles {
                    for k_block in work.k_blocks() {
                        loader.load(fill.next(producer), &work, k_block);
                    }
                }
                fill.wait_until_released();
            },
            has_spare_work.then_some(|warp| {
                for work in spare_tiles {
                    spare.serve(&mut spare_fill, warp, &work);
                }
            }),
            |consumer| consume(consumer, tasks, drain, zero, prepare(consumer), multiply),
        );
    }
}

#[inline(always)]
fn consume<T: Tiling, M: Multiplier<T>, I: Inputs>(
    consumer: &Consumer<T>,
    tasks: Tasks<impl Scheduler>,
    mut drain: Drain<T, I>,
    zero: impl Fn(&Consumer<T>, &Work) -> M,
    store: impl Fn(Claim<'_, T>, Fragments<T>),
    mut multiply: impl FnMut(&mut M, Stages<'_, T, I>),
) {
    if M::ISSUES_IN_TURN {
        consumer.begin_issue_order();
    }
    for task in tasks.all_of(consumer) {
        let mut sums = zero(consumer, &task);
        multiply(&mut sums, drain.stages(&task));
        task.finish(sums, &store);
    }
    if M::ISSUES_IN_TURN {
        consumer.end_issue_order();
    }
}
