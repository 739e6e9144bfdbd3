//! A block that works on a chain, and its roles.

use super::rows::Rows;
use crate::descriptor::{Arch, TileSpec};
use crate::instruction::special::{self, is_hopper};
use crate::instruction::{SharedAddr, barrier, copy, mbarrier, mma, note, warp, wgmma};
use crate::kernel::Context;
use crate::parameter::{Kind, Reader};
use crate::shared::SharedMemory;
use crate::tile::{WARPGROUP_THREADS, WARPGROUP_WARPS, lane};

pub(super) const MEMBERS: u32 = ROWS / wgmma::ROWS;
/// The first panel starts here anyway, for its swizzle.
const BARRIER_BYTES: u32 = 1024;
/// Each member waits for its turn on a named barrier, from this one on.
const FIRST_TURN_BARRIER: u32 = 13;

/// The rows that a team holds on an architecture: 64 for each member.
pub const fn rows_on(arch: Arch) -> u32 {
    if matches!(arch, Arch::Sm90a) { 128 } else { 64 }
}

/// The rows that a team holds on the architecture that is being compiled for. The host asks [`rows_on`].
pub const ROWS: u32 = rows_on(if is_hopper() { Arch::Sm90a } else { Arch::Sm80 });

/// A block, before it splits into roles. Take it as the kernel's first parameter.
///
/// The launch gives the number of blocks, and the threads that the kernel's `Compiled` names. It refuses any other number.
pub struct Team {
    pub(super) shared: SharedMemory,
    barriers: SharedAddr,
    barrier_bytes: u32,
}

/// Proof that the holder issues its block's copies: one thread does on `sm_90a`, and a warpgroup on `sm_80`.
pub struct Loader(());

/// Proof that the holder belongs to a warpgroup that multiplies.
pub struct Member {
    /// Among those of all members.
    pub(super) warp: u32,
}

// SAFETY: it reads no words.
unsafe impl Context for Team {
    const TILE: Option<TileSpec> = None;
    const KINDS: &'static [Kind] = &[];

    #[inline(always)]
    unsafe fn enter(_: &mut Reader<'_>, _: &[Kind]) -> Self {
        note::launch_bounds((MEMBERS + 1) * WARPGROUP_THREADS, 1);
        let mut shared = SharedMemory::new();
        Self { barriers: shared.allocate(BARRIER_BYTES, mbarrier::BYTES), barrier_bytes: 0, shared }
    }
}

impl Team {
    /// Room for so many mbarriers.
    #[inline(always)]
    pub(super) fn barriers(&mut self, count: u32) -> SharedAddr {
        let first = self.barriers + self.barrier_bytes;
        self.barrier_bytes += count * mbarrier::BYTES;
        assert!(self.barrier_bytes <= BARRIER_BYTES, "a team's rings have at most 64 stages in all");
        first
    }

    /// Runs `load` on the loader and `work` on each member, at the same time.
    #[inline(always)]
    #[track_caller]
    pub fn split(self, load: impl FnOnce(&Loader), work: impl FnOnce(&Member)) {
        // SAFETY: every thread holds the team, and each branch is taken by whole warpgroups.
        unsafe {
            let warp = warp::broadcast(special::thread_idx_x() / warp::LANES);
            if const { is_hopper() } {
                mbarrier::fence_init();
            }
            barrier::sync_block();
            if warp >= WARPGROUP_WARPS {
                let member = Member { warp: warp - WARPGROUP_WARPS };
                if const { is_hopper() } {
                    barrier::grow_registers::<240>();
                }
                if member.index() == 1 {
                    member.pass_turn();
                }
                work(&member);
                // The other member has passed one turn more than this one has taken.
                if member.index() == 0 {
                    member.wait_for_turn();
                }
            } else if const { is_hopper() } {
                barrier::shrink_registers::<24>();
                if warp == 0 && warp::elect() {
                    load(&Loader(()));
                }
            } else {
                load(&Loader(()));
                copy::wait_all();
            }
        }
    }
}

impl Member {
    #[inline(always)]
    fn index(&self) -> u32 {
        if const { MEMBERS == 1 } { 0 } else { self.warp / WARPGROUP_WARPS }
    }

    /// The first of its 64 rows, among the team's.
    #[inline(always)]
    pub fn first_row(&self) -> u32 {
        self.index() * wgmma::ROWS
    }

    /// This thread's rows, among the team's.
    #[inline(always)]
    pub fn rows(&self) -> Rows<u32> {
        let upper = self.warp * mma::ROWS + lane() / 4;
        Rows([upper, upper + 8])
    }

    /// Whether this is the first of the four threads that share its rows.
    #[inline(always)]
    pub fn leads_rows(&self) -> bool {
        lane().is_multiple_of(4)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn wait_for_turn(&self) {
        if const { MEMBERS == 2 } {
            // SAFETY: whole warpgroups hold members.
            unsafe { barrier::sync_some(FIRST_TURN_BARRIER + self.index(), 2 * WARPGROUP_THREADS) }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn pass_turn(&self) {
        if const { MEMBERS == 2 } {
            // SAFETY: whole warpgroups hold members.
            unsafe { barrier::arrive_some(FIRST_TURN_BARRIER + (self.index() ^ 1), 2 * WARPGROUP_THREADS) }
        }
    }
}
