//! Pacing: keeps the persistent blocks of a long GEMM at the same place along K.
//!
//! Blocks that read the same operand tiles share them through the L2 only while they run nearly in step. Nothing keeps
//! them so, as the pipeline hides a leader's misses. Once they drift further apart than the L2 holds, each reads DRAM.
//!
//! So one producer of each cluster passes a checkpoint every few stages. It waits there until every cluster has passed
//! the previous checkpoint, which they usually have. No result depends on the wait, and the wait is bounded, so a block
//! that is not resident only ends the pacing.

use core::cell::Cell;

use super::counter;
use crate::descriptor::{Arch, TileSpec};
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, memory, special};

/// About 70 µs of reads from the L2, which is longer than any epilogue or split-K fix-up holds a producer up.
const MAX_POLLS: u32 = 128;

/// How a launch is paced.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pacing {
    /// The address of a `u64` that is zero before and after the launch.
    pub counter: u64,
    /// The stages from one checkpoint to the next, at least 2; or 0 if the launch is not paced.
    pub period: u32,
    /// The clusters of the grid.
    pub clusters: u32,
}

impl TileSpec {
    /// Whether the tile's kernels can be paced. Smaller tiles have no time to spare, and never get GEMMs that need it.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn can_be_paced(&self) -> bool {
        self.supports_pacing && matches!(self.arch, Arch::Sm90a) && self.rows * self.cols >= 128 * 128
    }
}

pub(crate) struct Pacer {
    pacing: Pacing,
    is_whole_warp: bool,
    /// The stages until the next checkpoint, or 0 if there is none.
    countdown: Cell<u32>,
    /// The value that the counter reaches once every cluster has passed this cluster's latest checkpoint.
    due: Cell<u32>,
}

impl Pacer {
    /// `is_whole_warp` says whether a whole warp runs the producer, or one thread.
    #[inline(always)]
    pub fn new(tile: TileSpec, pacing: Pacing, is_whole_warp: bool) -> Self {
        let countdown = if Self::takes_part(tile, pacing) { pacing.period } else { 0 };
        Self { pacing, is_whole_warp, countdown: Cell::new(countdown), due: Cell::new(0) }
    }

    /// Only a cluster's first block takes part. The others are held back through their shared stages.
    #[inline(always)]
    fn takes_part(tile: TileSpec, pacing: Pacing) -> bool {
        tile.can_be_paced()
            & (pacing.period > 0)
            & hint::opaque(special::block_idx_x()).is_multiple_of(tile.cluster_blocks())
    }

    #[inline(always)]
    fn is_leader(&self) -> bool {
        !self.is_whole_warp || lane() == 0
    }

    /// Counts a stage, and waits if it is a checkpoint. The first stage, which does the PDL wait, never is one.
    #[inline(always)]
    #[track_caller]
    pub fn count_stage(&self) {
        if self.countdown.replace(self.countdown.get().saturating_sub(1)) != 1 {
            return;
        }
        let (counter, due) = (self.pacing.counter as *mut u64, self.due.get());
        for _ in 0..hint::opaque(MAX_POLLS) {
            hint::keep_loop_rolled();
            // SAFETY: the runtime provides the counter, which is only ever accessed atomically.
            let mut seen = unsafe { memory::load_relaxed(counter) }.min(u32::MAX.into()) as u32;
            if self.is_whole_warp {
                // SAFETY: the whole warp holds the pacer.
                seen = unsafe { warp::least(seen) };
            }
            if seen == u32::MAX {
                // A cluster has ended, so the others are in their last tiles.
                return;
            } else if seen >= due {
                // SAFETY: as above.
                unsafe { memory::reduce_add_if(self.is_leader(), counter, 1) };
                self.due.set(due.wrapping_add(self.pacing.clusters));
                self.countdown.set(self.pacing.period);
                return;
            }
        }
    }

    /// Records that the producer has finished.
    #[inline(always)]
    #[track_caller]
    pub fn depart(&self, tile: TileSpec) {
        if Self::takes_part(tile, self.pacing) && self.is_leader() {
            // SAFETY: the runtime provides the counter, and this cluster has passed its last checkpoint.
            unsafe { counter::depart(self.pacing.counter as *mut u64, self.pacing.clusters) };
        }
    }
}
