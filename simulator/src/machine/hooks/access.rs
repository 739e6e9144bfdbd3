//! Passes loads and stores to the race detector, and carries clocks from releases to acquires of the same address.

use crate::check::Step;
use crate::check::diagnose::{explain, label};
use crate::check::race::{Conflict, RaceCheck, ShadowMemory};
use crate::check::record::{NewAccess, Record};
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, RANK_SHIFT, Space};
use crate::program::{Access, AsyncCopy, Op, Proxy, Scope};

/// Calls its argument with each address and length that an access covers.
pub(super) type Spans<'a> = &'a dyn Fn(&mut dyn FnMut(u64, usize) -> Result<(), Conflict>) -> Result<(), Conflict>;

impl Turn<'_, '_> {
    /// Checks an access to the shared memory of block `rank`, or else to global memory. Returns whether any of its
    /// bytes had been written in this launch.
    #[inline]
    pub(super) fn check_ranges(&mut self, access: NewAccess, rank: Option<usize>, spans: Spans) -> Outcome<bool> {
        self.check_with(access, rank, |shadow, check| spans(&mut |address, len| shadow.access(check, address, len)))
    }

    // Inlining builds the record in place. A copy of its narrow fields would stall the host's store forwarding.
    #[inline(always)]
    fn check_with(
        &mut self,
        access: NewAccess,
        rank: Option<usize>,
        visit: impl FnOnce(&mut ShadowMemory, &mut RaceCheck) -> Result<(), Conflict>,
    ) -> Outcome<bool> {
        let (record, checker) = (access.record, &mut self.grid.checker);
        let clock = self.warp.checker.clocks.view(access.lane);
        let mut check = RaceCheck::new(access, clock, &checker.agents, rank.is_some());
        let shadow = match rank {
            Some(rank) => {
                let block = &mut self.cluster.blocks[rank].checker;
                if rank != self.warp.rank {
                    block.remote_accesses.insert((record.agent, record.lanes, record.writes), record);
                }
                &mut block.shadow
            }
            None => &mut checker.shadow,
        };
        match visit(shadow, &mut check) {
            Ok(()) => Ok(check.found_data),
            Err(conflict) => Err(self.report_conflict(&record, &conflict, rank.is_some())),
        }
    }

    #[inline(always)]
    pub(super) fn check_access(&mut self, access: NewAccess, ptr: Pointer, len: usize) -> Outcome<bool> {
        let (rank, address) = match ptr {
            Pointer::Shared(at) => (Some(at.rank), at.offset.into()),
            Pointer::Device(at) if Space::of(at) == Space::Global => (None, at),
            _ => return Ok(true),
        };
        self.check_with(access, rank, |shadow, check| shadow.access(check, address, len))
    }

    pub(super) fn step_of(&self, record: &Record) -> Step {
        let home = self.grid.checker.agents.home(record.agent);
        let block = self.grid.geometry.block_index(home.cluster, record.rank.into());
        Step { block, warp: record.warp.into(), pc: record.pc }
    }

    #[cold]
    fn report_conflict(&self, ours: &Record, conflict: &Conflict, is_shared: bool) -> Box<Finding> {
        let earlier = &conflict.earlier;
        let sites = [ours, earlier].map(|record| self.site(self.step_of(record), label(record)));
        let finding = explain(ours, conflict, is_shared, sites);
        if !is_shared || !matches!(finding.kind, FindingKind::ReadBeforeCopy | FindingKind::OperandOverwritten) {
            return finding;
        }
        let (read, write) = if ours.writes { (earlier, ours) } else { (ours, earlier) };
        let block = |record: &Record| &self.cluster.blocks[usize::from(record.rank)].checker;
        let full = block(read).mbarriers.values().find(|phases| phases.agent == write.agent);
        let readers_wait = full.and_then(|phases| phases.stale_waits[usize::from(read.warp)]);
        let writers_wait = block(write).stale_waits[usize::from(write.warp)].filter(|wait| !wait.is_first);
        match readers_wait.or(writers_wait.map(|wait| wait.step)) {
            Some(wait) => self.blame_wait(wait, finding),
            None => finding,
        }
    }

