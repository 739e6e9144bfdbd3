//! The checker's view of one mbarrier: the clock that each phase passes from arriving threads to waiting ones.

use super::Step;
use super::clock::Clock;
use super::ordering::ThreadClock;
use crate::finding::{Finding, FindingKind};
use crate::program::Program;

/// A warp's arrival.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub agent: u32,
    pub time: u32,
    pub step: Step,
}

#[derive(Default)]
pub(crate) struct MbarrierHistory {
    /// The agent of the copies that signal this mbarrier. A copy's time is the number of its phase, from 1.
    pub agent: u32,
    pub initialised: Step,
    /// The last `expect_tx`.
    pub expect_tx: Option<Step>,
    pub completed: u32,
    /// How many phases had completed when a wait last passed.
    pub observed: u32,
    /// `observed`, for the waits of each warp.
    pub observed_by: [Option<u32>; 32],
    /// Each warp's last wait, if that was stale: no phase had completed since the warp's previous wait.
    pub stale_waits: [Option<Step>; 32],
    /// How many of this phase's copies are still in flight.
    pub copies: u32,
    pub last_copy: Option<Step>,
    /// The clock that a successful wait acquires: `gathered`, as it was when the last phase completed.
    pub released: Clock,
    pub gathered: Clock,
    arrivals: Vec<Arrival>,
    previous_arrivals: Vec<Arrival>,
}

impl MbarrierHistory {
    pub fn new(agent: u32, initialised: Step) -> Self {
        Self { agent, initialised, ..Self::default() }
    }

    /// Whether every completed phase happens before the thread.
    pub fn is_current_for(&self, view: &ThreadClock) -> bool {
        view.latest(self.agent) >= self.completed
    }

    /// Records an arrival. Fails with an arrival of the previous phase that another schedule could swap with this one.
    pub fn arrive(&mut self, arrival: Arrival, view: &ThreadClock) -> Result<(), Arrival> {
        let rivals = if self.is_current_for(view) { &[][..] } else { &self.previous_arrivals };
        let rival = rivals.iter().find(|rival| view.latest(rival.agent) < rival.time).copied();
        self.arrivals.retain(|other| other.agent != arrival.agent);
        self.arrivals.push(arrival);
        rival.map_or(Ok(()), Err)
    }

    pub fn complete(&mut self) {
        self.completed = self.completed.saturating_add(1);
        self.gathered.seen.raise(self.agent, |_, _| self.completed);
        self.released = self.gathered.clone();
        self.previous_arrivals = std::mem::take(&mut self.arrivals);
    }

    #[cold]
    pub fn too_few_bytes(&self, program: &Program, offset: u32, copy: Step) -> Box<Finding> {
        let message = format!("the mbarrier at shared address {offset:#x} can complete before all its copies land");
        let finding = Finding::new(FindingKind::ByteCount, message);
        let copy = copy.site(program, "this copy is not counted");
        match self.expect_tx {
            Some(step) => finding.at(step.site(program, "expects too few bytes")).beside(copy),
            None => finding.at(copy),
        }
    }
}
