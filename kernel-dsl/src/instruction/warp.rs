//! Collectives of one warp. All 32 lanes must execute each, unless it takes a mask of members.

#[cfg(target_arch = "nvptx64")]
use super::intrinsic;

/// The threads of a warp.
pub const LANES: u32 = 32;
pub(crate) const WARPGROUP_WARPS: u32 = 4;
pub(crate) const WARPGROUP_THREADS: u32 = WARPGROUP_WARPS * LANES;

instructions! {
    /// `bar.warp.sync`: waits for the warp, and orders its lanes' memory accesses.
    pub unsafe fn sync() {
        located!(intrinsic::sync_warp(u32::MAX))
    }

    /// `shfl.sync.idx`: the value that `lane` passed.
    pub unsafe fn shuffle(value: u32, lane: u32) -> u32 {
        located!(intrinsic::shuffle_index(u32::MAX, value, lane, LANES - 1))
    }

    /// Lane 0's value, in a form that ptxas knows to be warp-uniform. On `sm_80` a shuffle alone does not tell it so.
    pub unsafe fn broadcast(value: u32) -> u32 {
        // SAFETY: the caller guarantees that the whole warp is here.
        unsafe {
            let first = shuffle(value, 0);
            if const { super::special::has_tma() } { first } else { least(first) }
        }
    }

    /// `shfl.sync.bfly`: the value passed by the lane whose number differs from this one's in the bits of `lanes`.
    pub unsafe fn shuffle_xor(value: u32, lanes: u32) -> u32 {
        located!(intrinsic::shuffle_xor(u32::MAX, value, lanes, LANES - 1))
    }

    /// As [`shuffle_xor`], among the lanes of `members` alone, all of which must execute it.
    pub unsafe fn shuffle_xor_among(members: u32, value: u32, lanes: u32) -> u32 {
        located!(intrinsic::shuffle_xor(members, value, lanes, LANES - 1))
    }

    /// `redux.sync.min`: the least value that any lane passed.
    pub unsafe fn least(value: u32) -> u32 {
        located!(intrinsic::least(value, u32::MAX))
    }

    /// `redux.sync.add`: the sum of the values that the lanes passed, wrapping.
    pub unsafe fn sum(value: u32) -> u32 {
        located!(intrinsic::sum(value, u32::MAX))
    }

    /// `elect.sync`: true in one lane, the same every time. ptxas then knows that a single thread takes the branch.
    pub unsafe fn elect() -> bool {
        collective! {
            let elected: u32;
            asm!(
                "{{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 {}, 1, 0, p; }}",
                out(reg32) elected,
                options(nomem, nostack),
            );
            elected != 0
        }
    }
}

#[inline(always)]
pub(crate) fn lane() -> u32 {
    super::special::thread_idx_x() % LANES
}
