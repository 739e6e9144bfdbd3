//! The order that mbarriers give, and the counts and phases that they must be used with.

use super::StaleWait;
use super::access::Touch;
use crate::check::Step;
use crate::check::phases::{Arrival, Phases};
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::cluster::Cluster;
use crate::machine::turn::Turn;
use crate::memory::mbarrier::State;
use crate::memory::space::{Place, SharedPlace};
use crate::program::{Mbarrier, Program, Queue};

const BYTES: usize = 8;

impl Cluster {
    /// Adds arrivals and bytes to an mbarrier, and returns its state before.
    pub fn signal(
        &mut self,
        program: &Program,
        from: usize,
        at: SharedPlace,
        arrivals: i64,
        bytes: i64,
    ) -> Outcome<State> {
        let shared = self.shared(from, at.rank)?;
        let before = shared.signal(at.offset, arrivals, bytes)?;
        if shared.mbarrier(at.offset)?.parity != before.parity
            && let Some(phases) = self.blocks[at.rank].watch.mbarriers.get_mut(&at.offset)
        {
            if let Some(copy) = phases.last_copy.filter(|_| phases.copies != 0) {
                return Err(too_few_bytes(program, phases, at.offset, copy));
            }
            phases.complete();
        }
        Ok(before)
    }

    pub fn watch_landing(&mut self, at: SharedPlace) {
        if let Some(phases) = self.blocks.get_mut(at.rank).and_then(|block| block.watch.mbarriers.get_mut(&at.offset)) {
            phases.copies = phases.copies.saturating_sub(1);
        }
    }
}

#[cold]
pub(super) fn too_few_bytes(program: &Program, phases: &Phases, offset: u32, copy: Step) -> Box<Finding> {
    let message = format!("a phase of the mbarrier at shared address {offset:#x} can end before all its copies land");
    let (finding, copy) = (Finding::new(FindingKind::ByteCount, message), copy.site(program, "this copy is left over"));
    match phases.announced {
        Some(step) => finding.at(step.site(program, "announces too few bytes")).beside(copy),
        None => finding.at(copy),
    }
}

impl Turn<'_, '_> {
    /// Checks that the mbarrier's initialisation comes before this use.
    pub(super) fn phases(&mut self, at: SharedPlace, lane: usize) -> Outcome<&mut Phases> {
        self.cluster.shared(self.warp.rank, at.rank)?.mbarrier(at.offset)?;
        let touch = Touch { leaves_record: false, ..Touch::new(self.record(lane, false), lane) };
        self.touch_place(touch, Place::Shared(at), BYTES)?;
        match self.cluster.blocks[at.rank].watch.mbarriers.get_mut(&at.offset) {
            Some(phases) => Ok(phases),
            None => fault!(Uninitialised, "no mbarrier has been initialised at shared address {:#x}", at.offset),
        }
    }

    /// Comes before anything but a wait takes effect.
    pub fn watch_mbarrier(&mut self, at: SharedPlace, lane: usize, op: &Mbarrier, bytes: u32) -> Outcome {
        if !self.grid.watch.is_on {
            return Ok(());
        }
        let here = self.here();
        if let Mbarrier::Init { .. } | Mbarrier::Invalidate = op {
            self.cluster.shared(self.warp.rank, at.rank)?.range("write", at.offset, BYTES)?;
            // Some kernels let a whole warp initialise each barrier.
            let touch = Touch { is_redundant: true, ..Touch::new(self.record(lane, true), lane) };
            self.touch_place(touch, Place::Shared(at), BYTES)?;
            if let Mbarrier::Init { .. } = op {
                let phases = Phases::new(self.new_agent(at.rank)?, here);
                self.cluster.blocks[at.rank].watch.mbarriers.insert(at.offset, phases);
            }
            return Ok(());
        }
        let phases = self.phases(at, lane)?;
        if bytes != 0 && !matches!(op, Mbarrier::Complete { .. }) {
            phases.announced = Some(here);
        }
        let threads = &self.warp.watch.threads;
        let is_relaxed = self.facts().is_relaxed || matches!(op, Mbarrier::Expect { .. } | Mbarrier::Complete { .. });
        let mut clock = if is_relaxed { threads.release_relaxed(1 << lane) } else { threads.release(1 << lane) };
        if let (Mbarrier::ArriveAfterCopies { .. }, Some(agent)) = (op, self.warp.watch.queues[Queue::Small as usize]) {
            let issued = self.groups(lane, Queue::Small).issued as u32;
            clock.seen.raise(agent, |_, other| if other == lane { issued } else { 0 });
        }
        let threads = &self.warp.watch.threads;
        let Some(phases) = self.cluster.blocks[at.rank].watch.mbarriers.get_mut(&at.offset) else { return Ok(()) };
        phases.gathered.join(&clock);
        if !matches!(op, Mbarrier::Arrive { .. } | Mbarrier::ArriveAfterCopies { counted: true }) {
            return Ok(());
        }
        let (arrival, initialised) =
            (Arrival { agent: threads.agent, time: threads.time, step: here }, phases.initialised);
        let Err(rival) = phases.arrive(arrival, &threads.view(lane)) else { return Ok(()) };
        let offset = at.offset;
        let message = format!("the mbarrier at shared address {offset:#x} gets more arrivals than its phase counts");
        let finding = Finding::new(FindingKind::ArrivalCount, message)
            .at(self.site(here, "falls into the next phase"))
            .beside(self.site(initialised, "sets the count"))
            .note(format!("nothing orders it after the previous phase's arrival by {}", self.site(rival.step, "")));
        Err(match self.cluster.blocks[self.warp.rank].watch.stale_waits[self.warp.index] {
            Some(wait) => self.blame_wait(wait.step, finding),
            None => finding,
        })
    }

    /// These lanes have found the phase that they asked for to be over.
    pub fn watch_wait(&mut self, at: SharedPlace, lanes: u32) -> Outcome {
        if !self.grid.watch.is_on {
            return Ok(());
        }
        let (step, warp) = (self.here(), self.warp.index);
        let phases = self.phases(at, lanes.trailing_zeros() as usize)?;
        let (completed, clock) = (phases.completed, phases.released.clone());
        let before = phases.observed_by[warp].replace(completed);
        phases.observed = completed;
        let stale = (before.unwrap_or(0) == completed).then_some(step);
        phases.stale_waits[warp] = stale;
        self.block().watch.stale_waits[warp] = stale.map(|step| StaleWait { step, is_first: before.is_none() });
        self.warp.watch.threads.acquire(lanes, &clock);
        Ok(())
    }

    /// Puts a hazard down to a wait that let its warp through on an old phase.
    #[cold]
    pub(super) fn blame_wait(&self, wait: Step, consequence: Box<Finding>) -> Box<Finding> {
        let message = format!("a wait passes on an old phase, so {}", consequence.message);
        let mut finding = Finding::new(FindingKind::Phase, message).at(self.site(wait, "passes at once"));
        finding.other = consequence.site;
        finding
    }
}
