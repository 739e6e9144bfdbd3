//! The ring of stages between the producer and the consumers.
//!
//! Each stage has two mbarriers. `full` ends a phase when the stage's bytes have landed, and `empty` when every
//! warp of the cluster that multiplies it is done: a peer's multicast writes into this block's stage too.
//!
//! A tile that rewrites its stages has a third, `landed`, for the bytes. `full` then waits for the rewriting warps.

use core::marker::PhantomData;

use super::block::{Block, Consumer, Producer, lane};
use super::strips::BUFFER_BYTES;
use super::task::Task;
use super::tiling::{Tiling, WARPGROUP_THREADS, WARPGROUP_WARPS};
use crate::cursor::{Cursor, Place};
use crate::instruction::{SharedAddr, barrier, mbarrier, special, system, warp};
use crate::misuse::{DROPPED_SLOT, Duty};

/// The last of the named barriers, which leaves the first ones to a kernel's author.
const KEPT_STAGE_BARRIER: u32 = 15;

/// The producer's warps that issue no TMA copies.
pub(super) const REWRITING_WARPS: u32 = WARPGROUP_WARPS - 1;

/// The next stage of a tile's ring.
#[inline(always)]
fn advance<T: Tiling>(cursor: &mut Cursor) -> Place {
    cursor.advance(T::SPEC.stages, T::SPEC.stage_bytes())
}

/// The barrier that a stage's bytes are counted on.
#[inline(always)]
fn landed<T: Tiling>(stage: Place) -> SharedAddr {
    stage.full + 2 * u32::from(T::SPEC.rewrites) * T::SPEC.stages * mbarrier::BYTES
}

/// The producer's end of a pipeline that carries `P`.
pub struct Fill<T, P> {
    cursor: Cursor,
    /// Whether it has waited for the stream's previous kernel, which it does as late as it can.
    may_read: bool,
    payload: PhantomData<(T, P)>,
}

/// The consumers' end of a pipeline that carries `P`.
pub struct Drain<T, P> {
    cursor: Cursor,
    /// Which of the block's pipelines it is.
    ring: u32,
    payload: PhantomData<(T, P)>,
}

/// The rewriting warps' place in a pipeline that carries `P`.
pub(crate) struct Relay<T, P>(Cursor, PhantomData<(T, P)>);

/// A stage whose copies have landed, as one of the rewriting warps has it.
#[doc(hidden)]
pub struct Landed<T, P> {
    pub(super) data: SharedAddr,
    pub(super) warp: u32,
    payload: PhantomData<(T, P)>,
}

/// An empty stage, which the producer must load.
#[must_use = "the consumers wait for this stage until it is loaded"]
pub struct Slot<T, P> {
    pub(super) data: SharedAddr,
    pub(super) landed: SharedAddr,
    pub(super) is_whole_warp: bool,
    pub(crate) duty: Duty<DROPPED_SLOT>,
    payload: PhantomData<(T, P)>,
}

/// A full stage, which an accumulator must take. It does not borrow the pipeline, because at full speed one stage
/// is still being read when the next is taken.
#[must_use = "the producer waits for this stage until an accumulator has multiplied it"]
pub struct Stage<T, P> {
    pub(super) data: SharedAddr,
    pub(super) release: Release<T>,
    /// The stages that follow in its task. As a `bool`, it would also encode an `Option`, at a cost in the mainloop.
    pub(super) left: u32,
    pub(super) duty: Unread,
    payload: PhantomData<P>,
}

/// The duty to multiply a stage. It is checked as the kernel runs, as the optimiser cannot always prove that the stages of two
/// pipelines end together.
pub(super) struct Unread;

impl Unread {
    #[inline(always)]
    pub fn done(self) {
        core::mem::forget(self);
    }
}

impl Drop for Unread {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(true); // Every stage must go to an accumulator, or the producer would wait for ever.
    }
}

/// A portable task's last stage, through which its tile then leaves. Buffers of their own would cost a small GPU a
/// whole stage.
pub struct KeptStage<T> {
    data: SharedAddr,
    release: Release<T>,
    /// False for an accumulator that was given no pipeline's last stage.
    exists: bool,
}

