//! What an mbarrier passes on from those who arrive to those who wait, phase by phase.

use super::Step;
use super::clock::Clock;
use super::threads::View;

/// A warp's arrival.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub agent: u32,
    pub time: u32,
    pub step: Step,
}

pub(crate) struct Phases {
    /// That of the copies that signal it. The time of each is the number of its phase, from 1.
    pub agent: u32,
    pub initialised: Step,
    /// The last instruction that announced bytes.
    pub announced: Option<Step>,
    pub completed: u32,
    /// The phases that had completed when a wait last passed.
    pub observed: u32,
    /// The same for each warp.
    pub observed_by: [Option<u32>; 32],
    /// For each warp, its last wait, if no phase had ended since its wait before.
    pub stale_waits: [Option<Step>; 32],
    /// The copies for this phase that have not landed, and the last to be issued.
    pub copies: u32,
    pub last_copy: Option<Step>,
    /// What the completed phases pass on.
    pub released: Clock,
    pub gathered: Clock,
    arrivals: Vec<Arrival>,
    previous_arrivals: Vec<Arrival>,
}

impl Phases {
    pub fn new(agent: u32, initialised: Step) -> Self {
        Self {
            agent,
            initialised,
            announced: None,
            completed: 0,
            observed: 0,
            observed_by: [None; 32],
            stale_waits: [None; 32],
            copies: 0,
            last_copy: None,
            released: Clock::default(),
            gathered: Clock::default(),
            arrivals: Vec::new(),
            previous_arrivals: Vec::new(),
        }
    }

    pub fn is_current_for(&self, view: &View) -> bool {
        view.latest(self.agent) >= self.completed
    }

    /// Fails with an arrival of the previous phase whose place this one could have taken.
    pub fn arrive(&mut self, arrival: Arrival, view: &View) -> Result<(), Arrival> {
        if !self.is_current_for(view)
            && let Some(rival) = self.previous_arrivals.iter().find(|rival| view.latest(rival.agent) < rival.time)
        {
            return Err(*rival);
        }
        self.arrivals.retain(|other| other.agent != arrival.agent);
        self.arrivals.push(arrival);
        Ok(())
    }

    pub fn complete(&mut self) {
        self.completed = self.completed.saturating_add(1);
        self.gathered.seen.raise(self.agent, |_, _| self.completed);
        self.released = self.gathered.clone();
        self.previous_arrivals = std::mem::take(&mut self.arrivals);
    }
}
