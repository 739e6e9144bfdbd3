//! The stage that an accumulator has multiplied last, and has not released yet.
//!
//! An `sm_80` tile keeps its task's last stage as the staging buffer of its store, because separate buffers would cost a
//! GPU with 99 KB of shared memory a whole stage.

use super::block::Consumer;
use super::stages::{Release, Stage};
use crate::instruction::{SharedAddr, barrier, system, warp};
use crate::tensor::tiling::{BUFFER_BYTES, Tiling, WARPGROUP_THREADS};

/// The last of the named barriers, which leaves the first ones to a kernel's author.
const KEPT_STAGE_BARRIER: u32 = 15;

/// An accumulator's hold on its latest stage.
pub struct HeldStage<T> {
    data: SharedAddr,
    pub(crate) release: Release<T>,
    /// Whether the accumulator still has to release the stage.
    pub(crate) is_held: bool,
}

impl<T: Tiling> HeldStage<T> {
    /// The state before the first stage. An accumulator that is sure to end with its task's last stage sets `is_held`
    /// from the start, so that the flag is a constant.
    #[inline(always)]
    pub(crate) fn new(staging: SharedAddr, is_held: bool) -> Self {
        Self { data: staging, release: Release::none(), is_held }
    }

    /// Records `stage`, which has been multiplied, in place of the stage before it.
    #[inline(always)]
    pub(crate) fn replace<P>(&mut self, stage: Stage<T, P>) {
        (self.data, self.release) = (stage.data, stage.release);
        stage.duty.done();
    }

    /// The stage to store the tile through, or `None` on `sm_90a`, where a tile has staging buffers of its own.
    #[inline(always)]
    pub(crate) fn kept(&self) -> Option<Self> {
        T::SPEC.is_portable().then(|| Self { release: Release(self.release.0, self.release.1), ..*self })
    }

    /// Keeps one of two accumulators' stages, and releases the other.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, after its last read of both stages.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller has finished reading `other`, which is dropped if it is released here.
        unsafe { other.release.arrive_if(self.is_held & other.is_held) };
        if self.is_held { self } else { other }
    }

    /// Waits until every consumer warp has read the stage, and returns this warp's staging buffer in it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn buffer(&self, consumer: &Consumer<T>) -> SharedAddr {
        system::trap_if(!self.is_held); // An `sm_80` tile is stored through its last stage, so a task must have one.
        // SAFETY: every consumer finishes every task.
        unsafe { barrier::sync_some(KEPT_STAGE_BARRIER, T::SPEC.consumers * WARPGROUP_THREADS) };
        self.data + consumer.tile_warp() * BUFFER_BYTES
    }

    /// Releases the stage after the store.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn release(self) {
        // SAFETY: a task calls it once, after its warp has stored the tile and synchronised.
        unsafe {
            self.release.arrive_if(true);
            // Unless the warp reconverges here, ptxas treats the loop over tiles as divergent.
            warp::sync();
        }
    }
}
