//! Checks asynchronous copies as they are issued, and makes them known to those who wait.

use super::access::Touch;
use super::mbarrier::too_few_bytes;
use crate::check::clock::Clock;
use crate::check::history::{Actor, Record};
use crate::finding::{FindingKind, Outcome};
use crate::machine::transfer::Work;
use crate::machine::turn::Turn;
use crate::machine::warp::lanes_of;
use crate::memory::space::{Place, SharedPlace};
use crate::program::{Proxy, Queue, Scope};
use crate::tma::{Run, TiledCopy};

impl Turn<'_, '_> {
    /// A lane has put its `serial`th copy into a queue.
    pub fn watch_grouped(&mut self, lane: usize, queue: Queue, serial: u64, work: &Work) -> Outcome {
        if !self.grid.watch.is_on {
            return Ok(());
        }
        let agent = match self.warp.watch.queues[queue as usize] {
            Some(agent) => agent,
            None => self.new_agent(self.warp.rank)?,
        };
        self.warp.watch.queues[queue as usize] = Some(agent);
        let actor = if queue == Queue::Small { Actor::SmallCopy } else { Actor::GroupCopy };
        self.touch_work(Record { agent, actor, time: serial as u32, ..self.record(lane, false) }, lane, work, true)
    }

    /// A lane issues a copy that signals `barrier`.
    pub fn watch_signalled(&mut self, lane: usize, barrier: SharedPlace, work: &Work, is_multicast: bool) -> Outcome {
        if !self.grid.watch.is_on {
            return Ok(());
        }
        let phases = self.phases(barrier, lane)?;
        let (agent, time, actor) = (phases.agent, phases.completed.saturating_add(1), Actor::SignalledCopy);
        // Any one of a multicast's barriers shows that its source has been read, and a record can name only one.
        let verdict =
            self.touch_work(Record { agent, actor, time, ..self.record(0, false) }, lane, work, !is_multicast);

        let (here, threads) = (self.here(), &self.warp.watch.threads);
        let block = &mut self.cluster.blocks[barrier.rank].watch;
        let Some(phases) = block.mbarriers.get_mut(&barrier.offset) else { return verdict };
        // A reader that got ahead of this copy was then let through by a phase that should have waited for it.
        let is_explained = verdict.as_ref().err().is_none_or(|finding| finding.kind == FindingKind::ReadBeforeCopy);
        if is_explained && !phases.is_current_for(&threads.view(lane)) {
            return Err(too_few_bytes(self.grid.program, phases, barrier.offset, here));
        }
        verdict?;
        phases.gathered.join(&threads.release(1 << lane));
        (phases.copies, phases.last_copy) = (phases.copies + 1, Some(here));
        Ok(())
    }

    fn touch_work(&mut self, record: Record, lane: usize, work: &Work, records_source: bool) -> Outcome {
        let source = |proxy| Touch {
            proxy: (record.actor != Actor::SmallCopy).then_some(proxy),
            leaves_record: records_source,
            ..Touch::new(record, lane)
        };
        let target = |reduces: bool| {
            Touch::new(Record { writes: true, scope: reduces.then_some(Scope::Device), ..record }, lane)
        };
        let found_data = match *work {
            Work::Linear { to, from, bytes, read_bytes, ref reducer } => {
                self.check_bounds(from, read_bytes as usize, "read")?;
                self.check_bounds(to, bytes as usize, "write")?;
                let is_shared = matches!(from, Place::Shared(_));
                let proxy = if is_shared { Proxy::AsyncShared } else { Proxy::AsyncGlobal };
                let found_data = self.touch_place(source(proxy), from, read_bytes as usize)?;
                self.touch_place(target(reducer.is_some()), to, bytes as usize)?;
                found_data || !is_shared || read_bytes == 0
            }
            Work::Values { to, ref bytes, ref reducer } => {
                self.check_bounds(to, bytes.len(), "write")?;
                self.touch_place(target(reducer.is_some()), to, bytes.len()).map(|_| true)?
            }
            Work::TensorLoad { ref copy, rank } => {
                self.touch_box(source(Proxy::AsyncGlobal), copy, None)?;
                self.touch_box(target(false), copy, Some(rank)).map(|_| true)?
            }
            Work::TensorStore { ref copy, ref reducer } => {
                let found_data = self.touch_box(source(Proxy::AsyncShared), copy, Some(self.warp.rank))?;
                self.touch_box(target(reducer.is_some()), copy, None)?;
                found_data || copy.global_bytes() == 0
            }
            Work::Drain { .. } => true,
        };
        if !found_data {
            self.note_unwritten(self.path.pc, None);
        }
        Ok(())
    }

    fn check_bounds(&mut self, place: Place, len: usize, verb: &str) -> Outcome {
        match place {
            Place::Shared(at) if len != 0 => {
                self.cluster.shared(self.warp.rank, at.rank)?.range(verb, at.offset, len).map(drop)
            }
            Place::Device(address) if len != 0 => self.grid.memory.check(verb, address, len),
            _ => Ok(()),
        }
    }

    /// The box in the shared memory of block `rank`, or else in global memory.
    fn touch_box(&mut self, touch: Touch, copy: &TiledCopy, rank: Option<usize>) -> Outcome<bool> {
        let span = copy.shared_span();
        let is_solid = rank.is_some() && touch.record.writes && span.len() == copy.transaction_bytes() as usize;
        self.touch(touch, rank, &|visit| {
            if is_solid {
                return visit(span.start.into(), span.len());
            }
            copy.try_for_each_run(|Run { global, shared, bytes }| {
                let address = if rank.is_some() { Some(shared.into()) } else { global };
                address.map_or(Ok(()), |address| visit(address, bytes as usize))
            })
        })
    }

    /// The active lanes have waited for a queue.
    pub fn watch_group_wait(&mut self, queue: Queue) {
        let Some(agent) = self.warp.watch.queues[queue as usize] else { return };
        let (mut times, mut clock, awaits_reads) = ([0; 32], Clock::default(), self.facts().awaits_reads);
        lanes_of(self.active).for_each(|lane| times[lane] = self.groups(lane, queue).awaited as u32);
        clock.seen.raise(agent, |is_write, lane| if is_write && awaits_reads { 0 } else { times[lane] });
        self.warp.watch.threads.acquire(self.active, &clock);
    }
}