/// The duty to hand a stage back to the producers.
pub(super) struct Release<T>(SharedAddr, PhantomData<T>);

impl<T: Tiling> Block<T> {
    /// Makes a ring with the tile's number of stages. What it carries is inferred from its use.
    #[inline(always)]
    #[track_caller]
    pub fn pipeline<P>(&mut self) -> (Fill<T, P>, Drain<T, P>) {
        let count = T::SPEC.stages;
        let stages = self.shared.allocate(count * T::SPEC.stage_bytes(), 1024);
        let barriers =
            self.shared.allocate((2 + u32::from(T::SPEC.rewrites)) * count * mbarrier::BYTES, mbarrier::BYTES);
        let start = Cursor::new(stages, barriers);
        if special::thread_idx_x() == 0 {
            let readers = T::SPEC.tile_warps() * T::SPEC.cluster_blocks();
            let copiers = if T::SPEC.scales.is_some() { REWRITING_WARPS * warp::LANES } else { 0 };
            let mut cursor = start;
            for _ in 0..count {
                let stage = advance::<T>(&mut cursor);
                // SAFETY: the memory is newly allocated, and no role can use it before `specialize`'s barrier.
                unsafe {
                    mbarrier::init(
                        landed::<T>(stage),
                        if T::SPEC.is_portable() { WARPGROUP_THREADS } else { 1 + copiers },
                    );
                    if T::SPEC.rewrites {
                        mbarrier::init(stage.full, REWRITING_WARPS);
                    }
                    mbarrier::init(stage.empty, readers);
                }
            }
        }
        let drain = Drain { cursor: start, ring: self.rings, payload: PhantomData };
        self.rings += 1;
        (Fill { cursor: start, may_read: false, payload: PhantomData }, drain)
    }
}

impl<T: Tiling, P> Fill<T, P> {
    /// Waits until the next stage is empty.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, producer: &Producer<T>) -> Slot<T, P> {
        if const { T::SPEC.can_be_paced() } {
            producer.pacer.count_stage();
        }
        self.next_slot(producer.is_whole_warp)
    }

    /// The same end, for the spare warps that copy block scales.
    #[inline(always)]
    pub(crate) fn twin(&self) -> Self {
        Self { ..*self }
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn next_slot(&mut self, is_whole_warp: bool) -> Slot<T, P> {
        let stage = advance::<T>(&mut self.cursor);
        // SAFETY: the barrier was initialised. On the first lap this asks for the phase before the first, and passes.
        unsafe {
            if const { T::SPEC.unified } {
                mbarrier::wait(stage.empty, stage.parity ^ 1);
            } else {
                mbarrier::wait_idly(stage.empty, stage.parity ^ 1);
            }
        }
        if !T::SPEC.is_portable() && !self.may_read {
            barrier::wait_for_previous_kernel();
            self.may_read = true;
        }
        Slot { data: stage.data, landed: landed::<T>(stage), is_whole_warp, duty: Duty, payload: PhantomData }
    }
}

impl<T: Tiling, P> Relay<T, P> {
    /// Waits for the next stage's copies, has `rewrite` do this warp's share, and passes the stage on.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn pass(&mut self, warp: u32, rewrite: impl FnOnce(Landed<T, P>)) {
        let stage = advance::<T>(&mut self.0);
        // SAFETY: the barriers were initialised, and the whole warp is here.
        unsafe {
            mbarrier::wait(landed::<T>(stage), stage.parity);
            rewrite(Landed { data: stage.data, warp, payload: PhantomData });
            barrier::fence_async_proxy();
            warp::sync();
            mbarrier::arrive_if(lane() == 0, stage.full);
            warp::sync();
        }
    }
}

impl<T: Tiling, P> Drain<T, P> {
    #[inline(always)]
    pub(crate) fn relay(&self) -> Relay<T, P> {
        Relay(self.cursor, PhantomData)
    }

