//! Tells the checker what a kernel does. With checking off, each of these calls returns at once.

mod access;
mod barrier;
mod copy;
mod mbarrier;
mod wgmma;

use std::collections::{HashMap, VecDeque};

pub(super) use self::barrier::CLUSTER_BARRIER;
use self::barrier::Meeting;
use super::turn::Turn;
use crate::check::clock::Clock;
use crate::check::history::{Actor, History, Record};
use crate::check::phases::Phases;
use crate::check::registers::{Misuse, Registers};
use crate::check::threads::Threads;
use crate::check::{Agents, Home, Step};
use crate::finding::{Finding, FindingKind, Outcome, Site};
use crate::program::{Facts, Matrix, Op};

/// Enough for every warp of a block to read two parts of a chunk.
const SHARED_READS: usize = 64;
/// An input may be read by every block of the launch.
const GLOBAL_READS: usize = 8;

pub(super) struct GridWatch {
    pub is_on: bool,
    pub agents: Agents,
    history: History,
    /// What has been released to the whole device, by address.
    flags: HashMap<u64, Clock>,
    /// The first use of memory that nothing wrote. It waits, as the write may yet come and show it to be a race.
    unwritten: Option<Box<Finding>>,
}

impl GridWatch {
    pub fn new(is_on: bool) -> Self {
        Self {
            is_on,
            agents: Agents::default(),
            history: History::new(GLOBAL_READS),
            flags: HashMap::new(),
            unwritten: None,
        }
    }

    /// Gives the finding that best explains how a launch ended.
    pub fn conclude(&mut self, outcome: Outcome) -> Outcome {
        use FindingKind::{Misaligned, OutOfBounds, Panic, StepLimit, Trap};
        match outcome {
            Err(finding) if !matches!(finding.kind, OutOfBounds | Misaligned | Trap | Panic | StepLimit) => {
                Err(finding)
            }
            _ => self.unwritten.take().map_or(outcome, Err),
        }
    }
}

#[derive(Default)]
pub(super) struct ClusterWatch {
    /// What has been released at each address, to the cluster or to the block of one rank.
    flags: HashMap<(u64, Option<usize>), Clock>,
    meeting: Meeting,
    /// What its threads that have exited knew.
    departed: Clock,
}

pub(super) struct BlockWatch {
    history: History,
    pub mbarriers: HashMap<u32, Phases>,
    meetings: [Meeting; 16],
    departed: Clock,
    /// The last access by each thread of another block, which must be over before this one exits.
    visits: HashMap<(u32, u32, bool), Record>,
    /// For each warpgroup that multiplies, its agent, and what its warps knew as they issued their latest `wgmma`s.
    warpgroups: HashMap<usize, (u32, VecDeque<(u64, Clock)>)>,
    /// For each warp, its last wait on any mbarrier, if that passed on a phase that the warp had seen before.
    stale_waits: [Option<StaleWait>; 32],
}

#[derive(Clone, Copy)]
struct StaleWait {
    step: Step,
    /// A producer's first wait passes at once by design.
    is_first: bool,
}

impl BlockWatch {
    pub fn new() -> Self {
        let (mbarriers, meetings, departed, visits, warpgroups, stale_waits) = Default::default();
        Self { history: History::new(SHARED_READS), mbarriers, meetings, departed, visits, warpgroups, stale_waits }
    }
}

pub(super) struct WarpWatch {
    threads: Threads,
    pub registers: Registers,
    /// The agent of each of its queues of copies.
    queues: [Option<u32>; 2],
    /// The meetings that it has arrived at, by barrier.
    meetings: Vec<(usize, Meeting)>,
    /// The lanes in which the running instruction has read written memory, and those in which it has read none.
    found_data: u32,
    found_none: u32,
}

impl WarpWatch {
    pub fn new(agent: u32) -> Self {
        let (registers, queues, meetings, found_data, found_none) = Default::default();
        Self { threads: Threads::new(agent), registers, queues, meetings, found_data, found_none }
    }
}

