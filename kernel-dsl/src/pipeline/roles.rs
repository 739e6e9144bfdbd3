//! Warp specialisation: a block's first warpgroup is the producer, and the others are consumers.
//!
//! From Hopper on, the producer's first warp issues the TMA copies, and the warpgroup gives most of its registers to the
//! consumers. Before Hopper, the whole warpgroup issues `cp.async` copies.

use crate::instruction::{barrier, copy, mbarrier, special, warp};

/// Registers for each thread of the producer and of the consumers, as `setmaxnreg` sets them on `sm_90a`.
pub(crate) enum RegisterSplit {
    /// A block of two warpgroups starts with the most that a thread can have.
    Unchanged,
    Producer24Consumer240,
    Producer40Consumer232,
    Producer56Consumer224,
    Producer32Consumer160,
}

/// A kind of block that can be specialised, with its share of registers.
pub(crate) trait Roles {
    const USES_TMA: bool;
    /// Whether the producer's whole warpgroup issues `cp.async` copies on `sm_90a` too.
    const GATHERS: bool = false;
    const CLUSTER_BLOCKS: u32;
    const REGISTERS: RegisterSplit;
    type Producer;

    /// Runs `produce` with the proof that it may issue copies.
    ///
    /// # Safety
    ///
    /// Only [`become_producer`] calls it, on the threads that issue copies.
    unsafe fn run_producer(&self, is_whole_warp: bool, produce: impl FnOnce(&Self::Producer));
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

/// Makes the initialised mbarriers visible to the whole cluster. The roles may start after it.
///
/// # Safety
///
/// Every thread of the block calls it.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn publish_barriers<R: Roles>() {
    if R::USES_TMA {
        mbarrier::fence_init();
    }
    // SAFETY: every thread of the cluster runs the same kernel, and so gets here.
    unsafe {
        if R::CLUSTER_BLOCKS > 1 {
            barrier::cluster_arrive_relaxed();
            barrier::cluster_wait();
        } else {
            barrier::sync_block();
        }
    }
}

/// Takes the producer's role.
///
/// On `sm_90a`, one elected thread runs `produce`, or its whole warp if `is_whole_warp`. If there is a `spare` closure,
/// the other three warps run that, each with its number from 0.
///
/// # Safety
///
/// The block's whole first warpgroup calls it, once, with its [`warp_index`] and after [`publish_barriers`].
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn become_producer<R: Roles>(
    block: &R,
    warp: u32,
    is_whole_warp: bool,
    produce: impl FnOnce(&R::Producer),
    spare: Option<impl FnOnce(u32)>,
) {
    // SAFETY: the whole warpgroup is here, and whole warps take the branch around `elect`.
    unsafe {
        if !R::USES_TMA {
            block.run_producer(is_whole_warp, produce);
            return copy::wait_all();
        }
        match R::REGISTERS {
            RegisterSplit::Unchanged => {}
            RegisterSplit::Producer24Consumer240 => barrier::shrink_registers::<24>(),
            RegisterSplit::Producer40Consumer232 => barrier::shrink_registers::<40>(),
            RegisterSplit::Producer56Consumer224 => barrier::shrink_registers::<56>(),
            RegisterSplit::Producer32Consumer160 => barrier::shrink_registers::<32>(),
        }
        if R::GATHERS {
            block.run_producer(true, produce);
            copy::wait_all();
        } else if let Some(spare) = spare
            && warp > 0
        {
            spare(warp - 1);
        } else if warp == 0 && (is_whole_warp || warp::elect()) {
            block.run_producer(is_whole_warp, produce);
        }
    }
}

/// Takes a consumer's role, and so the registers that the producer gives up.
///
/// # Safety
///
/// Each whole warpgroup but the block's first calls it, once, after [`publish_barriers`].
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn become_consumer<R: Roles>() {
    // SAFETY: the whole warpgroup is here.
    unsafe {
        match R::REGISTERS {
            _ if !R::USES_TMA => {}
            RegisterSplit::Unchanged => {}
            RegisterSplit::Producer24Consumer240 => barrier::grow_registers::<240>(),
            RegisterSplit::Producer40Consumer232 => barrier::grow_registers::<232>(),
            RegisterSplit::Producer56Consumer224 => barrier::grow_registers::<224>(),
            RegisterSplit::Producer32Consumer160 => barrier::grow_registers::<160>(),
        }
    }
}
