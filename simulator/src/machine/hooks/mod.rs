//! The hooks through which the interpreter reports to the checker. With checks off, they do nothing.

mod access;
mod barrier;
mod conflict;
mod copy;
mod matrix;
mod mbarrier;
mod taint;
mod tcgen05;
mod transit;
mod wgmma;

pub(super) use self::matrix::RowCauses;
use super::turn::Turn;
use crate::check::findings::{Cause, Key};
use crate::check::record::{Actor, Record};
use crate::check::scoreboard::RegisterHazard;
use crate::check::taint::Taint;
use crate::check::{Home, Step};
use crate::finding::{Finding, FindingKind, Outcome, Site};
use crate::program::{Facts, Matrix, Op, Register, lanes_of};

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

    /// Suspects a finding. `word` is called only the first time for each `key`.
    #[cold]
    fn suspect(&mut self, key: Key, word: impl FnOnce(&Self) -> Box<Finding>) -> Cause {
        self.grid.checker.findings.known(key).unwrap_or_else(|| {
            let finding = self.cluster.locate(self.grid.program, self.origin(), word(self));
            self.grid.checker.findings.suspect(self.grid.program, key, finding, self.grid.summary.steps)
        })
    }

    /// Reports a finding of the running instruction and the one at `other_pc`, after which the launch goes on.
    #[cold]
    fn report(&mut self, kind: FindingKind, other_pc: u32, word: impl FnOnce(&Self) -> Box<Finding>) {
        let cause = self.suspect((self.path.pc, other_pc, kind as u8), word);
        self.grid.checker.findings.confirm(self.grid.program, cause, None);
    }

    /// Checks the register uses of an instruction that has active lanes.
    #[inline]
    pub fn before_instruction(&mut self, op: &Op, facts: &Facts) {
        if self.warp.checker.scoreboard.is_tracked()
            && !matches!(op, Op::Matrix(Matrix::Wgmma { .. }))
            && let Err(hazard) = self.warp.checker.scoreboard.run(facts, self.path.pc)
        {
            self.report_hazard(hazard);
        }
    }

    /// Called after every instruction but [`Op::Compute`]: applies fences, and advances time.
    pub fn after_instruction(&mut self, op: &Op, facts: &Facts) {
        if !self.grid.checker.is_on {
            return;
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

    /// The cause of what the running instruction reads from memory that nothing has written.
    fn suspect_uninitialised(&mut self) -> Cause {
        self.suspect((self.path.pc, self.path.pc, FindingKind::Uninitialised as u8), |turn| {
            let message = "the kernel uses memory that nothing has written".to_owned();
            let finding = Finding::new(FindingKind::Uninitialised, message).at(turn.site(turn.here(), "reads it"));
            finding.help("write or zero the memory first, or check the index")
        })
    }

    /// Taints the result of a shuffle in the `lanes` that read from a lane that takes no part.
    pub fn on_stray_shuffle(&mut self, result: Register, lanes: u32) {
        for lane in lanes_of(lanes) {
            let cause = self.suspect((self.path.pc, self.path.pc, FindingKind::Divergence as u8), |turn| {
                let message = "the kernel uses a shuffle's value from a lane that takes no part in it".to_owned();
                Finding::new(FindingKind::Divergence, message).at(turn.site(turn.here(), "shuffles"))
            });
            self.stage(result, lane, Taint::whole(cause));
        }
    }

    #[cold]
    fn report_hazard(&mut self, hazard: RegisterHazard) {
        let here = self.here();
        let (verb, what, pc) = match hazard {
            RegisterHazard::ReadsAccumulator(pc) => ("reads", "an accumulator", pc),
            RegisterHazard::WritesAccumulator(pc) => ("writes", "an accumulator", pc),
            RegisterHazard::WritesOperand(pc) => ("writes", "a register of A", pc),
            RegisterHazard::Unfenced(pc) => {
                return self.report(FindingKind::MissingWgmmaFence, pc.unwrap_or(here.pc), |turn| {
                    let message = "a wgmma takes registers that no `wgmma.fence` has ordered".to_owned();
                    let mut finding = Finding::new(FindingKind::MissingWgmmaFence, message)
                        .help("put `wgmma.fence` after the last write to the registers, ahead of the first wgmma");
                    finding.other = pc.map(|pc| turn.site(Step { pc, ..here }, "writes one of them"));
                    finding
                });
            }
        };
        self.report(FindingKind::RegisterInFlight, pc, |turn| {
            Finding::new(
                FindingKind::RegisterInFlight,
                format!("a thread {verb} {what} before its wgmma is waited for"),
            )
            .at(turn.site(here, &format!("{verb} it")))
            .beside(turn.site(Step { pc, ..here }, "this wgmma holds it"))
            .help("commit the wgmma, and wait for its group with `wgmma.wait_group` first")
        });
    }
}
