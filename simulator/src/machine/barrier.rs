//! Named barriers, the cluster barrier, and the register pool of `setmaxnreg`.

use super::turn::{Flow, Turn};
use super::warp::{Wait, lanes_of};
use super::watch::CLUSTER_BARRIER;
use crate::finding::{Outcome, fault};
use crate::program::{Barrier, Source, Tally, Visit};

/// It counts whole warps: a warp has arrived once all its lanes have, or have exited.
#[derive(Default)]
pub(super) struct NamedBarrier {
    pub generation: u64,
    pub arrived_threads: u32,
    /// `None` for every warp that has not exited.
    expected_threads: Option<u32>,
    /// For each warp, the lanes that wait for the rest of it.
    early_lanes: [u32; 32],
    /// How many threads brought a true predicate to a `bar.red`, and how many a false one.
    votes: [u32; 2],
    last_votes: [u32; 2],
}

impl NamedBarrier {
    pub fn needed_threads(&self, live_lanes: &[u32]) -> u32 {
        self.expected_threads.unwrap_or_else(|| 32 * live_lanes.iter().filter(|&&lanes| lanes != 0).count() as u32)
    }

    /// Takes account of an arrival or an exit in `warp`.
    fn settle(&mut self, warp: usize, live_lanes: &[u32]) {
        let early = &mut self.early_lanes[warp];
        if *early != 0 && live_lanes[warp] & !*early == 0 {
            (*early, self.arrived_threads) = (0, self.arrived_threads + 32);
        }
        if self.arrived_threads != 0 && self.arrived_threads >= self.needed_threads(live_lanes) {
            self.generation += 1;
            (self.arrived_threads, self.expected_threads) = (0, None);
            self.last_votes = std::mem::take(&mut self.votes);
        }
    }
}

/// It counts threads, and one that has exited is not waited for.
pub(super) struct ClusterBarrier {
    pub generation: u64,
    pub live_threads: u32,
    pub pending_threads: u32,
}

impl ClusterBarrier {
    pub fn new(threads: u32) -> Self {
        Self { generation: 0, live_threads: threads, pending_threads: threads }
    }

    fn count(&mut self, threads: u32) {
        self.pending_threads -= threads;
        if self.pending_threads == 0 {
            (self.generation, self.pending_threads) = (self.generation + 1, self.live_threads);
        }
    }
}

impl Turn<'_, '_> {
    pub fn barrier(&mut self, barrier: &Barrier) -> Outcome<Flow> {
        let aligned = match *barrier {
            Barrier::Named { aligned, .. } | Barrier::ClusterArrive { aligned } | Barrier::ClusterWait { aligned } => {
                aligned
            }
            Barrier::Registers(_) => true,
        };
        if aligned && let Some(blocked) = self.stragglers()? {
            return Ok(blocked);
        }
        match *barrier {
            Barrier::Named { id, threads, visit, .. } => self.named_barrier(id, threads, visit),
            Barrier::ClusterArrive { .. } => self.arrive_in_cluster().map(|()| Flow::Next),
            Barrier::ClusterWait { .. } => {
                let is_over = |lane| (1..=self.cluster.barrier.generation).contains(&self.warp.cluster_tickets[lane]);
                if !lanes_of(self.active).all(is_over) {
                    return Ok(Flow::Blocked(Wait::Cluster));
                }
                self.watch_passage(CLUSTER_BARRIER);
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

    fn named_barrier(&mut self, id: Source, threads: Option<Source>, visit: Visit) -> Outcome<Flow> {
        let (id, generation) = match self.path.wait {
            Some(Wait::Named { id, generation }) => (id, generation),
            _ => self.arrive_at_named(id, threads, visit)?,
        };
        let barrier = &self.block().barriers[id];
        let [ayes, noes] = barrier.last_votes;
        match visit {
            Visit::Arrive => return Ok(Flow::Next),
            _ if barrier.generation == generation => return Ok(Flow::Blocked(Wait::Named { id, generation })),
            Visit::Sync => {}
            Visit::Reduce { tally, result, .. } => {
                let value = match tally {
                    Tally::Count => ayes.into(),
                    Tally::All => (noes == 0).into(),
                    Tally::Any => (ayes != 0).into(),
                };
                self.warp.registers.write(result, self.active, &[value; 32]);
            }
        }
        self.watch_passage(id);
        Ok(Flow::Next)
    }

    /// Returns the barrier's number and the generation that the lanes arrived in.
    fn arrive_at_named(&mut self, id: Source, threads: Option<Source>, visit: Visit) -> Outcome<(usize, u64)> {
        let (lane, warp, active) = (self.first_lane(), self.warp.index, self.active);
        let id = self.value(id, lane) as u32 as usize;
        let threads = threads.map(|threads| self.value(threads, lane) as u32).filter(|&threads| threads != 0);
        let ayes = if let Visit::Reduce { predicate, .. } = visit { Some(self.truths(predicate)) } else { None };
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
        if let Some(ayes) = ayes {
            barrier.votes[0] += (active & ayes).count_ones();
            barrier.votes[1] += (active & !ayes).count_ones();
        }
        let generation = barrier.generation;
        barrier.early_lanes[warp] |= active;
        barrier.settle(warp, &block.live_lanes);
        self.watch_arrival(id, generation, threads.is_none());
        self.grid.schedule.change();
        Ok((id, generation))
    }

    fn arrive_in_cluster(&mut self) -> Outcome {
        let next = self.cluster.barrier.generation + 1;
        for lane in lanes_of(self.active) {
            if std::mem::replace(&mut self.warp.cluster_tickets[lane], next) == next {
                fault!(IllegalInstruction, "lane {lane} arrives at the cluster barrier twice without waiting");
            }
        }
        self.watch_arrival(CLUSTER_BARRIER, next - 1, true);
        self.cluster.barrier.count(self.active.count_ones());
        self.grid.schedule.change();
        Ok(())
    }

    /// Ends these lanes, so that no barrier waits for them.
    pub fn leave_barriers(&mut self, lanes: u32) {
        let barrier = &mut self.cluster.barrier;
        let absent = lanes_of(lanes).filter(|&lane| self.warp.cluster_tickets[lane] <= barrier.generation).count();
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
