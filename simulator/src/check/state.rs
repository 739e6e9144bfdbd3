//! The checker's state for a launch, a cluster, a block and a warp.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::clock::Clock;
use super::mbarrier::MbarrierHistory;
use super::ordering::WarpClocks;
use super::race::ShadowMemory;
use super::record::Record;
use super::scoreboard::Scoreboard;
use super::{Agents, Step};
use crate::finding::FindingKind::{Misaligned, OutOfBounds, Panic, StepLimit, Trap};
use crate::finding::{Finding, Outcome};

#[derive(Default)]
pub(crate) struct GridChecker {
    pub is_on: bool,
    pub agents: Agents,
    pub shadow: ShadowMemory,
    /// The clock released at each address with device scope.
    pub releases: HashMap<u64, Clock>,
    /// The first use of uninitialised memory. It is held back, because a later write may show it to be a race.
    pub uninitialised: Option<Box<Finding>>,
}

impl GridChecker {
    /// Picks the finding that best explains how a launch ended. An uninitialised value may have caused a later fault.
    pub fn conclude(&mut self, outcome: Outcome) -> Outcome {
        let may_follow =
            |finding: &Finding| matches!(finding.kind, OutOfBounds | Misaligned | Trap | Panic | StepLimit);
        match outcome {
            Err(finding) if !may_follow(&finding) => Err(finding),
            _ => self.uninitialised.take().map_or(outcome, Err),
        }
    }
}

#[derive(Default)]
pub(crate) struct ClusterChecker {
    /// The clock released at each address, with cluster scope (`None`) or with the scope of the block of one rank.
    pub releases: HashMap<(u64, Option<usize>), Clock>,
    pub barrier: BarrierClock,
    /// The joined clocks of the threads that have exited.
    pub exited: Clock,
}

#[derive(Default)]
pub(crate) struct BlockChecker {
    pub shadow: ShadowMemory,
    pub mbarriers: HashMap<u32, MbarrierHistory>,
    pub barriers: [BarrierClock; 16],
    pub exited: Clock,
    /// The last distributed-shared-memory access by each thread of a peer. Each must happen before this block exits.
    pub remote_accesses: HashMap<(u32, u32, bool), Record>,
    /// For each warpgroup, the agent of its tensor cores, and its warps' clocks at each recent `wgmma`, by serial.
    pub warpgroups: HashMap<usize, (u32, VecDeque<(u64, Clock)>)>,
    /// Each warp's last wait on any mbarrier, if that wait passed on a phase that the warp had already observed.
    pub stale_waits: [Option<StaleWait>; 32],
}

#[derive(Clone, Copy)]
pub(crate) struct StaleWait {
    pub step: Step,
    /// A producer's first wait passes at once by design.
    pub is_first: bool,
}

#[derive(Default)]
pub(crate) struct WarpChecker {
    pub clocks: WarpClocks,
    pub scoreboard: Scoreboard,
    /// The agent of the warp's `cp.async`s, and the agent of its bulk copies.
    pub queues: [Option<u32>; 2],
    /// The latest generation of each barrier at which the warp has arrived.
    pub barriers: Vec<(usize, BarrierClock)>,
    /// The lanes in which the running instruction has read initialised memory. `found_none` has those that have not.
    pub found_data: u32,
    pub found_none: u32,
}

/// The cluster barrier's number, after those of the named ones.
pub(crate) const CLUSTER_BARRIER: usize = 16;

/// The clock of one generation of a barrier. Arriving warps share it, as the barrier may move on before they wake.
#[derive(Clone, Default)]
pub(crate) struct BarrierClock {
    pub generation: Option<u64>,
    /// The barrier has no thread count, so a thread that exits counts as having arrived.
    pub is_for_all: bool,
    pub clock: Rc<RefCell<Clock>>,
}

impl BarrierClock {
    pub fn join_exited(&self, generation: u64, clock: &Clock) {
        if self.is_for_all && self.generation == Some(generation) {
            self.clock.borrow_mut().join(clock);
        }
    }
}
