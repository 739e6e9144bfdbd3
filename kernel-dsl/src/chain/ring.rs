//! Rings of stages between the loader and the members. Each carries one kind of thing, so that each is freed at its own time.

use core::marker::PhantomData;

use super::team::{MEMBERS, Member, Team};
use crate::cursor::{Cursor, Place};
use crate::instruction::special::{self, is_hopper};
use crate::instruction::{SharedAddr, mbarrier, warp};
use crate::tile::{WARPGROUP_THREADS, WARPGROUP_WARPS, lane};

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
        let start = Cursor::new(stages, self.barriers(2 * STAGES));
        if special::thread_idx_x() == 0 {
            let mut cursor = start;
            for _ in 0..STAGES {
                let stage = cursor.advance(STAGES, P::BYTES);
                // SAFETY: the memory is newly allocated, and no role can use it before `split`'s barrier.
                unsafe {
                    mbarrier::init(stage.full, if is_hopper() { 1 } else { WARPGROUP_THREADS });
                    mbarrier::init(stage.empty, MEMBERS * WARPGROUP_WARPS);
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
