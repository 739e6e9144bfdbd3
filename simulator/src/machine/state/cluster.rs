//! The state that the warps of a block share, and that the blocks of a cluster share.

use std::collections::BTreeMap;

use super::Origin;
use super::barrier::{ClusterBarrier, NamedBarrier};
use super::copy::{CommitGroups, PendingCopy};
use crate::check::Step;
use crate::check::state::{BlockChecker, ClusterChecker};
use crate::finding::{Finding, Outcome, fault};
use crate::machine::geometry::{Geometry, coordinates, volume};
use crate::memory::mbarrier::State;
use crate::memory::shared::SharedMemory;
use crate::memory::space::SharedPointer;
use crate::memory::tensor::TensorMemory;
use crate::program::Program;

#[derive(Default)]
pub(crate) struct Block {
    /// `%ctaid`
    pub index: [u32; 3],
    pub shared: SharedMemory,
    pub tensor: TensorMemory,
    /// For each warp, the lanes that have not exited.
    pub live_lanes: Vec<u32>,
    pub barriers: [NamedBarrier; 16],
    /// The pool of registers that `setmaxnreg` has freed, counted per thread of one warp.
    pub spare_registers: u32,
    /// For each warp, how many `wgmma`s it has issued.
    pub wgmmas: Vec<u64>,
    /// For each thread that has used any, its `cp.async` and its bulk commit groups.
    pub groups: BTreeMap<usize, [CommitGroups; 2]>,
    /// Whether any warp has executed `griddepcontrol.wait`.
    pub has_waited: bool,
    pub checker: BlockChecker,
}

impl Block {
    pub fn has_exited(&self) -> bool {
        self.live_lanes.iter().all(|&lanes| lanes == 0)
    }
}

pub(crate) struct Cluster {
    pub index: [u32; 3],
    /// The cluster's index among those that can be resident at once, from which `%smid` is derived.
    pub slot: u32,
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// Copies that signal an mbarrier, each with the round in which it lands.
    pub in_flight: Vec<(u64, PendingCopy)>,
    pub checker: ClusterChecker,
}

impl Cluster {
    pub fn new(geometry: &Geometry, index: u64, slot: u32) -> Self {
        let index = coordinates(index, geometry.clusters());
        let threads = volume(geometry.block) as u32;
        let lanes_of_warp = |warp: u32| u32::MAX >> (32 * (warp + 1)).saturating_sub(threads);
        let block = |rank| Block {
            index: geometry.block_index(index, rank),
            shared: SharedMemory::new(geometry.shared_end, geometry.uses_reserved_shared),
            live_lanes: (0..threads.div_ceil(32)).map(lanes_of_warp).collect(),
            wgmmas: vec![0; threads.div_ceil(32) as usize],
            ..Block::default()
        };
        let blocks: Vec<_> = (0..volume(geometry.cluster)).map(block).collect();
        let barrier = ClusterBarrier::new(threads * blocks.len() as u32);
        Self { index, slot, blocks, barrier, in_flight: Vec::new(), checker: ClusterChecker::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.barrier.live_threads == 0 && self.in_flight.is_empty()
    }

    /// The shared memory of the block with `rank`, for an access by the block with rank `from`.
    #[inline]
    pub fn shared(&mut self, from: usize, rank: usize) -> Outcome<&mut SharedMemory> {
        let count = self.blocks.len();
        let Some(block) = self.blocks.get_mut(rank) else {
            fault!(OutOfBounds, "a shared address names the block of rank {rank}, in a cluster of {count}");
        };
        if rank != from && block.has_exited() {
            fault!(EarlyExit, "an access to the shared memory of block {:?}, which has exited", block.index);
        }
        Ok(&mut block.shared)
    }

    /// Applies arrivals and transaction bytes to an mbarrier, and returns its previous state.
    pub fn signal_mbarrier(
        &mut self,
        program: &Program,
        from: usize,
        at: SharedPointer,
        arrivals: i64,
        bytes: i64,
    ) -> Outcome<State> {
        let shared = self.shared(from, at.rank)?;
        let before = shared.signal(at.offset, arrivals, bytes)?;
        if shared.mbarrier(at.offset)?.parity != before.parity
            && let Some(phases) = self.blocks[at.rank].checker.mbarriers.get_mut(&at.offset)
        {
            if let Some(copy) = phases.last_copy.filter(|_| phases.copies != 0) {
                return Err(phases.too_few_bytes(program, at.offset, copy));
            }
            phases.complete();
        }
        Ok(before)
    }

    pub fn step(&self, Origin { rank, warp, pc }: Origin) -> Step {
        Step { block: self.blocks[rank].index, warp, pc }
    }

    /// Gives a finding its site, unless it has one.
    #[cold]
    pub fn locate(&self, program: &Program, origin: Origin, mut finding: Box<Finding>) -> Box<Finding> {
        if finding.site.is_none() {
            let mut site = self.step(origin).site(program, "");
            site.location = finding.location.take().or(site.location);
            finding.site = Some(site);
        }
        finding
    }
}