impl<'a> Turn<'_, 'a> {
    pub fn facts(&self) -> &'a Facts {
        &self.grid.program.instructions[self.path.pc as usize].facts
    }

    fn here(&self) -> Step {
        self.cluster.step(self.origin())
    }

    fn site(&self, step: Step, label: &str) -> Site {
        step.site(self.grid.program, label)
    }

    fn new_agent(&mut self, rank: usize) -> Outcome<u32> {
        let home = Home { cluster: self.cluster.index, block: self.cluster.blocks[rank].index };
        self.grid.watch.agents.add(home)
    }

    /// The running instruction's access, as a lane's own.
    #[inline]
    fn record(&self, lane: usize, writes: bool) -> Record {
        let Threads { agent, time, .. } = self.warp.watch.threads;
        let (rank, warp) = (self.warp.rank as u8, self.warp.index as u8);
        let (pc, lanes) = (self.path.pc, 1 << lane);
        Record { agent, lanes, time, pc, bytes: 0, rank, warp, actor: Actor::Thread, writes, scope: None }
    }

    /// Comes before every instruction that has active lanes.
    #[inline]
    pub fn watch_start(&mut self, op: &Op, facts: &Facts) -> Outcome {
        if !self.warp.watch.registers.is_tracked() || matches!(op, Op::Matrix(Matrix::Wgmma { .. })) {
            return Ok(());
        }
        let verdict = self.warp.watch.registers.run(facts, self.path.pc, self.active);
        verdict.or_else(|misuse| self.report_misuse(misuse))
    }

    /// Comes after every instruction that does more than compute.
    pub fn watch_end(&mut self, op: &Op, facts: &Facts) {
        if !self.grid.watch.is_on {
            return;
        }
        let watch = &mut self.warp.watch;
        let (found_data, found_none) = (std::mem::take(&mut watch.found_data), std::mem::take(&mut watch.found_none));
        let unwritten = match op {
            // The lanes give rows, and a tile may have rows that nobody needs.
            Op::Matrix(_) if found_none != 0 && found_data == 0 => u32::MAX,
            Op::Access(_) => found_none,
            _ => 0,
        };
        if unwritten != 0 {
            watch.registers.track(self.grid.program.rows);
            watch.registers.taint(facts, self.path.pc, unwritten);
            if facts.accumulates {
                self.note_unwritten(self.path.pc, None);
            }
        }
        if matches!(op, Op::Matrix(_)) || facts.fence.is_some() && matches!(op, Op::Copy(_)) {
            self.watch_meeting(self.active);
        }
        if let Some(fence) = facts.fence {
            self.warp.watch.threads.fence(self.active, fence);
        }
        self.warp.watch.threads.tick();
    }

    /// These lanes of the warp have waited for each other.
    #[inline]
    pub fn watch_meeting(&mut self, lanes: u32) {
        if self.grid.watch.is_on {
            let live = self.live_lanes();
            self.warp.watch.threads.meet(lanes, live);
        }
    }

    #[cold]
    fn note_unwritten(&mut self, read_pc: u32, used: Option<Step>) {
        if self.grid.watch.unwritten.is_none() {
            let message = "the kernel uses memory that nothing has written".to_owned();
            let mut finding = Finding::new(FindingKind::Uninitialised, message)
                .at(self.site(Step { pc: read_pc, ..self.here() }, "reads it"))
                .help("write or zero the memory first, or check the index");
            finding.other = used.map(|step| self.site(step, "uses the value"));
            self.grid.watch.unwritten = Some(finding);
        }
    }

    #[cold]
    fn report_misuse(&mut self, misuse: Misuse) -> Outcome {
        let here = self.here();
        let (verb, what, pc) = match misuse {
            Misuse::ReadsAccumulator(pc) => ("reads", "an accumulator", pc),
            Misuse::WritesAccumulator(pc) => ("writes", "an accumulator", pc),
            Misuse::WritesOperand(pc) => ("writes", "a register of A", pc),
            Misuse::Unwritten(pc) => {
                self.note_unwritten(pc, Some(here));
                return Ok(());
            }
            Misuse::Unfenced(pc) => {
                let message = "a wgmma takes registers that no `wgmma.fence` has ordered".to_owned();
                let mut finding = Finding::new(FindingKind::MissingWgmmaFence, message)
                    .help("put `wgmma.fence` after the last write to the registers, ahead of the first wgmma");
                finding.other = pc.map(|pc| self.site(Step { pc, ..here }, "writes one of them"));
                return Err(finding);
            }
        };
        Err(Finding::new(
            FindingKind::RegisterInFlight,
            format!("a thread {verb} {what} before its wgmma is waited for"),
        )
        .at(self.site(here, &format!("{verb} it")))
        .beside(self.site(Step { pc, ..here }, "this wgmma holds it"))
        .help("commit the wgmma, and wait for its group with `wgmma.wait_group` first"))
    }
}
