//! Checks asynchronous copies as they are issued, and orders them before the threads that wait for them.

use crate::check::clock::Clock;
use crate::check::record::{Actor, NewAccess, Record};
use crate::finding::{FindingKind, Outcome};
use crate::machine::state::copy::Work;
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, SharedPointer};
use crate::program::{Proxy, Queue, Scope, lanes_of};
use crate::tma::{Segment, TiledCopy};

impl Turn<'_, '_> {
    /// Checks the `serial`th copy that a lane issues into its commit groups.
    pub fn on_grouped_copy(&mut self, lane: usize, queue: Queue, serial: u64, work: &Work) -> Outcome {
        if !self.grid.checker.is_on {
            return Ok(());
        }
        let agent = match self.warp.checker.queues[queue as usize] {
            Some(agent) => agent,
            None => self.new_agent(self.warp.rank)?,
        };
        self.warp.checker.queues[queue as usize] = Some(agent);
        let actor = if queue == Queue::CpAsync { Actor::CpAsync } else { Actor::BulkGroupCopy };
        self.check_copy(Record { agent, actor, time: serial as u32, ..self.record(lane, false) }, lane, work, true)
    }

    /// Checks a copy that a lane issues, and that signals `barrier`.
    pub fn on_mbarrier_copy(
        &mut self,
        lane: usize,
        barrier: SharedPointer,
        work: &Work,
        is_multicast: bool,
    ) -> Outcome {
        if !self.grid.checker.is_on {
            return Ok(());
        }
        let phases = self.phases(barrier, lane)?;
        let (agent, time, actor) = (phases.agent, phases.completed.saturating_add(1), Actor::MbarrierCopy);
        // A multicast's source read is not recorded: any of its mbarriers would cover it, but a record names only one.
        let verdict =
            self.check_copy(Record { agent, actor, time, ..self.record(0, false) }, lane, work, !is_multicast);

        let (here, clocks) = (self.here(), &self.warp.checker.clocks);
        let block = &mut self.cluster.blocks[barrier.rank].checker;
        let Some(phases) = block.mbarriers.get_mut(&barrier.offset) else { return verdict };
        // If this copy's phase may already have completed, the cause of an early read is too small an `expect_tx`.
        let is_explained = verdict.as_ref().err().is_none_or(|finding| finding.kind == FindingKind::ReadBeforeCopy);
        if is_explained && !phases.is_current_for(&clocks.view(lane)) {
            return Err(phases.too_few_bytes(self.grid.program, barrier.offset, here));
        }
        verdict?;
        phases.gathered.join(&clocks.release(1 << lane));
        (phases.copies, phases.last_copy) = (phases.copies + 1, Some(here));
        Ok(())
    }

    fn check_copy(&mut self, record: Record, lane: usize, work: &Work, records_source: bool) -> Outcome {
        let source = |proxy| NewAccess {
            proxy: (record.actor != Actor::CpAsync).then_some(proxy),
            leaves_record: records_source,
            ..NewAccess::new(record, lane)
        };
        let target = |reduces: bool| {
            NewAccess::new(Record { writes: true, scope: reduces.then_some(Scope::Device), ..record }, lane)
        };
        let found_data = match *work {
            Work::Linear { to, from, bytes, read_bytes, ref reducer } => {
                self.check_bounds(from, read_bytes as usize, "read")?;
                self.check_bounds(to, bytes as usize, "write")?;
                let is_shared = matches!(from, Pointer::Shared(_));
                let proxy = if is_shared { Proxy::AsyncShared } else { Proxy::AsyncGlobal };
                let found_data = self.check_access(source(proxy), from, read_bytes as usize)?;
                self.check_access(target(reducer.is_some()), to, bytes as usize)?;
                found_data || !is_shared || read_bytes == 0
            }
            Work::Values { to, ref bytes, ref reducer } => {
                self.check_bounds(to, bytes.len(), "write")?;
                self.check_access(target(reducer.is_some()), to, bytes.len()).map(|_| true)?
            }
            Work::TensorLoad { ref copy, rank } => {
                self.check_box(source(Proxy::AsyncGlobal), copy, None)?;
                self.check_box(target(false), copy, Some(rank)).map(|_| true)?
            }
            Work::TensorStore { ref copy, ref reducer } => {
                let found_data = self.check_box(source(Proxy::AsyncShared), copy, Some(self.warp.rank))?;
                self.check_box(target(reducer.is_some()), copy, None)?;
                found_data || copy.global_bytes() == 0
            }
            Work::Drain { .. } => true,
        };
        if !found_data {
            self.note_uninitialised(self.path.pc, None);
        }
        Ok(())
    }

    fn check_bounds(&mut self, ptr: Pointer, len: usize, verb: &str) -> Outcome {
        match ptr {
            Pointer::Shared(at) if len != 0 => {
                self.cluster.shared(self.warp.rank, at.rank)?.range(verb, at.offset, len).map(drop)
            }
            Pointer::Device(address) if len != 0 => self.grid.memory.check(verb, address, len),
            _ => Ok(()),
        }
    }

    /// Checks a TMA box's bytes in the shared memory of block `rank`, or with no rank, in global memory.
    fn check_box(&mut self, access: NewAccess, copy: &TiledCopy, rank: Option<usize>) -> Outcome<bool> {
        let span = copy.shared_span();
        let is_solid = rank.is_some() && access.record.writes && span.len() == copy.transaction_bytes() as usize;
        self.check_ranges(access, rank, &|visit| {
            if is_solid {
                return visit(span.start.into(), span.len());
            }
            copy.try_for_each_segment(|Segment { global, shared, bytes }| {
                let address = if rank.is_some() { Some(shared.into()) } else { global };
                address.map_or(Ok(()), |address| visit(address, bytes as usize))
            })
        })
    }

    /// Orders the copies that a `wait_group` covers before the active lanes.
    pub fn on_group_wait(&mut self, queue: Queue) {
        let Some(agent) = self.warp.checker.queues[queue as usize] else { return };
        let (mut times, mut clock, awaits_reads) = ([0; 32], Clock::default(), self.facts().awaits_reads);
        lanes_of(self.active).for_each(|lane| times[lane] = self.groups(lane, queue).awaited as u32);
        clock.seen.raise(agent, |is_write, lane| if is_write && awaits_reads { 0 } else { times[lane] });
        self.warp.checker.clocks.acquire(self.active, &clock);
    }
}
