//! Work for the three warps of an `sm_90a` producer that issue no TMA copies.

use super::ring::landed_barrier;
use super::stages::{Fill, SpareWork};
use crate::instruction::warp;
use crate::instruction::{SharedAddr, barrier, mbarrier};
use crate::schedule::work::Work;
use crate::tensor::tiling::Tiling;

/// The part of a kernel that says what the spare warps do to each stage of a pipeline that carries `P`.
pub(crate) trait SpareWarps<T: Tiling, P> {
    /// If this is `None`, the spare warps exit at once.
    const WORK: SpareWork;

    /// Does spare warp `warp`'s share of the work on each stage of `work`.
    fn serve(&self, fill: &mut Fill<T, P>, warp: u32, work: &Work);
}

pub(crate) struct Idle;

impl<T: Tiling, P> SpareWarps<T, P> for Idle {
    const WORK: SpareWork = SpareWork::None;

    #[inline(always)]
    fn serve(&self, _: &mut Fill<T, P>, _: u32, _: &Work) {}
}

impl<T: Tiling, P> Fill<T, P> {
    /// Waits for the next stage's copies, calls `rewrite` with the stage's address, and passes the stage to the
    /// consumers. Only the spare warps of a [`SpareWork::Rewrite`] pipeline may call it.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn rewrite_next(&mut self, rewrite: impl FnOnce(SharedAddr)) {
        let stage = self.ring.advance();
        // SAFETY: the ring has `landed` barriers, and the whole warp is here.
        unsafe {
            mbarrier::wait(landed_barrier::<T>(stage.full), stage.parity);
            rewrite(stage.data);
            barrier::fence_async_proxy();
            warp::sync();
            mbarrier::arrive_if(warp::elect(), stage.full);
            warp::sync();
        }
    }
}