    /// The stages of a task, each once it is full. A task takes them once from each pipeline.
    #[inline(always)]
    #[track_caller]
    pub fn stages(&mut self, task: &Task<'_, T>) -> Stages<'_, T, P> {
        task.drains(self.ring);
        if T::SPEC.ping_pong {
            self.cursor.skip(T::SPEC.stages, task.skipped);
        }
        task.consumer().wait_for_turn(task.number);
        Stages { cursor: &mut self.cursor, left: task.stages(), payload: PhantomData }
    }
}

/// The stages of one task.
#[must_use = "the producer waits until an accumulator has multiplied each stage"]
pub struct Stages<'a, T, P> {
    cursor: &'a mut Cursor,
    left: u32,
    payload: PhantomData<(T, P)>,
}

impl<T: Tiling, P> Stages<'_, T, P> {
    #[inline(always)]
    pub(crate) fn left(&self) -> u32 {
        self.left
    }

    /// The next stage, for a loop that has counted them itself.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_one(&mut self) -> Stage<T, P> {
        self.left -= 1;
        let stage = advance::<T>(self.cursor);
        // SAFETY: the barrier was initialised.
        unsafe { mbarrier::wait(stage.full, stage.parity) };
        let release = Release(stage.empty, PhantomData);
        Stage { data: stage.data, release, left: self.left, duty: Unread, payload: PhantomData }
    }
}

impl<T, P> Drop for Stages<'_, T, P> {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(self.left > 0); // A task must take all its stages, or the next task would sum the rest.
    }
}

impl<T: Tiling, P> Iterator for Stages<'_, T, P> {
    type Item = Stage<T, P>;

    #[inline(always)]
    #[track_caller]
    fn next(&mut self) -> Option<Stage<T, P>> {
        if self.left == 0 { None } else { Some(self.take_one()) }
    }
}

impl<T: Tiling, P> Stage<T, P> {
    /// # Safety
    ///
    /// The whole warp calls it, once, after its last read of the stage.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn release_unless_last(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            warp::sync();
            self.release.arrive_if(self.left > 0);
        }
    }
}

impl<T: Tiling> KeptStage<T> {
    #[inline(always)]
    pub(super) fn new(data: SharedAddr, release: &Release<T>, exists: bool) -> Self {
        Self { data, release: Release(release.0, PhantomData), exists }
    }

    /// Keeps one of two stages, and hands the other back.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, after its last read of both.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { other.release.arrive_if(self.exists & other.exists) };
        if self.exists { self } else { other }
    }

    /// This warp's buffer for output, once every warp has read the stage.
    #[inline(always)]
    #[track_caller]
    pub(super) fn buffer(&self, consumer: &Consumer<T>) -> SharedAddr {
        system::trap_if(!self.exists); // An `sm_80` tile is stored through its last stage, so a task must have one.
        // SAFETY: every consumer finishes every task.
        unsafe { barrier::sync_some(KEPT_STAGE_BARRIER, T::SPEC.consumers * WARPGROUP_THREADS) };
        self.data + consumer.tile_warp() * BUFFER_BYTES
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn release(self) {
        // SAFETY: a task calls it once, after its warp has stored the tile and met.
        unsafe {
            self.release.arrive_if(true);
            // Unless the warp meets again, ptxas treats the loop over tiles as divergent.
            warp::sync();
        }
    }
}

impl<T: Tiling> Release<T> {
    /// A placeholder that must never be carried out.
    #[inline(always)]
    pub(super) fn none() -> Self {
        Self(SharedAddr(0), PhantomData)
    }

    /// Tells each block of the cluster that this warp is done with the stage, if `condition` holds.
    ///
    /// # Safety
    ///
    /// This warp's wgmmas on the stage have been waited for, and the stage is released once.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn arrive_if(&self, condition: bool) {
        let blocks = T::SPEC.cluster_blocks();
        // SAFETY: the barrier was initialised, and no block leaves before the cluster is done.
        unsafe {
            if blocks == 1 {
                mbarrier::arrive_if(condition & (lane() == 0), self.0);
            } else {
                mbarrier::arrive_in_block_if(condition & (lane() < blocks), self.0, lane());
            }
        }
    }
}
