//! The stage that an accumulator has multiplied last, and has not released yet.
//!
//! An `mma.sync` tile keeps its task's last stage as the staging buffer of its store, because separate buffers would cost
//! a GPU with 99 KB of shared memory a whole stage.

use core::marker::PhantomData;

use super::block::Consumer;
use super::stages::{Release, Stage};
use crate::instruction::warp::{self, WARPGROUP_THREADS};
use crate::instruction::{SharedAddr, barrier, system};
use crate::tensor::tiling::{BUFFER_BYTES, Tiling};

/// The last named barrier, so that the first ones stay free for a kernel's author.
const KEPT_STAGE_BARRIER: u32 = 15;

pub(crate) struct LastStage<T> {
    data: SharedAddr,
    pub release: Release<T>,
}

/// The stage that an `mma.sync` tile is stored through.
pub struct KeptStage<T> {
    stage: LastStage<T>,
    /// False for an accumulator that was given no pipeline's last stage.
    exists: bool,
}

impl<T: Tiling> LastStage<T> {
    /// A placeholder until the first stage, which must not be released.
    #[inline(always)]
    pub fn none(staging: SharedAddr) -> Self {
        Self { data: staging, release: Release(SharedAddr(0), PhantomData) }
    }

    /// Records `stage`, which has been multiplied, in place of the stage before it.
    #[inline(always)]
    pub fn replace<P>(&mut self, stage: Stage<T, P>) {
        (self.data, self.release) = (stage.data, stage.release);
        stage.duty.done();
    }

    /// The stage to store the tile through, or `None` on `sm_90a`, where a tile has staging buffers of its own.
    /// `exists` says whether the accumulator still holds the stage.
    #[inline(always)]
    pub fn keep(&self, exists: bool) -> Option<KeptStage<T>> {
        let stage = Self { data: self.data, release: Release(self.release.0, PhantomData) };
        if const { T::SPEC.uses_mma_sync() } { Some(KeptStage { stage, exists }) } else { None }
    }
}

impl<T: Tiling> KeptStage<T> {
    /// Keeps one of two accumulators' stages, and releases the other.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, after its last read of both stages.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller has finished reading `other`, which is dropped if it is released here.
        unsafe { other.stage.release.arrive_if(self.exists & other.exists) };
        if self.exists { self } else { other }
    }

    /// Waits until every consumer warp has read the stage, and returns this warp's staging buffer in it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn buffer(&self, consumer: &Consumer<T>) -> SharedAddr {
        system::trap_if(!self.exists); // An `sm_80` tile is stored through its last stage, so a task must have one.
        // SAFETY: every consumer finishes every task.
        unsafe { barrier::sync_some(KEPT_STAGE_BARRIER, T::SPEC.consumers * WARPGROUP_THREADS) };
        self.stage.data + consumer.tile_warp() * BUFFER_BYTES
    }

    /// Releases the stage after the store.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn release(self) {
        // SAFETY: a task calls it once, after its warp has stored the tile and synchronised.
        unsafe {
            if const { T::SPEC.uses_tma() } {
                // The store has written to the stage, and TMA writes to it next.
                barrier::fence_async_proxy();
                warp::sync();
            }
            self.stage.release.arrive_if(true);
            // Unless the warp reconverges here, ptxas treats the loop over tiles as divergent.
            warp::sync();
        }
    }
}
