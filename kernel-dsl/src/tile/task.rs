//! A consumer's duty to sum a piece of work.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;

use super::block::Consumer;
use super::fix_up::{FixUp, Sums};
use super::fragments::Fragments;
use super::multiplier::Accumulators;
use super::output::{Claim, Output};
use super::schedule::Work;
use super::tiling::Tiling;
use crate::instruction::{note, warp};
use crate::misuse::{DRAINED_TWICE, DROPPED_TASK, Duty, NO_STAGE_TO_KEEP, NOT_DRAINED, refuse_if};

/// The duty to sum the stages of one [`Work`]. Only a schedule makes one.
#[must_use = "the tile is written, and the other consumer gets its turn, only through `finish`"]
pub struct Task<'a, T> {
    duty: Duty<DROPPED_TASK>,
    claim: Claim<'a, T>,
    /// The tasks that this consumer had before.
    pub(super) number: u32,
    /// The stages since its last that belong to the other consumer.
    pub(super) skipped: u32,
    /// A bit for each pipeline that has given it stages.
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
    pub(super) fn new(work: Work, [number, skipped]: [u32; 2], output: &Output, consumer: &Consumer<T>) -> Self {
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
    pub(super) fn consumer(&self) -> &Consumer<T> {
        &self.claim.consumer
    }

    #[inline(always)]
    pub(super) fn fragments(&self, values: T::Sums) -> Fragments<T> {
        self.claim.fragments(values)
    }

    /// Records that it takes its stages from the pipeline of this number.
    #[inline(always)]
    #[track_caller]
    pub(super) fn drains(&self, ring: u32) {
        refuse_if::<DRAINED_TWICE>(self.drained.get() & 1 << ring != 0);
        self.drained.set(self.drained.get() | 1 << ring);
    }

    /// Waits for an accumulator, or a tuple of them, and calls `store` with the sums over all of K: the [`Fragments`] of each.
    ///
    /// Each warp calls it for its own rows, unless they lie beyond the output. Under split-K several blocks have a task for
    /// one tile, and of their warps with the same rows only the last to finish calls it.
    #[inline(always)]
    #[track_caller]
    pub fn finish<A: Accumulators<T>>(mut self, accumulators: A, store: impl FnOnce(Claim<'_, T>, A::Sums)) {
        refuse_if::<NOT_DRAINED>(T::SPEC.ping_pong && self.drained.get() + 1 != 1 << self.consumer().rings);
        refuse_if::<NO_STAGE_TO_KEEP>(T::SPEC.is_portable() && self.drained.get() == 0);
        note::accumulators::<T, A::Sums>();
        self.consumer().pass_turn();
        // SAFETY: the whole warp holds the task. The stage is released below, and the sums are merged.
        let kept = unsafe { accumulators.kept_stage() };
        if let Some(kept) = &kept {
            self.claim.consumer.staging = kept.buffer(self.consumer());
        }
        // SAFETY: as above.
        let mut sums = unsafe { accumulators.wait(&self) };
        // A warp whose rows all lie beyond the output has nothing to do.
        let is_inside = sums.first().origin.row < sums.first().shape[0];
        if is_inside && (self.part()[2] == 1 || FixUp::merge(&self, self.consumer(), &mut sums)) {
            store(self.claim, sums);
        } else {
            self.claim.duty.done();
        }
        self.duty.done();
        // SAFETY: the whole warp holds the task. Unless it meets here, ptxas treats the loop over tiles as divergent.
        unsafe { warp::sync() };
        if let Some(kept) = kept {
            kept.release();
        }
    }
}
