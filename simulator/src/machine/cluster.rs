//! What the warps of a block, and the blocks of a cluster, share.

use std::collections::BTreeMap;

use super::barrier::{ClusterBarrier, NamedBarrier};
use super::geometry::{Geometry, coordinates, volume};
use super::transfer::{Groups, Transfer};
use super::watch::{BlockWatch, ClusterWatch};
use crate::check::Step;
use crate::finding::{Finding, Outcome, fault};
use crate::memory::shared::SharedMemory;
use crate::program::Program;

pub(super) struct Block {
    /// Its place in the grid.
    pub index: [u32; 3],
    pub shared: SharedMemory,
    /// For each warp, the lanes that have not exited.
    pub live_lanes: Vec<u32>,
    pub barriers: [NamedBarrier; 16],
    /// What `setmaxnreg` has freed, in registers for each thread of one warp.
    pub spare_registers: u32,
    /// For each warp, how many `wgmma`s it has issued.
    pub wgmmas: Vec<u64>,
    /// For each thread that has used any, its `cp.async` and its bulk commit groups.
    pub groups: BTreeMap<usize, [Groups; 2]>,
    /// Whether any of its warps has waited for the previous kernel.
    pub has_waited: bool,
    pub watch: BlockWatch,
}

impl Block {
    pub fn has_exited(&self) -> bool {
        self.live_lanes.iter().all(|&lanes| lanes == 0)
    }
}

pub(super) struct Cluster {
    pub index: [u32; 3],
    /// Which of the device's places for a cluster it occupies.
    pub slot: u32,
    pub blocks: Vec<Block>,
    pub barrier: ClusterBarrier,
    /// Copies that signal an mbarrier, each with the round in which it lands.
    pub in_flight: Vec<(u64, Transfer)>,
    pub watch: ClusterWatch,
}

/// An instruction, as one warp of a cluster ran it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub rank: usize,
    pub warp: usize,
    pub pc: u32,
}

impl Cluster {
    pub fn new(geometry: &Geometry, index: u64, slot: u32) -> Self {
        let index = coordinates(index, geometry.clusters());
        let threads = volume(geometry.block) as u32;
        let block = |rank| Block {
            index: geometry.block_index(index, rank),
            shared: SharedMemory::new(geometry.shared_end),
            live_lanes: (0..threads)
                .step_by(32)
                .map(|first| u32::MAX >> (first + 32).saturating_sub(threads))
                .collect(),
            barriers: Default::default(),
            spare_registers: 0,
            wgmmas: vec![0; threads.div_ceil(32) as usize],
            groups: BTreeMap::new(),
            has_waited: false,
            watch: BlockWatch::new(),
        };
        let blocks: Vec<_> = (0..volume(geometry.cluster)).map(block).collect();
        Self {
            index,
            slot,
            barrier: ClusterBarrier::new(threads * blocks.len() as u32),
            blocks,
            in_flight: Vec::new(),
            watch: ClusterWatch::default(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.barrier.live_threads == 0 && self.in_flight.is_empty()
    }

    /// The shared memory of block `rank`, as block `from` reaches it.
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

    pub fn step(&self, Origin { rank, warp, pc }: Origin) -> Step {
        Step { block: self.blocks[rank].index, warp, pc }
    }

    /// Gives a finding its place, unless it has one.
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
