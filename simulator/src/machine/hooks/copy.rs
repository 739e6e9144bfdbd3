//! Checks asynchronous copies as they are issued, and orders them before the threads that wait for them.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hasher};

use crate::check::clock::Clock;
use crate::check::findings::{Cause, Sink};
use crate::check::record::{Actor, NewAccess, Record};
use crate::finding::{FindingKind, Outcome};
use crate::machine::state::copy::Work;
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, SharedPointer};
use crate::program::{Proxy, Queue, Scope, lanes_of};
use crate::tma::{Segment, TiledCopy};

/// Takes the global address, the shared offset and the length of each part of a copy.
type Segments<'a> = &'a mut dyn FnMut(u64, u32, u32);

/// Visits the parts of a TMA box that lie inside its tensor.
fn stored_segments(copy: &TiledCopy, visit: Segments) {
    let Ok(()) = copy.try_for_each_segment(|Segment { global, shared, bytes }| {
        global.into_iter().for_each(|address| visit(address, shared, bytes));
        Ok::<(), Infallible>(())
    });
}

fn global_spans(copy: &TiledCopy, visit: &mut dyn FnMut(u64, usize)) {
    stored_segments(copy, &mut |address, _, len| visit(address, len as usize));
}

fn shared_spans(copy: &TiledCopy, visit: &mut dyn FnMut(u64, usize)) {
    let Ok(()) = copy.try_for_each_segment(|Segment { shared, bytes, .. }| {
        visit(shared.into(), bytes as usize);
        Ok::<(), Infallible>(())
    });
}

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
        self.check_copy(Record { agent, actor, time, ..self.record(0, false) }, lane, work, !is_multicast)?;

        let (here, clocks) = (self.here(), &self.warp.checker.clocks);
        let block = &mut self.cluster.blocks[barrier.rank].checker;
        let Some(phases) = block.mbarriers.get_mut(&barrier.offset) else { return Ok(()) };
        phases.gathered.join(&clocks.release(1 << lane));
        (phases.copies, phases.last_copy) = (phases.copies + 1, Some(here));
        if !phases.is_current_for(&clocks.view(lane)) {
            let expects = phases.expect_tx.unwrap_or(here);
            self.report(FindingKind::ByteCount, expects.pc, |turn| {
                let phases = &turn.cluster.blocks[barrier.rank].checker.mbarriers[&barrier.offset];
                phases.too_few_bytes(turn.grid.program, barrier.offset, here)
            });
        }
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
        // Where the copy reads shared memory: whether any of that was written, and its taint.
        let (found_data, stored) = match *work {
            Work::Linear { to, from, bytes, read_bytes, ref reducer } => {
                self.check_bounds(from, read_bytes as usize, "read")?;
                self.check_bounds(to, bytes as usize, "write")?;
                let read = match from {
                    Pointer::Shared(at) if read_bytes != 0 => {
                        if let (Pointer::Device(address), None) = (to, reducer) {
                            self.digest_store(record, at.rank, &|visit| visit(address, at.offset, bytes))?;
                        }
                        let stored = self.shared_taint(at.rank, &|visit| visit(at.offset.into(), bytes as usize));
                        (self.check_access(source(Proxy::AsyncShared), from, read_bytes as usize), stored)
                    }
                    _ => {
                        self.check_access(source(Proxy::AsyncGlobal), from, read_bytes as usize);
                        (true, Cause::NONE)
                    }
                };
                self.check_target(target(reducer.is_some()), to, bytes as usize);
                read
            }
            Work::Values { to, ref bytes, ref reducer } => {
                self.check_bounds(to, bytes.len(), "write")?;
                self.check_target(target(reducer.is_some()), to, bytes.len());
                return Ok(());
            }
            Work::TensorLoad { ref copy, rank } => {
                self.cluster.shared(self.warp.rank, rank)?;
                self.check_ranges(source(Proxy::AsyncGlobal), None, &|visit| global_spans(copy, visit));
                let span = copy.shared_span();
                if span.len() == copy.transaction_bytes() as usize {
                    self.check_target(
                        target(false),
                        Pointer::Shared(SharedPointer { rank, offset: span.start }),
                        span.len(),
                    );
                } else {
                    self.check_ranges(target(false), Some(rank), &|visit| shared_spans(copy, visit));
                    shared_spans(copy, &mut |at, len| self.cluster.blocks[rank].checker.taint.clear(at as usize, len));
                }
                return Ok(());
            }
            Work::TensorStore { ref copy, ref reducer } => {
                let rank = self.warp.rank;
                if reducer.is_none() {
                    self.digest_store(record, rank, &|visit| stored_segments(copy, visit))?;
                }
                let found_data =
                    self.check_ranges(source(Proxy::AsyncShared), Some(rank), &|visit| shared_spans(copy, visit));
                self.check_ranges(target(reducer.is_some()), None, &|visit| global_spans(copy, visit));
                let stored = self.shared_taint(rank, &|visit| {
                    stored_segments(copy, &mut |_, at, len| visit(at.into(), len as usize))
                });
                (found_data || copy.global_bytes() == 0, stored)
            }
            Work::Drain { .. } => return Ok(()),
        };
        if !found_data {
            let cause = self.suspect_uninitialised();
            self.grid.checker.findings.confirm(self.grid.program, cause, None);
        }
        let is_global = matches!(work, Work::TensorStore { .. } | Work::Linear { to: Pointer::Device(_), .. });
        self.reach(stored, if is_global { Sink::GlobalMemory } else { Sink::Operand });
        Ok(())
    }

    /// Checks a copy's write. Unless the copy reduces, it leaves no taint behind.
    fn check_target(&mut self, access: NewAccess, to: Pointer, len: usize) {
        self.check_access(access, to, len);
        if let (Pointer::Shared(at), None) = (to, access.record.scope) {
            self.cluster.blocks[at.rank].checker.taint.clear(at.offset as usize, len);
        }
    }

    /// Keeps a hash of what a bulk store writes where, by which an identical store is known.
    fn digest_store(&mut self, record: Record, rank: usize, segments: &dyn Fn(Segments)) -> Outcome {
        let (shared, mut hasher) = (self.cluster.shared(self.warp.rank, rank)?.whole(), DefaultHasher::new());
        segments(&mut |global, offset, len| {
            hasher.write_u64(global);
            hasher.write(&shared[offset as usize..][..len as usize]);
        });
        self.grid.checker.bulk_stores.insert([record.agent, record.lanes, record.time], hasher.finish());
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

    /// Orders the copies that a `wait_group` covers before the active lanes.
    pub fn on_group_wait(&mut self, queue: Queue) {
        let Some(agent) = self.warp.checker.queues[queue as usize] else { return };
        let (mut times, mut clock, awaits_reads) = ([0; 32], Clock::default(), self.facts().awaits_reads);
        lanes_of(self.active).for_each(|lane| times[lane] = self.groups(lane, queue).awaited as u32);
        clock.seen.raise(agent, |is_write, lane| if is_write && awaits_reads { 0 } else { times[lane] });
        self.warp.checker.clocks.acquire(self.active, &clock);
    }
}
