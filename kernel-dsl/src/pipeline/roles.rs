//! Warp specialisation: a block's first warpgroup is the producer, and the others are consumers.
//!
//! On `sm_90a` the producer's first warp issues the TMA copies, and the warpgroup gives most of its registers to the
//! consumers. On `sm_80` the whole warpgroup issues `cp.async` copies.

use crate::instruction::{barrier, copy, mbarrier, special, warp};
use crate::tensor::tiling::WARPGROUP_WARPS;

/// Registers for each thread of the producer and of the consumers, as `setmaxnreg` sets them on `sm_90a`.
pub(crate) enum RegisterSplit {
    /// A block of two warpgroups starts with the most that a thread can have.
    Unchanged,
    Producer24Consumer240,
    Producer40Consumer232,
    Producer32Consumer160,
}

/// A kind of block that can be specialised, with what each role does around the kernel author's code.
pub(crate) trait Roles {
    const IS_HOPPER: bool;
    const CLUSTER_BLOCKS: u32;
    const REGISTERS: RegisterSplit;
    type Producer;
    type Consumer;

    /// # Safety
    ///
    /// Only [`specialize`] calls it, on the threads that issue copies.
    unsafe fn run_producer(&self, is_whole_warp: bool, produce: impl FnOnce(&Self::Producer));

    /// # Safety
    ///
    /// Only [`specialize`] calls it, on whole consumer warpgroups. `warp` counts from the first consumer's first warp.
    unsafe fn run_consumer(&self, warp: u32, consume: impl FnOnce(&Self::Consumer));
}

/// This warp's index in its block. ptxas knows the result to be uniform, which keeps descriptors in uniform registers.
///
/// # Safety
///
/// The whole warp calls it.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn warp_index() -> u32 {
    // SAFETY: the caller guarantees that the whole warp is here.
    unsafe { warp::broadcast(special::thread_idx_x() / warp::LANES) }
}

/// Makes the initialised mbarriers visible to the cluster, and then runs each role's closure.
///
/// On `sm_90a`, one elected thread runs `produce`, or its whole warp if `is_whole_warp`. If there is a `spare` closure,
/// the producer's other three warps run that, each with its number from 0.
///
/// # Safety
///
/// Every thread of the block calls it, once, with its [`warp_index`].
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn specialize<R: Roles>(
    block: &R,
    warp: u32,
    is_whole_warp: bool,
    produce: impl FnOnce(&R::Producer),
    spare: Option<impl FnOnce(u32)>,
    consume: impl FnOnce(&R::Consumer),
) {
    // SAFETY: every thread is here, and each branch around a collective is taken by whole warpgroups or warps.
    unsafe {
        if R::IS_HOPPER {
            mbarrier::fence_init();
        }
        if R::CLUSTER_BLOCKS > 1 {
            barrier::cluster_arrive_relaxed();
            barrier::cluster_wait();
        } else {
            barrier::sync_block();
        }

        if warp < WARPGROUP_WARPS {
            if R::IS_HOPPER {
                match R::REGISTERS {
                    RegisterSplit::Unchanged => {}
                    RegisterSplit::Producer24Consumer240 => barrier::shrink_registers::<24>(),
                    RegisterSplit::Producer40Consumer232 => barrier::shrink_registers::<40>(),
                    RegisterSplit::Producer32Consumer160 => barrier::shrink_registers::<32>(),
                }
                if let Some(spare) = spare
                    && warp > 0
                {
                    spare(warp - 1);
                } else if warp == 0 && (is_whole_warp || warp::elect()) {
                    block.run_producer(is_whole_warp, produce);
                }
            } else {
                block.run_producer(is_whole_warp, produce);
                copy::wait_all();
            }
        } else {
            if R::IS_HOPPER {
                match R::REGISTERS {
                    RegisterSplit::Unchanged => {}
                    RegisterSplit::Producer24Consumer240 => barrier::grow_registers::<240>(),
                    RegisterSplit::Producer40Consumer232 => barrier::grow_registers::<232>(),
                    RegisterSplit::Producer32Consumer160 => barrier::grow_registers::<160>(),
                }
            }
            block.run_consumer(warp - WARPGROUP_WARPS, consume);
        }

        // A peer may still arrive on this block's barriers, so no block exits before the whole cluster is done.
        if R::CLUSTER_BLOCKS > 1 {
            barrier::cluster_arrive();
            barrier::cluster_wait();
        }
    }
}
