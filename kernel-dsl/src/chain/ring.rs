//! Rings of stages between the loader and the members. Each carries one operand, so that each is released on its own.

use core::marker::PhantomData;

use super::team::{MEMBERS, Member, Team};
use crate::instruction::SharedAddr;
use crate::instruction::special::is_hopper;
use crate::instruction::warp::{self, WARPGROUP_THREADS, WARPGROUP_WARPS};
use crate::pipeline::ring::{Arrivals, Ring, RingShape, release_if};

pub(super) mod sealed {
    pub trait Sealed {}
}

/// What a ring can carry: a [`Panel`](super::Panel) or [`Values`](super::Values).
pub trait Payload: sealed::Sealed {
    /// The size of a stage.
    const BYTES: u32;
    /// Whether threads read the stage with ordinary loads, and not only through wgmma.
    #[doc(hidden)]
    const IS_READ_BY_THREADS: bool;
}

pub(super) struct Shape<P, const STAGES: u32>(PhantomData<P>);

impl<P: Payload, const STAGES: u32> RingShape for Shape<P, STAGES> {
    const STAGES: u32 = STAGES;
    const STAGE_BYTES: u32 = P::BYTES;
}

/// The loader's end of a ring.
pub struct Feed<P, const STAGES: u32>(pub(super) Ring<Shape<P, STAGES>>);

/// The members' end of a ring. Every member takes every stage.
pub struct Take<P, const STAGES: u32>(Ring<Shape<P, STAGES>>);

/// A full stage. It goes back to the loader once every member has dropped it.
pub struct Held<P: Payload> {
    pub(super) data: SharedAddr,
    empty: SharedAddr,
    payload: PhantomData<P>,
}

impl Team {
    /// Allocates a ring of `STAGES` stages, and returns its producer's and consumers' ends.
    #[inline(always)]
    #[track_caller]
    pub fn ring<P: Payload, const STAGES: u32>(&mut self) -> (Feed<P, STAGES>, Take<P, STAGES>) {
        const { assert!(STAGES > 0, "a ring needs a stage") };
        let stages = self.shared.allocate(STAGES * P::BYTES, 1024);
        let full = if is_hopper() { 1 } else { WARPGROUP_THREADS };
        let arrivals = Arrivals { landed: None, full, empty: MEMBERS * WARPGROUP_WARPS };
        // SAFETY: the memory is newly allocated, and no role exists before `split` synchronises the block.
        let ring = unsafe { Ring::new(stages, self.barriers(2 * STAGES), arrivals) };
        (Feed(ring.fork()), Take(ring))
    }
}

impl<P: Payload, const STAGES: u32> Take<P, STAGES> {
    /// Waits until the next stage is full.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, _: &Member) -> Held<P> {
        let stage = self.0.wait_full();
        Held { data: stage.data, empty: stage.empty, payload: PhantomData }
    }
}

impl<P: Payload> Drop for Held<P> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: whole warps hold a stage, and a GEMM that reads the stage borrows it until the GEMM's wait.
        unsafe {
            if P::IS_READ_BY_THREADS {
                warp::sync();
            }
            release_if(true, self.empty, 1);
        }
    }
}
