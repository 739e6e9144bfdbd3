//! Tasks: a consumer's view of the work that the scheduler assigns.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::{Deref, Range};

use crate::instruction::{note, system, warp};
use crate::misuse::{DRAINED_TWICE, DROPPED_TASK, Duty, NO_STAGE_TO_KEEP, NOT_DRAINED, SECOND_SCHEDULE, refuse_if};
use crate::mma::multiplier::Accumulators;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::stages::{Drain, Stages};
use crate::schedule::persistent::Persistent;
use crate::schedule::split_k::fix_up::{FixUp, PartialSums};
use crate::schedule::split_k::in_cluster;
use crate::schedule::work::{Scheduler, Tiles, Work};
use crate::store::claim::Claim;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// The obligation to multiply the stages of one [`Work`] and finish its tile. Only a schedule makes one.
#[must_use = "the tile is written, and the other consumer gets its turn, only through `finish`"]
pub struct Task<'a, T> {
    duty: Duty<DROPPED_TASK>,
    claim: Claim<'a, T>,
    /// The number of tasks that this consumer had before.
    number: u32,
    /// In ping-pong, the K blocks of the other consumer's task since this consumer's previous one.
    skipped: Range<u32>,
    /// A bit for each pipeline that has given this task stages.
    drained: Cell<u32>,
}

impl<T> Deref for Task<'_, T> {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        &self.claim.work
    }
}

impl<T: Tiling> Task<'_, T> {
    #[inline(always)]
    fn new(work: Work, (number, skipped): (u32, Range<u32>), output: &Output, consumer: &Consumer<T>) -> Self {
        let claim = Claim {
            work,
            output: output.alias(),
            consumer: consumer.alias(),
            duty: Duty,
            stored: Cell::new(0),
            role: PhantomData,
        };
        Self { duty: Duty, claim, number, skipped, drained: Cell::new(0) }
    }

    #[inline(always)]
    fn consumer(&self) -> &Consumer<T> {
        &self.claim.consumer
    }

    #[inline(always)]
    #[track_caller]
    fn drains(&self, ring: u32) {
        refuse_if::<DRAINED_TWICE>(self.drained.get() & 1 << ring != 0);
        self.drained.set(self.drained.get() | 1 << ring);
    }

    /// Waits for an accumulator, or a tuple of them, and calls `store` with the `Fragments` of each over all of K.
    ///
    /// Each warp calls `store` for its own rows, unless they lie beyond the output. Under split-K this runs the fix-up:
    /// several blocks have a task for one tile, and of their warps with the same rows only the last calls `store`.
    #[inline(always)]
    #[track_caller]
    pub fn finish<A: Accumulators<T>>(mut self, accumulators: A, store: impl FnOnce(Claim<'_, T>, A::Sums)) {
        refuse_if::<NOT_DRAINED>(T::SPEC.ping_pong && self.drained.get() + 1 != 1 << self.consumer().rings);
        refuse_if::<NO_STAGE_TO_KEEP>(T::SPEC.uses_mma_sync() && self.drained.get() == 0);
        note::accumulators::<A::Sums>();
        self.consumer().pass_turn();
        // SAFETY: the whole warp holds the task. The kept stage is released below, and the fix-up merges any K-splits.
        let kept = unsafe { accumulators.kept_stage() };
        if let Some(kept) = &kept {
            self.claim.consumer.staging = kept.buffer(self.consumer());
        }
        // SAFETY: as above.
        let mut sums = unsafe {
            accumulators.wait(
                #[inline(always)]
                |values| self.claim.fragments(values),
            )
        };
        // A warp whose rows all lie beyond the output has nothing to do.
        let is_inside = sums.first().origin.row < sums.first().shape[0];
        let Consumer { workspace, ring, .. } = *self.consumer();
        let is_total = if in_cluster::is_launched::<T>() {
            // SAFETY: every warp of the tile finishes the task. Only a family has such a tile, and so one accumulator.
            unsafe {
                in_cluster::merge(ring, (self.consumer().tile_warp(), is_inside), sums.first_mut(), A::INTEGERS != 0)
            }
        } else {
            is_inside
                && (self.split().count == 1
                    || FixUp::merge(&self, workspace, self.consumer().warp(), &mut sums, A::INTEGERS))
        };
        if is_total {
            sums.convert_integers(A::INTEGERS);
            store(self.claim, sums);
        } else {
            self.claim.duty.done();
        }
        self.duty.done();
        // SAFETY: the whole warp holds the task. Unless it reconverges here, ptxas treats the tile loop as divergent.
        unsafe { warp::sync() };
        if let Some(kept) = kept {
            kept.release();
        }
        if in_cluster::is_launched::<T>() {
            // SAFETY: this warp has called `merge`.
            unsafe { in_cluster::leave() };
        }
    }
}

