//! Named barriers, the cluster barrier, and the register pool of `setmaxnreg`.

use crate::check::state::CLUSTER_BARRIER;
use crate::finding::{Outcome, fault};
use crate::machine::state::warp::Wait;
use crate::machine::turn::{Flow, Turn};
use crate::program::{Barrier, BarrierMode, Source, lanes_of};

impl Turn<'_, '_> {
    pub fn barrier(&mut self, barrier: &Barrier, aligned: bool) -> Outcome<Flow> {
        if aligned && let Some(blocked) = self.await_convergence()? {
            return Ok(blocked);
        }
        match *barrier {
            Barrier::Named { id, threads, mode } => self.named_barrier(id, threads, mode),
            Barrier::ClusterArrive => self.arrive_in_cluster().map(|()| Flow::Next),
            Barrier::ClusterWait => {
                let is_over = |lane| (1..=self.cluster.barrier.generation).contains(&self.warp.cluster_arrivals[lane]);
                if !lanes_of(self.active).all(is_over) {
                    return Ok(Flow::Blocked(Wait::Cluster));
                }
                self.on_barrier_pass(CLUSTER_BARRIER);
                Ok(Flow::Next)
            }
            Barrier::Registers(count) => {
                let available = self.block().spare_registers + self.warp.register_allowance;
                let Some(spare) = available.checked_sub(count) else {
                    return Ok(Flow::Blocked(Wait::Registers(count)));
                };
                (self.block().spare_registers, self.warp.register_allowance) = (spare, count);
                self.grid.schedule.change();
                Ok(Flow::Next)
            }
        }
    }

    fn named_barrier(&mut self, id: Source, threads: Option<Source>, mode: BarrierMode) -> Outcome<Flow> {
        let (id, generation) = match self.path.wait {
            Some(Wait::Named { id, generation }) => (id, generation),
            _ => self.arrive_at_named(id, threads, mode)?,
        };
        let barrier = &self.block().barriers[id];
        let [trues, falses] = barrier.last_votes;
        match mode {
            BarrierMode::Arrive => return Ok(Flow::Next),
            _ if barrier.generation == generation => return Ok(Flow::Blocked(Wait::Named { id, generation })),
            BarrierMode::Sync => {}
            BarrierMode::Reduce { tally, result, .. } => {
                self.warp.registers.write(result, self.active, &[tally(trues, falses).into(); 32]);
            }
        }
        self.on_barrier_pass(id);
        Ok(Flow::Next)
    }

    /// Returns the barrier's number and the generation that the lanes arrived in.
    fn arrive_at_named(&mut self, id: Source, threads: Option<Source>, mode: BarrierMode) -> Outcome<(usize, u64)> {
        let (lane, warp, active) = (self.first_lane(), self.warp.index, self.active);
        let id = self.value(id, lane) as u32 as usize;
        let threads = threads.map(|threads| self.value(threads, lane) as u32).filter(|&threads| threads != 0);
        let trues = if let BarrierMode::Reduce { predicate, .. } = mode { Some(self.truths(predicate)) } else { None };
        let block = self.block();
        let Some(barrier) = block.barriers.get_mut(id) else {
            fault!(IllegalInstruction, "there is no barrier {id}; a block has barriers 0 to 15");
        };
        match (threads, barrier.expected_threads) {
            (Some(count), _) if !count.is_multiple_of(32) => {
                fault!(IllegalInstruction, "barrier {id} is given {count} threads, which is not a multiple of 32")
            }
            (Some(count), Some(earlier)) if count != earlier => {
                fault!(ArrivalCount, "barrier {id} is given {count} threads, while others wait for {earlier}")
            }
            _ => barrier.expected_threads = barrier.expected_threads.or(threads),
        }
        if let Some(trues) = trues {
            barrier.votes[0] += (active & trues).count_ones();
            barrier.votes[1] += (active & !trues).count_ones();
        }
        let generation = barrier.generation;
        barrier.arrived_lanes[warp] |= active;
        barrier.settle(warp, &block.live_lanes);
        self.on_barrier_arrival(id, generation, threads.is_none());
        self.grid.schedule.change();
        Ok((id, generation))
    }

    fn arrive_in_cluster(&mut self) -> Outcome {
        let next = self.cluster.barrier.generation + 1;
        for lane in lanes_of(self.active) {
            if std::mem::replace(&mut self.warp.cluster_arrivals[lane], next) == next {
                fault!(IllegalInstruction, "lane {lane} arrives at the cluster barrier twice without waiting");
            }
        }
        self.on_barrier_arrival(CLUSTER_BARRIER, next - 1, true);
        self.cluster.barrier.count(self.active.count_ones());
        self.grid.schedule.change();
        Ok(())
    }

    /// Removes exiting lanes from every barrier's count.
    pub fn leave_barriers(&mut self, lanes: u32) {
        let barrier = &mut self.cluster.barrier;
        let absent = lanes_of(lanes).filter(|&lane| self.warp.cluster_arrivals[lane] <= barrier.generation).count();
        barrier.live_threads -= lanes.count_ones();
        barrier.count(absent as u32);

        let (warp, block) = (self.warp.index, &mut self.cluster.blocks[self.warp.rank]);
        block.live_lanes[warp] &= !lanes;
        block.barriers.iter_mut().for_each(|barrier| barrier.settle(warp, &block.live_lanes));
        if block.live_lanes[warp] == 0 {
            block.spare_registers += self.warp.register_allowance;
        }
        self.grid.schedule.change();
    }
}
