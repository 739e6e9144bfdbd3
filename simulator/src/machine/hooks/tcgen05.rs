//! Checks the `tcgen05` instructions' accesses to shared and tensor memory, and orders them at commits, waits and fences.

use std::ops::Range;

use crate::check::Step;
use crate::check::clock::Clock;
use crate::check::findings::Cause;
use crate::check::record::{Actor, NewAccess, Record};
use crate::check::taint::Taint;
use crate::check::tensor_memory::{Gap, Milestone, Operation, Use};
use crate::finding::{Finding, FindingKind, Outcome};
use crate::machine::turn::Turn;
use crate::memory::space::SharedPointer;
use crate::memory::tensor::{BAND_LANES, Patch};
use crate::program::{Proxy, Register, Source, lanes_of};

/// The lane and the column of a thread's register.
type Place<'a> = &'a dyn Fn(usize, usize) -> (usize, usize);

/// The band of lanes that holds one cell.
fn around((lane, column): (usize, usize)) -> Patch {
    Patch { bands: 1 << (lane as u32 / BAND_LANES), columns: column as u32..column as u32 + 1 }
}

impl Turn<'_, '_> {
    /// A clock in which the accesses that `lanes` have issued so far have reached `milestone`.
    fn milestone(&self, milestone: Milestone, lanes: u32, applies: impl Fn(bool) -> bool) -> Clock {
        let (clocks, mut clock) = (&self.warp.checker.clocks, Clock::default());
        let time = |is_write, lane| if lanes >> lane & 1 == 1 && applies(is_write) { clocks.time } else { 0 };
        clock.seen.raise(clocks.agent + milestone as u32, time);
        clock
    }

    pub fn on_tensor_wait(&mut self, for_stores: bool) {
        if self.grid.checker.is_on {
            let clock = self.milestone(Milestone::Awaited, self.active, |is_write| is_write == for_stores);
            self.warp.checker.clocks.acquire(self.active, &clock);
        }
    }

    pub fn on_fence_before(&mut self) {
        if self.grid.checker.is_on {
            let clock = self.milestone(Milestone::Fenced, self.active, |_| true);
            self.warp.checker.clocks.acquire(self.active, &clock);
        }
    }

    /// Passes the completion of a lane's MMAs and copies to an mbarrier's phase. The lane itself does not learn of it.
    pub fn on_commit(&mut self, barrier: SharedPointer, lane: usize) -> Outcome {
        if self.grid.checker.is_on {
            let clocks = [Milestone::Committed, Milestone::Fenced].map(|it| self.milestone(it, 1 << lane, |_| true));
            let phases = self.phases(barrier, lane)?;
            clocks.iter().for_each(|clock| phases.gathered.join(clock));
        }
        Ok(())
    }

    /// Checks an MMA's or a copy's read of block `rank`'s shared memory, and returns the taint of what it reads.
    pub fn on_operand_read(&mut self, rank: usize, footprint: &dyn Fn() -> Vec<Range<u32>>) -> Outcome<Cause> {
        if !self.grid.checker.is_on {
            return Ok(Cause::NONE);
        }
        let (lane, agent) = (self.first_lane(), self.warp.checker.clocks.agent + Milestone::Committed as u32);
        let record = Record { agent, actor: Actor::Tcgen05, ..self.record(lane, false) };
        self.check_operand(
            NewAccess { proxy: Some(Proxy::AsyncShared), ..NewAccess::new(record, lane) },
            rank,
            &footprint(),
        )
    }

    /// Checks the active lanes' access to block `rank`'s tensor memory. Returns whether it is in order.
    pub fn on_tensor_access(&mut self, operation: Operation, rank: usize, patch: Patch, writes: bool) -> bool {
        if !self.grid.checker.is_on {
            return true;
        }
        let (lane, clocks) = (self.first_lane(), &self.warp.checker.clocks);
        // One lane stands for a whole warp's load or store, as the warp synchronises around it.
        let ours = Use { operation, record: self.record(lane, writes), patch };
        let fenced = self.grid.checks_tensor_fences.then(|| clocks.tensor_view(lane));
        let gaps = self.cluster.blocks[rank].checker.tensor.access(ours.clone(), &clocks.view(lane), fenced.as_ref());
        for (earlier, gap) in &gaps {
            let is_fence = matches!(gap, Gap::FenceBefore | Gap::FenceAfter);
            let kind = if is_fence { FindingKind::MissingTcgen05Fence } else { FindingKind::Race };
            self.report(kind, earlier.record.pc, |turn| turn.word_gap(kind, &ours, earlier, *gap));
        }
        gaps.is_empty()
    }

