//! What an instruction can reach during its warp's turn: the grid, the cluster, the warp and the running lanes.

use super::state::cluster::{Block, Cluster};
use super::state::copy::CommitGroups;
use super::state::warp::{Path, Wait, Warp};
use super::state::{Grid, Origin};
use crate::finding::{Outcome, fault};
use crate::memory::space::{Pointer, SharedPointer};
use crate::program::{Facts, Queue};

/// What happens after an instruction to the active lanes that did not branch.
pub(super) enum Flow {
    Next,
    Blocked(Wait),
}

pub(super) struct Turn<'t, 'a> {
    pub grid: &'t mut Grid<'a>,
    pub cluster: &'t mut Cluster,
    pub warp: &'t mut Warp,
    /// The lanes that are running.
    pub path: Path,
    /// The running lanes whose guard predicate is true.
    pub active: u32,
    pub polled_hash: u64,
}

impl<'a> Turn<'_, 'a> {
    /// Splits some of the running lanes off onto a divergent path.
    pub fn divert(&mut self, path: Path) {
        self.path.lanes &= !path.lanes;
        self.warp.park(path);
    }

    /// Records that the lanes polled an address or an mbarrier, which may be part of a spin-wait.
    pub fn poll(&mut self, wait: Wait) {
        let ptr = match wait {
            Wait::Memory(Pointer::Device(address)) => address,
            Wait::Memory(Pointer::Shared(SharedPointer { offset, .. })) | Wait::Mbarrier { offset } => offset.into(),
            _ => return,
        };
        self.polled_hash = self.polled_hash.wrapping_add(ptr.wrapping_mul(ptr | 1));
        (self.path.last_poll, self.path.has_polled) = (Some((self.path.pc, wait)), true);
    }

    /// Blocks an `.aligned` instruction until all live lanes of the warp have converged on it.
    pub fn await_convergence(&self) -> Outcome<Option<Flow>> {
        if self.grid.checker.is_on && self.active != self.path.lanes {
            fault!(Divergence, "only lanes {:#010x} pass the guard of an `.aligned` instruction", self.active);
        }
        let missing = self.live_lanes() & !self.active;
        Ok((missing != 0).then_some(Flow::Blocked(Wait::Lanes(missing))))
    }

    pub fn live_lanes(&self) -> u32 {
        self.cluster.blocks[self.warp.rank].live_lanes[self.warp.index]
    }

    pub fn first_lane(&self) -> usize {
        self.active.trailing_zeros() as usize % 32
    }

    pub fn block(&mut self) -> &mut Block {
        &mut self.cluster.blocks[self.warp.rank]
    }

    /// The lane's index in its block.
    pub fn thread(&self, lane: usize) -> usize {
        self.warp.index * 32 + lane
    }

    pub fn groups(&mut self, lane: usize, queue: Queue) -> &mut CommitGroups {
        let thread = self.thread(lane);
        &mut self.block().groups.entry(thread).or_default()[queue as usize]
    }

    pub fn facts(&self) -> &'a Facts {
        &self.grid.program.instructions[self.path.pc as usize].facts
    }

    pub fn origin(&self) -> Origin {
        Origin { rank: self.warp.rank, warp: self.warp.index, pc: self.path.pc }
    }
}
