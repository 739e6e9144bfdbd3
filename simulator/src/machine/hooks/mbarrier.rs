//! The happens-before edges of mbarriers, and the checks of their arrival counts and phases.

use crate::check::Step;
use crate::check::mbarrier::{Arrival, MbarrierHistory};
use crate::check::record::NewAccess;
use crate::check::state::StaleWait;
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, SharedPointer};
use crate::program::{Mbarrier, Queue};

const BYTES: usize = 8;

impl Turn<'_, '_> {
    /// Checks that the mbarrier's initialisation happens before this use, and returns the mbarrier's history.
    pub(super) fn phases(&mut self, at: SharedPointer, lane: usize) -> Outcome<&mut MbarrierHistory> {
        self.cluster.shared(self.warp.rank, at.rank)?.mbarrier(at.offset)?;
        let access = NewAccess { leaves_record: false, ..NewAccess::new(self.record(lane, false), lane) };
        self.check_access(access, Pointer::Shared(at), BYTES);
        match self.cluster.blocks[at.rank].checker.mbarriers.get_mut(&at.offset) {
            Some(phases) => Ok(phases),
            None => fault!(Uninitialised, "no mbarrier has been initialised at shared address {:#x}", at.offset),
        }
    }

    /// Checks any mbarrier operation but a wait. Must be called before the operation takes effect.
    pub fn on_mbarrier_update(&mut self, at: SharedPointer, lane: usize, op: &Mbarrier, bytes: u32) -> Outcome {
        if !self.grid.checker.is_on {
            return Ok(());
        }
        let here = self.here();
        if let Mbarrier::Init { .. } | Mbarrier::Invalidate = op {
            self.cluster.shared(self.warp.rank, at.rank)?.range("write", at.offset, BYTES)?;
            // Some kernels let a whole warp initialise each barrier.
            let access = NewAccess { is_redundant: true, ..NewAccess::new(self.record(lane, true), lane) };
            self.check_access(access, Pointer::Shared(at), BYTES);
            if let Mbarrier::Init { .. } = op {
                let phases = MbarrierHistory::new(self.new_agent(at.rank)?, here);
                self.cluster.blocks[at.rank].checker.mbarriers.insert(at.offset, phases);
            }
            return Ok(());
        }
        let phases = self.phases(at, lane)?;
        if bytes != 0 && !matches!(op, Mbarrier::Complete { .. }) {
            phases.expect_tx = Some(here);
        }
        let clocks = &self.warp.checker.clocks;
        let is_relaxed = self.facts().is_relaxed || matches!(op, Mbarrier::Expect { .. } | Mbarrier::Complete { .. });
        let mut clock = if is_relaxed { clocks.release_relaxed(1 << lane) } else { clocks.release(1 << lane) };
        if let (Mbarrier::ArriveAfterCopies { .. }, Some(agent)) =
            (op, self.warp.checker.queues[Queue::CpAsync as usize])
        {
            let issued = self.groups(lane, Queue::CpAsync).issued as u32;
            clock.seen.raise(agent, |_, other| if other == lane { issued } else { 0 });
        }
        let clocks = &self.warp.checker.clocks;
        let Some(phases) = self.cluster.blocks[at.rank].checker.mbarriers.get_mut(&at.offset) else { return Ok(()) };
        phases.gathered.join(&clock);
        if !matches!(op, Mbarrier::Arrive { .. } | Mbarrier::ArriveAfterCopies { counted: true }) {
            return Ok(());
        }
        let (arrival, initialised) =
            (Arrival { agent: clocks.agent, time: clocks.time, step: here }, phases.initialised);
        let Err(rival) = phases.arrive(arrival, &clocks.view(lane)) else { return Ok(()) };
        self.report(FindingKind::ArrivalCount, rival.step.pc, |turn| {
            let offset = at.offset;
            let message =
                format!("the mbarrier at shared address {offset:#x} gets more arrivals than its phase counts");
            let finding = Finding::new(FindingKind::ArrivalCount, message)
                .at(turn.site(here, "falls into the next phase"))
                .beside(turn.site(initialised, "sets the count"))
                .note(format!("nothing orders it after the previous phase's arrival by {}", turn.site(rival.step, "")));
            match turn.cluster.blocks[turn.warp.rank].checker.stale_waits[turn.warp.index] {
                Some(wait) => turn.blame_wait(wait.step, finding),
                None => finding,
            }
        });
        Ok(())
    }

    /// Acquires the mbarrier's clock for the lanes whose wait has succeeded.
    pub fn on_mbarrier_wait(&mut self, at: SharedPointer, lanes: u32) -> Outcome {
        if !self.grid.checker.is_on {
            return Ok(());
        }
        let (step, warp) = (self.here(), self.warp.index);
        let phases = self.phases(at, lanes.trailing_zeros() as usize)?;
        let (completed, clock) = (phases.completed, phases.released.clone());
        let before = phases.observed_by[warp].replace(completed);
        phases.observed = completed;
        let stale = (before.unwrap_or(0) == completed).then_some(step);
        phases.stale_waits[warp] = stale;
        self.block().checker.stale_waits[warp] = stale.map(|step| StaleWait { step, is_first: before.is_none() });
        self.warp.checker.clocks.acquire(lanes, &clock);
        Ok(())
    }

    /// Attributes a hazard to a stale wait, which passed because of an earlier phase.
    #[cold]
    pub(super) fn blame_wait(&self, wait: Step, consequence: Box<Finding>) -> Box<Finding> {
        let message = format!("a wait passes on an old phase, so {}", consequence.message);
        let mut finding = Finding::new(FindingKind::Phase, message).at(self.site(wait, "passes at once"));
        finding.other = consequence.site;
        finding
    }
}
