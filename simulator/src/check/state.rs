//! The checker's state for a launch, a cluster, a block and a warp.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use super::branch::Region;
use super::clock::Clock;
use super::findings::Findings;
use super::mbarrier::MbarrierHistory;
use super::ordering::WarpClocks;
use super::race::ShadowMemory;
use super::record::Record;
use super::replay::Replay;
use super::scoreboard::Scoreboard;
use super::taint::{ByteTaint, WarpTaint};
use super::tensor_memory::TensorHistory;
use super::{Agents, Step};

#[derive(Default)]
pub(crate) struct GridChecker {
    pub is_on: bool,
    pub agents: Agents,
    pub shadow: ShadowMemory,
    /// The clock released at each address with device scope.
    pub releases: HashMap<u64, Clock>,
    pub findings: Findings,
    pub replay: Replay,
    /// For each branch that has had a tainted predicate, its region if the branch is only a selection.
    pub selections: HashMap<u32, Option<Rc<Region>>>,
    /// A hash of the addresses and values of each bulk store, by the agent, lanes and time of its record.
    pub bulk_stores: HashMap<[u32; 3], u64>,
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
    pub taint: ByteTaint,
    pub tensor: TensorHistory,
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
    pub taint: WarpTaint,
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
