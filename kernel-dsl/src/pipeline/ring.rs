//! A ring of stages in shared memory, between a producer and its consumers.
//!
//! Each stage has two mbarriers. `full` completes a phase when the stage's data has arrived. `empty` completes one when
//! every consumer warp has read the stage. In a cluster that includes the peers' warps, because a multicast writes into
//! every block's stage. If the data is rewritten before the consumers read it, the copies signal a third mbarrier,
//! `landed`, and the rewriting warps signal `full`.

use core::marker::PhantomData;

use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, mbarrier, special};

pub(crate) trait RingShape {
    const STAGES: u32;
    const STAGE_BYTES: u32;
}

/// The arrivals that complete a phase of each of a stage's mbarriers.
pub(crate) struct Arrivals {
    /// `None` unless the ring's stages are rewritten after they land.
    pub landed: Option<u32>,
    pub full: u32,
    pub empty: u32,
}

/// One role's position in a ring of shape `S`.
pub(crate) struct Ring<S> {
    stages: SharedAddr,
    /// Every `full` barrier, then every `empty` one, and then any `landed` ones.
    barriers: SharedAddr,
    index: u32,
    parity: u32,
    shape: PhantomData<S>,
}

/// The addresses of one stage, and the phase parity of the current lap.
#[derive(Clone, Copy)]
pub(crate) struct RingStage {
    pub data: SharedAddr,
    pub full: SharedAddr,
    pub empty: SharedAddr,
    pub parity: u32,
    pub index: u32,
}

/// The `landed` barrier of the stage whose `full` barrier is given.
#[inline(always)]
pub(crate) fn landed_barrier<S: RingShape>(full: SharedAddr) -> SharedAddr {
    full + 2 * S::STAGES * mbarrier::BYTES
}

impl<S: RingShape> Ring<S> {
    /// Has the block's first thread initialise the mbarriers, and returns the position at the first stage.
    ///
    /// # Safety
    ///
    /// `stages` and `barriers` are newly allocated, and no role uses the ring before the block has synchronised.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn new(stages: SharedAddr, barriers: SharedAddr, arrivals: Arrivals) -> Self {
        let start = Self { stages, barriers, index: 0, parity: 0, shape: PhantomData };
        if special::thread_idx_x() == 0 {
            let mut ring = start.fork();
            for _ in 0..S::STAGES {
                let stage = ring.advance();
                // SAFETY: the caller guarantees that nothing else uses these barriers yet.
                unsafe {
                    if let Some(landed) = arrivals.landed {
                        mbarrier::init(landed_barrier::<S>(stage.full), landed);
                    }
                    mbarrier::init(stage.full, arrivals.full);
                    mbarrier::init(stage.empty, arrivals.empty);
                }
            }
        }
        start
    }

    /// The same position, for another role.
    #[inline(always)]
    pub fn fork(&self) -> Self {
        Self { ..*self }
    }

    /// The same position, in a ring whose shape has another name.
    #[inline(always)]
    pub fn fork_as<Same>(&self) -> Ring<Same> {
        let Self { stages, barriers, index, parity, .. } = *self;
        Ring { stages, barriers, index, parity, shape: PhantomData }
    }

    /// Gives this role its own registers for the ring's addresses. ptxas spills those that two roles share, if each
    /// role has other registers free.
    ///
    /// # Safety
    ///
    /// The whole warp calls it.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn unshare(&mut self) {
        // SAFETY: the whole warp is here.
        let own = |address: SharedAddr| SharedAddr(unsafe { warp::least(address.0) });
        (self.stages, self.barriers) = (own(self.stages), own(self.barriers));
    }

    /// Moves past the next stage without waiting, and returns that stage.
    #[inline(always)]
    pub fn advance(&mut self) -> RingStage {
        let index = if S::STAGES == 1 { 0 } else { self.index };
        let full = self.barriers + index * mbarrier::BYTES;
        let data = self.stages + index * S::STAGE_BYTES;
        let stage = RingStage { data, full, empty: full + S::STAGES * mbarrier::BYTES, parity: self.parity, index };
        let wraps = index == S::STAGES - 1;
        self.index = if wraps { 0 } else { index + 1 };
        self.parity ^= u32::from(wraps);
        stage
    }

    /// Moves past `count` stages that another consumer reads.
    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        let ahead = self.index + count;
        (self.index, self.parity) = (ahead % S::STAGES, self.parity ^ (ahead / S::STAGES % 2));
    }

    /// Waits until the consumers have released the next stage. With `SLEEPS`, the thread may sleep between polls.
    #[inline(always)]
    #[track_caller]
    pub fn wait_empty<const SLEEPS: bool>(&mut self) -> RingStage {
        let stage = self.advance();
        // SAFETY: `new` initialised the barrier. The first lap waits for the phase before the first, and so passes.
        unsafe {
            if SLEEPS {
                mbarrier::wait_idly(stage.empty, stage.parity ^ 1);
            } else {
                mbarrier::wait(stage.empty, stage.parity ^ 1);
            }
        }
        stage
    }

    /// Waits until the next stage is full.
    #[inline(always)]
    #[track_caller]
    pub fn wait_full(&mut self) -> RingStage {
        let stage = self.advance();
        // SAFETY: `new` initialised the barrier.
        unsafe { mbarrier::wait(stage.full, stage.parity) };
        stage
    }
}

/// If `condition` holds, arrives for this warp on a stage's `empty` barrier in each block of the cluster.
///
/// # Safety
///
/// The warp's reads of the stage, wgmmas included, have completed, and the warp releases the stage once.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn release_if(condition: bool, empty: SharedAddr, cluster_blocks: u32) {
    // SAFETY: the barrier was initialised, and no block exits before its whole cluster is done.
    unsafe {
        if cluster_blocks == 1 {
            mbarrier::arrive_if(condition & (lane() == 0), empty);
        } else {
            mbarrier::arrive_in_block_if(condition & (lane() < cluster_blocks), empty, lane());
        }
    }
}
