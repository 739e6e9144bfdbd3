//! The happens-before edges of named barriers and the cluster barrier, and the check for a block's early exit.

use std::cell::RefCell;
use std::rc::Rc;

use crate::check::clock::Clock;
use crate::check::ordering::covers;
use crate::check::state::BarrierClock;
use crate::finding::{Finding, FindingKind};
use crate::machine::turn::Turn;

impl Turn<'_, '_> {
    /// Releases the active lanes' clocks into a barrier at which they arrive.
    pub fn on_barrier_arrival(&mut self, barrier: usize, generation: u64, is_for_all: bool) {
        if !self.grid.checker.is_on {
            return;
        }
        let (is_relaxed, checker) = (self.facts().is_relaxed, &mut self.warp.checker);
        let (block, cluster) = (&mut self.cluster.blocks[self.warp.rank].checker, &mut self.cluster.checker);
        let (current, exited) = match block.barriers.get_mut(barrier) {
            Some(current) => (current, &block.exited),
            None => (&mut cluster.barrier, &cluster.exited),
        };
        if current.generation != Some(generation) {
            let clock = Rc::new(RefCell::new(if is_for_all { exited.clone() } else { Clock::default() }));
            *current = BarrierClock { generation: Some(generation), is_for_all, clock };
        }
        let clocks = &mut checker.clocks;
        let clock = if is_relaxed { clocks.release_relaxed(self.active) } else { clocks.release(self.active) };
        current.clock.borrow_mut().join(&clock);
        clocks.tick();
        checker.barriers.retain(|(other, _)| *other != barrier);
        checker.barriers.push((barrier, current.clone()));
    }

    /// Acquires a barrier's clock, once the generation in which the active lanes arrived has completed.
    pub fn on_barrier_pass(&mut self, barrier: usize) {
        let checker = &mut self.warp.checker;
        if let Some((_, current)) = checker.barriers.iter().find(|(other, _)| *other == barrier) {
            checker.clocks.acquire(self.active, &current.clock.borrow());
        }
    }

    /// Must be called before the exiting lanes are removed from the barriers' counts.
    pub fn on_exit(&mut self, lanes: u32) {
        if !self.grid.checker.is_on {
            return;
        }
        let (clock, cluster) = (self.warp.checker.clocks.release(lanes), &mut *self.cluster);
        if cluster.barrier.live_threads == lanes.count_ones() && cluster.blocks.len() == 1 {
            return;
        }
        cluster.checker.exited.join(&clock);
        cluster.checker.barrier.join_exited(cluster.barrier.generation, &clock);
        let block = &mut cluster.blocks[self.warp.rank];
        block.checker.exited.join(&clock);
        for (current, barrier) in block.checker.barriers.iter().zip(&block.barriers) {
            current.join_exited(barrier.generation, &clock);
        }
        if block.live_lanes.iter().map(|lanes| lanes.count_ones()).sum::<u32>() > lanes.count_ones() {
            return;
        }
        let open = block.checker.remote_accesses.values().filter(|visit| !covers(&block.checker.exited.seen, visit));
        let Some(&visit) = open.min_by_key(|visit| (visit.agent, visit.lanes, visit.pc)) else { return };
        let message = format!("block {:?} may exit before a peer has accessed its shared memory", block.index);
        self.report(FindingKind::EarlyExit, visit.pc, |turn| {
            Finding::new(FindingKind::EarlyExit, message)
                .at(turn.site(turn.step_of(&visit), "accesses that block's shared memory"))
                .beside(turn.site(turn.here(), "its last thread exits"))
        });
    }
}
