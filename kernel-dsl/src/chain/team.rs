//! The block of a chain kernel, and its warp specialisation.

use super::schedule::TeamTiles;
use crate::descriptor::Arch;
use crate::instruction::special::is_hopper;
use crate::instruction::warp::{self, LANES, WARPGROUP_THREADS, WARPGROUP_WARPS, lane};
use crate::instruction::{SharedAddr, hint, mbarrier, note, wgmma};
use crate::parameter::{Context, Kind, Reader};
use crate::pipeline::issue_order::IssueOrder;
use crate::pipeline::roles::{self, RegisterSplit, Roles};
use crate::shared::SharedMemory;

pub(super) const MEMBERS: u32 = ROWS / wgmma::ROWS;
/// Bytes reserved for mbarriers. The swizzle aligns the first panel to 1024 bytes anyway.
const BARRIER_BYTES: u32 = 1024;
/// Each member waits for its turn on a named barrier, from this one on.
const FIRST_TURN_BARRIER: u32 = 13;

/// The rows that a team holds on an architecture: 64 for each member.
pub const fn rows_on(arch: Arch) -> u32 {
    if matches!(arch, Arch::Sm90a) { 128 } else { 64 }
}

/// The rows of a team's tile on the architecture being compiled for. Host code calls [`rows_on`] instead.
pub const ROWS: u32 = rows_on(if is_hopper() { Arch::Sm90a } else { Arch::Sm80 });

/// A block, before it splits into roles. Take it as the kernel's first parameter.
///
/// `run` launches a kernel that has a [`PanelsMut`](super::PanelsMut), and `launch` takes `Grid::blocks` for any other.
pub struct Team {
    pub(super) shared: SharedMemory,
    barriers: SharedAddr,
    barrier_bytes: u32,
    tiles: TeamTiles<ROWS>,
}

/// The producer: proof that the holder issues its block's copies. It is a warp on `sm_90a`, whose state then
/// fits in uniform registers, and a warpgroup on `sm_80`.
#[doc(alias = "producer")]
pub struct Loader(());

/// A consumer: proof that the holder belongs to a warpgroup that multiplies.
#[doc(alias = "consumer")]
pub struct Member {
    /// This warp's index among all members' warps.
    pub(super) warp: u32,
}

// SAFETY: `enter` reads exactly the words of a schedule.
unsafe impl Context for Team {
    const KINDS: &'static [Kind] = &[TeamTiles::<ROWS>::KIND];

    #[inline(always)]
    unsafe fn enter(words: &mut Reader<'_>, _: &[Kind]) -> Self {
        let threads = (MEMBERS + 1) * WARPGROUP_THREADS;
        note::launch_bounds(threads, 1);
        // SAFETY: every thread enters the kernel.
        let mut shared = unsafe { SharedMemory::uniform() };
        let tiles = TeamTiles::read(words, threads);
        Self { barriers: shared.allocate(BARRIER_BYTES, mbarrier::BYTES), barrier_bytes: 0, shared, tiles }
    }
}

impl Team {
    /// This block's tiles of the kernel's first [`PanelsMut`](super::PanelsMut). With no such output there are none.
    #[inline(always)]
    pub fn tiles(&self) -> TeamTiles<ROWS> {
        self.tiles
    }
    /// Allocates `count` mbarriers, and returns the address of the first.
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
        // SAFETY: every thread holds the team, and this call consumes it.
        unsafe {
            let warp = roles::warp_index();
            roles::publish_barriers::<Self>();
            if warp >= WARPGROUP_WARPS {
                let member = Member { warp: warp - WARPGROUP_WARPS };
                roles::become_consumer::<Self>();
                member.issue_order().begin();
                work(&member);
                member.issue_order().end();
            } else {
                roles::become_producer(&self, warp, true, load, None::<fn(u32)>);
            }
        }
    }
}

impl Roles for Team {
    const USES_TMA: bool = is_hopper();
    const CLUSTER_BLOCKS: u32 = 1;
    const REGISTERS: RegisterSplit = RegisterSplit::Producer24Consumer240;
    type Producer = Loader;

    #[inline(always)]
    unsafe fn run_producer(&self, _: bool, load: impl FnOnce(&Loader)) {
        load(&Loader(()));
    }
}

impl Member {
    #[inline(always)]
    fn index(&self) -> u32 {
        if const { MEMBERS == 1 } { 0 } else { self.warp / WARPGROUP_WARPS }
    }

    /// For each of several conditions that hold for the first indices below `len` and for no later one, how many those
    /// are. Each warp tries 32 indices at a time.
    #[inline(always)]
    #[track_caller]
    pub fn partition_points<const N: usize>(&self, len: u32, hold: impl Fn(u32) -> [bool; N]) -> [u32; N] {
        let (mut found, bits) = ([0; N], LANES.ilog2());
        let mut step = if len == 0 { 0 } else { 1 << (((len - 1) | 1).ilog2() / bits * bits) };
        while step > 0 {
            hint::keep_loop_rolled();
            for (which, found) in found.iter_mut().enumerate() {
                let end = *found + (hint::opaque(lane()) + 1) * step;
                // SAFETY: whole warps hold members.
                *found += step * unsafe { warp::sum(u32::from((end <= len) & hold(end.min(len) - 1)[which])) };
            }
            step /= LANES;
        }
        found
    }

    /// The first of this member's 64 rows in the team's tile.
    #[inline(always)]
    pub fn first_row(&self) -> u32 {
        self.index() * wgmma::ROWS
    }

    #[inline(always)]
    pub(super) fn issue_order(&self) -> IssueOrder {
        IssueOrder { first_barrier: FIRST_TURN_BARRIER, index: self.index(), count: MEMBERS }
    }
}