    /// Runs `work`. Under PDL, it must not access global memory before the block's `griddepcontrol.wait`.
    #[inline]
    pub fn with_pdl_check(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let before = self.grid.summary.global;
        work(self)?;
        if self.grid.checks_pdl && self.grid.summary.global != before && !self.block().has_waited {
            fault!(Race, "under PDL, a block accesses global memory before its first `griddepcontrol.wait`");
        }
        Ok(())
    }

    /// Checks a thread's read. `is_poison` says that the bytes still have the fill value of fresh memory.
    #[inline]
    pub fn on_load(&mut self, ptr: Pointer, lane: usize, len: usize, is_poison: bool) -> Outcome {
        let (facts, op) = (self.facts(), &self.grid.program.instructions[self.path.pc as usize].op);
        if let Some(scope) = facts.scope {
            self.acquire_at(ptr, lane, scope);
        }
        let mut access = NewAccess::new(Record { scope: facts.scope, ..self.record(lane, false) }, lane);
        access.leaves_record = !matches!(op, Op::Access(Access::Atomic { .. } | Access::WideSwap { .. }));
        if matches!(op, Op::Copy(AsyncCopy::TensorLoad { .. } | AsyncCopy::TensorStore { .. })) {
            access.proxy = Some(Proxy::TensorMap);
        }
        let found_data = self.check_access(access, ptr, len)?
            || !is_poison
            || matches!(ptr, Pointer::Device(address) if self.grid.memory.was_written(address, len));
        let checker = &mut self.warp.checker;
        *(if found_data { &mut checker.found_data } else { &mut checker.found_none }) |= 1 << lane;
        Ok(())
    }

    /// Checks a thread's write. `is_redundant` says that the bytes do not change.
    #[inline]
    pub fn on_store(&mut self, ptr: Pointer, lane: usize, len: usize, is_redundant: bool) -> Outcome {
        let scope = self.facts().scope;
        let access = NewAccess { is_redundant, ..NewAccess::new(Record { scope, ..self.record(lane, true) }, lane) };
        self.check_access(access, ptr, len)?;
        if let Some(scope) = scope {
            self.release_at(ptr, lane, scope);
        }
        Ok(())
    }

    /// The key under which releases of an address are kept, and the scopes up to `widest` that can see the address.
    fn release_key(ptr: Pointer, widest: Scope) -> (u64, &'static [Scope]) {
        match ptr {
            Pointer::Device(address) => (address, &Scope::ALL[..=widest as usize]),
            Pointer::Shared(at) => (
                (at.rank as u64) << RANK_SHIFT | u64::from(at.offset),
                &Scope::ALL[..=widest.min(Scope::Cluster) as usize],
            ),
            Pointer::Local(_) => (0, &[]),
        }
    }

    fn release_at(&mut self, ptr: Pointer, lane: usize, widest: Scope) {
        let ((key, scopes), clocks) = (Self::release_key(ptr, widest), &self.warp.checker.clocks);
        let own = self.facts().releases.then(|| clocks.release(1 << lane));
        for &scope in scopes {
            let Some(clock) = own.as_ref().or(clocks.released(lane, scope)) else { continue };
            let release = match scope {
                Scope::Block => self.cluster.checker.releases.entry((key, Some(self.warp.rank))).or_default(),
                Scope::Cluster => self.cluster.checker.releases.entry((key, None)).or_default(),
                Scope::Device => self.grid.checker.releases.entry(key).or_default(),
            };
            release.join(clock);
        }
    }

    fn acquire_at(&mut self, ptr: Pointer, lane: usize, widest: Scope) {
        let ((key, scopes), acquires) = (Self::release_key(ptr, widest), self.facts().acquires);
        for &scope in scopes {
            let release = match scope {
                Scope::Block => self.cluster.checker.releases.get(&(key, Some(self.warp.rank))),
                Scope::Cluster => self.cluster.checker.releases.get(&(key, None)),
                Scope::Device => self.grid.checker.releases.get(&key),
            };
            match release {
                Some(clock) if acquires => self.warp.checker.clocks.acquire(1 << lane, clock),
                Some(clock) => self.warp.checker.clocks.sample(lane, scope, clock),
                None => {}
            }
        }
    }
}