    fn word_gap(&self, kind: FindingKind, ours: &Use, earlier: &Use, gap: Gap) -> Box<Finding> {
        let help = match (gap, earlier.operation) {
            (Gap::FenceBefore, _) => {
                "put `tcgen05.fence::before_thread_sync` after the first, ahead of its thread's arrival"
            }
            (Gap::FenceAfter, _) => "put `tcgen05.fence::after_thread_sync` between the wait and the second",
            (Gap::Order, first) if first.is_pipelined() && ours.operation.is_pipelined() => {
                "issue both from one thread, or put a barrier between the two"
            }
            (_, Operation::Mma | Operation::Copy) => {
                "follow the first with `tcgen05.commit`, and wait for that mbarrier's phase"
            }
            (Gap::Completion, Operation::Load) => "put `tcgen05.wait::ld` after the load, ahead of any barrier",
            (Gap::Completion, _) => "put `tcgen05.wait::st` after the store, ahead of any barrier",
            _ => "wait for the first with `tcgen05.wait`, and then put a barrier between the two",
        };
        let (column, [first, second]) =
            (ours.patch.columns.start.max(earlier.patch.columns.start), [earlier, ours].map(|it| it.operation.name()));
        let site =
            |it: &Use| self.site(self.step_of(&it.record), if it.record.writes { "writes it" } else { "reads it" });
        let message = format!("a {second} may overtake a {first} at column {column} of tensor memory");
        Finding::new(kind, message).at(site(ours)).beside(site(earlier)).help(help)
    }

    /// The taint of a patch, in which an unwritten part counts too.
    fn tensor_taint(&mut self, rank: usize, patch: &Patch) -> Cause {
        let mut contents: Vec<_> =
            self.cluster.blocks[rank].checker.tensor.get(patch).filter(|it| *it != Some(Cause::NONE)).collect();
        contents.dedup();
        let causes: Vec<_> =
            contents.into_iter().map(|it| it.unwrap_or_else(|| self.suspect_uninitialised())).collect();
        self.union(causes)
    }

    pub fn on_tensor_write(&mut self, operation: Operation, rank: usize, patch: Patch, cause: Cause) {
        if self.grid.checker.is_on {
            self.cluster.blocks[rank].checker.tensor.set(&patch, Some(cause));
            self.on_tensor_access(operation, rank, patch, true);
        }
    }

    /// Checks one block's share of an MMA. `causes` are those of its operands in shared memory.
    pub fn on_tensor_mma(&mut self, rank: usize, sums: Patch, inputs: Vec<Patch>, causes: [Cause; 2]) {
        if !self.grid.checker.is_on {
            return;
        }
        let mut cause = self.union(causes);
        for input in inputs {
            let read = self.tensor_taint(rank, &input);
            if input == sums || self.on_tensor_access(Operation::Mma, rank, input, false) {
                cause = self.union([cause, read]);
            }
        }
        self.on_tensor_write(Operation::Mma, rank, sums, cause);
    }

    pub fn on_tensor_load(&mut self, patches: Vec<Patch>, results: &[Register], place: Place) {
        let rank = self.warp.rank;
        let mut is_tainted = false;
        for patch in patches.into_iter().filter(|_| self.grid.checker.is_on).collect::<Vec<_>>() {
            let cause = self.tensor_taint(rank, &patch);
            is_tainted |= self.on_tensor_access(Operation::Load, rank, patch, false) && cause.is_some();
        }
        for (register, &result) in results.iter().enumerate().filter(|_| is_tainted) {
            for thread in 0..32 {
                let cause = self.tensor_taint(rank, &around(place(thread, register)));
                self.stage(result, thread, Taint::whole(cause));
            }
        }
    }

    pub fn on_tensor_store(&mut self, patches: Vec<Patch>, values: &[Source], place: Place) {
        let rank = self.warp.rank;
        patches.into_iter().for_each(|patch| self.on_tensor_write(Operation::Store, rank, patch, Cause::NONE));
        for (register, &value) in values.iter().enumerate() {
            for thread in lanes_of(self.warp.checker.taint.lanes(value)) {
                let cause = self.taint(value, thread).cause;
                self.block().checker.tensor.set(&around(place(thread, register)), Some(cause));
            }
        }
    }

    /// Called when a block's last thread has exited.
    pub fn on_block_exit(&mut self) {
        let Some((columns, warp, pc)) =
            self.block().tensor.allocations.first().map(|it| (it.columns.clone(), it.warp, it.pc))
        else {
            return;
        };
        self.report(FindingKind::Leak, pc, |turn| {
            Finding::new(
                FindingKind::Leak,
                format!("a block exits with columns {columns:?} of tensor memory allocated"),
            )
            .at(turn.site(Step { warp, pc, ..turn.here() }, "allocates them"))
            .beside(turn.site(turn.here(), "the block's last thread exits"))
            .help("call `tcgen05.dealloc` after the last use, on every path")
        });
    }
}
