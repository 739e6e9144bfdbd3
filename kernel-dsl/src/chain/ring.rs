//! Rings of stages between the loader and the members. Each carries one kind of thing, so that each is freed at its own time.

use core::marker::PhantomData;

use super::team::{GROUP_THREADS, GROUP_WARPS, MEMBERS, Member, Team, lane};
use crate::instruction::special::{self, is_hopper};
use crate::instruction::{SharedAddr, mbarrier, warp};

pub(super) mod sealed {
    pub trait Sealed {}
}

/// What a ring can carry: a [`Panel`](super::Panel) or [`Values`](super::Values).
pub trait Payload: sealed::Sealed {
    /// The size of a stage.
    const BYTES: u32;
    /// Whether threads load from it, and not only the tensor cores.
    #[doc(hidden)]
    const IS_READ_BY_THREADS: bool;
}

/// Where one side of a ring has got to.
#[derive(Clone, Copy)]
struct Cursor {
    stages: SharedAddr,
    barriers: SharedAddr,
    index: u32,
    parity: u32,
}

pub(super) struct Place {
    pub data: SharedAddr,
    pub full: SharedAddr,
    empty: SharedAddr,
    parity: u32,
}

impl Cursor {
    #[inline(always)]
    fn advance(&mut self, stages: u32, bytes: u32) -> Place {
        let index = if stages == 1 { 0 } else { self.index };
        let (data, full) = (self.stages + index * bytes, self.barriers + index * mbarrier::BYTES);
        let place = Place { data, full, empty: full + stages * mbarrier::BYTES, parity: self.parity };
        let wraps = index == stages - 1;
        self.index = if wraps { 0 } else { index + 1 };
        self.parity ^= u32::from(wraps);
        place
    }
}

/// The loader's end of a ring.
pub struct Feed<P, const STAGES: u32>(Cursor, PhantomData<P>);

/// The members' end of a ring. Every member takes every stage.
pub struct Take<P, const STAGES: u32>(Cursor, PhantomData<P>);

/// A full stage. It goes back to the loader once every member has dropped it.
pub struct Held<P: Payload> {
    pub(super) data: SharedAddr,
    empty: SharedAddr,
    payload: PhantomData<P>,
}

impl Team {
    /// Makes a ring of so many stages.
    #[inline(always)]
    #[track_caller]
    pub fn ring<P: Payload, const STAGES: u32>(&mut self) -> (Feed<P, STAGES>, Take<P, STAGES>) {
        const { assert!(STAGES > 0, "a ring needs a stage") };
        let stages = self.shared.allocate(STAGES * P::BYTES, 1024);
        let start = Cursor { stages, barriers: self.barriers(2 * STAGES), index: 0, parity: 0 };
        if special::thread_idx_x() == 0 {
            let mut cursor = start;
            for _ in 0..STAGES {
                let stage = cursor.advance(STAGES, P::BYTES);
                // SAFETY: the memory is newly allocated, and no role can use it before `split`'s barrier.
                unsafe {
                    mbarrier::init(stage.full, if is_hopper() { 1 } else { GROUP_THREADS });
                    mbarrier::init(stage.empty, MEMBERS * GROUP_WARPS);
                }
            }
        }
        (Feed(start, PhantomData), Take(start, PhantomData))
    }
}

impl<P: Payload, const STAGES: u32> Feed<P, STAGES> {
    /// Waits until the next stage is empty.
    #[inline(always)]
    #[track_caller]
    pub(super) fn next(&mut self) -> Place {
        let stage = self.0.advance(STAGES, P::BYTES);
        // SAFETY: the barrier was initialised. On the first lap this asks for the phase before the first, and passes.
        unsafe { mbarrier::wait_idly(stage.empty, stage.parity ^ 1) };
        stage
    }
}

impl<P: Payload, const STAGES: u32> Take<P, STAGES> {
    /// Waits until the next stage is full.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, _: &Member) -> Held<P> {
        let stage = self.0.advance(STAGES, P::BYTES);
        // SAFETY: the barrier was initialised.
        unsafe { mbarrier::wait(stage.full, stage.parity) };
        Held { data: stage.data, empty: stage.empty, payload: PhantomData }
    }
}

impl<P: Payload> Drop for Held<P> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: whole warps hold a stage, and a product that reads it has borrowed it until its wait.
        unsafe {
            if P::IS_READ_BY_THREADS {
                warp::sync();
            }
            mbarrier::arrive_if(lane() == 0, self.empty);
        }
    }
}
