//! Work for the three warps of a TMA producer that issue no TMA copies.

use super::ring::landed_barrier;
use super::stages::{Fill, SpareWork};
use crate::instruction::warp;
use crate::instruction::{SharedAddr, barrier, cluster, mbarrier};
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
    /// On `sm_100a`, waits for the next stage's scales, and tells the issuing thread, which may be in the pair's other
    /// block. The copies cannot do that: only a tensor copy may signal another block, and `cp.async` needs a proxy fence.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn pass_to_issuer(&mut self) {
        let stage = self.ring.advance();
        // SAFETY: a microscaled tile's ring has `landed` barriers, and the whole warp is here.
        unsafe {
            mbarrier::wait(landed_barrier::<T>(stage.full), stage.parity);
            barrier::fence_async_proxy();
            warp::sync();
            if warp::elect() {
                if T::SPEC.is_pair() { cluster::arrive_releasing(0, stage.full) } else { mbarrier::arrive(stage.full) }
            }
            warp::sync();
        }
    }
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
