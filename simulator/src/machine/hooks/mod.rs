//! The hooks through which the interpreter reports to the checker. With checks off, they do nothing.

mod access;
mod barrier;
mod copy;
mod mbarrier;
mod wgmma;

use super::turn::Turn;
use crate::check::record::{Actor, Record};
use crate::check::scoreboard::RegisterHazard;
use crate::check::{Home, Step};
use crate::finding::{Finding, FindingKind, Outcome, Site};
use crate::program::{Facts, Matrix, Op};

impl Turn<'_, '_> {
    fn here(&self) -> Step {
        self.cluster.step(self.origin())
    }

    fn site(&self, step: Step, label: &str) -> Site {
        step.site(self.grid.program, label)
    }

    fn new_agent(&mut self, rank: usize) -> Outcome<u32> {
        let home = Home { cluster: self.cluster.index, block: self.cluster.blocks[rank].index };
        self.grid.checker.agents.add(home)
    }

    /// A record of a weak access by one lane of the running instruction.
    #[inline]
    fn record(&self, lane: usize, writes: bool) -> Record {
        let (agent, time) = (self.warp.checker.clocks.agent, self.warp.checker.clocks.time);
        let (rank, warp) = (self.warp.rank as u8, self.warp.index as u8);
        let (pc, lanes) = (self.path.pc, 1 << lane);
        Record { agent, lanes, time, pc, bytes: 0, rank, warp, actor: Actor::Thread, writes, scope: None }
    }

    /// Checks the register uses of an instruction that has active lanes.
    #[inline]
    pub fn before_instruction(&mut self, op: &Op, facts: &Facts) -> Outcome {
        if !self.warp.checker.scoreboard.is_tracked() || matches!(op, Op::Matrix(Matrix::Wgmma { .. })) {
            return Ok(());
        }
        let verdict = self.warp.checker.scoreboard.run(facts, self.path.pc, self.active);
        verdict.or_else(|hazard| self.report_hazard(hazard))
    }

    /// Called after every instruction but [`Op::Compute`]: taints uninitialised loads, applies fences, advances time.
    pub fn after_instruction(&mut self, op: &Op, facts: &Facts) {
        if !self.grid.checker.is_on {
            return;
        }
        let checker = &mut self.warp.checker;
        let (found_data, found_none) =
            (std::mem::take(&mut checker.found_data), std::mem::take(&mut checker.found_none));
        let uninitialised = match op {
            // Each lane of an `ldmatrix` addresses one row, and a tile may have unused rows.
            Op::Matrix(_) if found_none != 0 && found_data == 0 => u32::MAX,
            // A shuffle from a lane that takes no part gives an undefined value.
            Op::Access(_) | Op::Exchange { .. } => found_none,
            _ => 0,
        };
        if uninitialised != 0 {
            checker.scoreboard.track(self.grid.program.rows);
            checker.scoreboard.taint(facts, self.path.pc, uninitialised);
            if facts.accumulates {
                self.note_uninitialised(self.path.pc, None);
            }
        }
        if matches!(op, Op::Matrix(_)) || facts.fence.is_some() && matches!(op, Op::Copy(_)) {
            self.on_warp_sync(self.active);
        }
        if let Some(fence) = facts.fence {
            self.warp.checker.clocks.fence(self.active, fence);
        }
        self.warp.checker.clocks.tick();
    }

    /// Synchronises these lanes of the warp with each other.
    #[inline]
    pub fn on_warp_sync(&mut self, lanes: u32) {
        if self.grid.checker.is_on {
            let live = self.live_lanes();
            self.warp.checker.clocks.sync(lanes, live);
        }
    }

    #[cold]
    fn note_uninitialised(&mut self, read_pc: u32, used: Option<Step>) {
        if self.grid.checker.uninitialised.is_none() {
            let read = Step { pc: read_pc, ..self.here() };
            let mut finding = if matches!(self.grid.program.instructions[read_pc as usize].op, Op::Exchange { .. }) {
                let message = "the kernel uses a shuffle's value from a lane that takes no part in it".to_owned();
                Finding::new(FindingKind::Divergence, message).at(self.site(read, "shuffles"))
            } else {
                let message = "the kernel uses memory that nothing has written".to_owned();
                let finding = Finding::new(FindingKind::Uninitialised, message).at(self.site(read, "reads it"));
                finding.help("write or zero the memory first, or check the index")
            };
            finding.other = used.map(|step| self.site(step, "uses the value"));
            self.grid.checker.uninitialised = Some(finding);
        }
    }

    #[cold]
    fn report_hazard(&mut self, hazard: RegisterHazard) -> Outcome {
        let here = self.here();
        let (verb, what, pc) = match hazard {
            RegisterHazard::ReadsAccumulator(pc) => ("reads", "an accumulator", pc),
            RegisterHazard::WritesAccumulator(pc) => ("writes", "an accumulator", pc),
            RegisterHazard::WritesOperand(pc) => ("writes", "a register of A", pc),
            RegisterHazard::Uninitialised(pc) => {
                self.note_uninitialised(pc, Some(here));
                return Ok(());
            }
            RegisterHazard::Unfenced(pc) => {
                let message = "a wgmma takes registers that no `wgmma.fence` has ordered".to_owned();
                let mut finding = Finding::new(FindingKind::MissingWgmmaFence, message)
                    .help("put `wgmma.fence` after the last write to the registers, ahead of the first wgmma");
                finding.other = pc.map(|pc| self.site(Step { pc, ..here }, "writes one of them"));
                return Err(finding);
            }
        };
        let message = format!("a thread {verb} {what} before its wgmma is waited for");
        Err(Finding::new(FindingKind::RegisterInFlight, message)
            .at(self.site(here, &format!("{verb} it")))
            .beside(self.site(Step { pc, ..here }, "this wgmma holds it"))
            .help("commit the wgmma, and wait for its group with `wgmma.wait_group` first"))
    }
}
