//! The order that named barriers and the cluster barrier give, and the exit of threads.

use std::cell::RefCell;
use std::rc::Rc;

use crate::check::clock::Clock;
use crate::check::threads::covers;
use crate::finding::{Finding, FindingKind, Outcome};
use crate::machine::turn::Turn;

/// The cluster barrier's number, after those of the named ones.
pub(in crate::machine) const CLUSTER_BARRIER: usize = 16;

/// One generation of a barrier. Those who arrive keep a share in it, as the barrier may move on before they wake.
#[derive(Clone, Default)]
pub(super) struct Meeting {
    generation: Option<u64>,
    /// It waits for every thread, so one that exits counts as having arrived.
    is_for_all: bool,
    clock: Rc<RefCell<Clock>>,
}

impl Meeting {
    fn excuse(&self, generation: u64, clock: &Clock) {
        if self.is_for_all && self.generation == Some(generation) {
            self.clock.borrow_mut().join(clock);
        }
    }
}

impl Turn<'_, '_> {
    /// The active lanes arrive at a barrier.
    pub fn watch_arrival(&mut self, barrier: usize, generation: u64, is_for_all: bool) {
        if !self.grid.watch.is_on {
            return;
        }
        let (is_relaxed, watch) = (self.facts().is_relaxed, &mut self.warp.watch);
        let (block, cluster) = (&mut self.cluster.blocks[self.warp.rank].watch, &mut self.cluster.watch);
        let (meeting, departed) = match block.meetings.get_mut(barrier) {
            Some(meeting) => (meeting, &block.departed),
            None => (&mut cluster.meeting, &cluster.departed),
        };
        if meeting.generation != Some(generation) {
            let clock = Rc::new(RefCell::new(if is_for_all { departed.clone() } else { Clock::default() }));
            *meeting = Meeting { generation: Some(generation), is_for_all, clock };
        }
        let threads = &mut watch.threads;
        let clock = if is_relaxed { threads.release_relaxed(self.active) } else { threads.release(self.active) };
        meeting.clock.borrow_mut().join(&clock);
        threads.tick();
        watch.meetings.retain(|(other, _)| *other != barrier);
        watch.meetings.push((barrier, meeting.clone()));
    }

    /// The active lanes have waited for the generation that they arrived in.
    pub fn watch_passage(&mut self, barrier: usize) {
        let watch = &mut self.warp.watch;
        if let Some((_, meeting)) = watch.meetings.iter().find(|(other, _)| *other == barrier) {
            watch.threads.acquire(self.active, &meeting.clock.borrow());
        }
    }

    /// Comes before the barriers learn of the exit.
    pub fn watch_exit(&mut self, lanes: u32) -> Outcome {
        if !self.grid.watch.is_on {
            return Ok(());
        }
        let (clock, cluster) = (self.warp.watch.threads.release(lanes), &mut *self.cluster);
        if cluster.barrier.live_threads == lanes.count_ones() && cluster.blocks.len() == 1 {
            return Ok(());
        }
        cluster.watch.departed.join(&clock);
        cluster.watch.meeting.excuse(cluster.barrier.generation, &clock);
        let block = &mut cluster.blocks[self.warp.rank];
        block.watch.departed.join(&clock);
        for (meeting, barrier) in block.watch.meetings.iter().zip(&block.barriers) {
            meeting.excuse(barrier.generation, &clock);
        }
        if block.live_lanes.iter().map(|lanes| lanes.count_ones()).sum::<u32>() > lanes.count_ones() {
            return Ok(());
        }
        let open = block.watch.visits.values().filter(|visit| !covers(&block.watch.departed.seen, visit));
        let Some(&visit) = open.min_by_key(|visit| (visit.agent, visit.lanes, visit.pc)) else { return Ok(()) };
        let message = format!("block {:?} may exit before another block has reached its shared memory", block.index);
        Err(Finding::new(FindingKind::EarlyExit, message)
            .at(self.site(self.step_of(&visit), "reaches into that block"))
            .beside(self.site(self.here(), "its last thread exits")))
    }
}