impl<T: Tiling, P> Drain<T, P> {
    /// Yields a task's stages, waiting until each is full. A task calls this once on each pipeline.
    #[inline(always)]
    #[track_caller]
    pub fn stages(&mut self, task: &Task<'_, T>) -> Stages<'_, T, P> {
        task.drains(self.number);
        if T::SPEC.ping_pong {
            self.ring.skip(self.count(task.skipped.clone()));
        }
        task.consumer().wait_for_turn(task.number);
        self.take(self.count(task.stage_range()))
    }
}

/// The consumers' view of a schedule. It owns the output.
pub struct Tasks<S>(S, Output);

/// Traps if a consumer stops before its last task. That would leave tiles unwritten, and non-zero arrival counters for
/// the stream's next launch.
struct End {
    is_reached: bool,
}

impl End {
    #[inline(always)]
    fn reach_if(&mut self, is_reached: bool) {
        self.is_reached = is_reached;
    }
}

impl Drop for End {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(!self.is_reached); // A consumer must take all its tasks: a block has many tiles.
    }
}

impl<S: Scheduler> Tasks<S> {
    /// This consumer's tasks, in the producer's order: all of them, or in ping-pong every other one. The kernel traps
    /// if the consumer stops before their end.
    #[inline(always)]
    #[track_caller]
    pub fn of<T: Tiling>(self, consumer: &Consumer<T>) -> impl Iterator<Item = Task<'_, T>> {
        let (mut tasks, mut end) = (self.all_of(consumer), End { is_reached: false });
        core::iter::from_fn(move || {
            let task = tasks.next();
            end.reach_if(task.is_none());
            task
        })
    }

    /// As [`of`](Self::of), without the check, for which the engine's largest tiles have no register to spare.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn all_of<T: Tiling>(self, consumer: &Consumer<T>) -> impl Iterator<Item = Task<'_, T>> {
        let (Self(mut scheduler, output), consumer) = (self, consumer.alias());
        let mut taken = 0;
        core::iter::from_fn(move || {
            let follows_the_other = T::SPEC.ping_pong && (taken > 0 || consumer.index() > 0);
            let mut next_work = || {
                let work = scheduler.next_work();
                if let (None, Some(first)) = (work, scheduler.first_unused_row().filter(|_| output.is_stored != 0)) {
                    output.zero_rows(first, &consumer);
                }
                work
            };
            let skipped = if follows_the_other { next_work()?.stage_range() } else { 0..0 };
            let task = Task::new(next_work()?, (taken, skipped), &output, &consumer);
            taken += 1;
            Some(task)
        })
    }
}

impl<T: Tiling> Block<T> {
    /// Assigns the tiles of `output` to blocks with the persistent scheduler. A kernel has one schedule.
    #[inline(always)]
    #[track_caller]
    pub fn schedule(&mut self, output: Output) -> (Tiles<Persistent<T>>, Tasks<Persistent<T>>) {
        self.schedule_by(self.persistent(), output)
    }

    /// Assigns the tiles of `output` to blocks with `scheduler`.
    #[inline(always)]
    #[track_caller]
    pub fn schedule_by<S: Scheduler>(&mut self, scheduler: S, output: Output) -> (Tiles<S>, Tasks<S>) {
        refuse_if::<SECOND_SCHEDULE>(self.is_scheduled);
        self.is_scheduled = true;
        (Tiles(scheduler.clone()), Tasks(scheduler, output))
    }

    /// The persistent scheduler, with the rasterisation and split-K that the launch chose.
    #[inline(always)]
    pub fn persistent(&self) -> Persistent<T> {
        Persistent::new(self.partition)
    }
}
