//! Passes loads and stores to the race detector, and carries clocks from releases to acquires of the same address.

use crate::check::race::{RaceCheck, ShadowMemory};
use crate::check::record::{NewAccess, Record};
use crate::finding::{Finding, FindingKind, Outcome};
use crate::machine::turn::Turn;
use crate::memory::space::{Pointer, Space};
use crate::program::{Access, AsyncCopy, Op, Proxy, Scope};

/// Calls its argument with each address and length that an access covers.
pub(super) type Spans<'a> = &'a dyn Fn(&mut dyn FnMut(u64, usize));

impl Turn<'_, '_> {
    /// Checks an access to the shared memory of block `rank`, or else to global memory. Returns whether any of its
    /// bytes had been written in this launch.
    #[inline]
    pub(super) fn check_ranges(&mut self, access: NewAccess, rank: Option<usize>, spans: Spans) -> bool {
        self.check_with(access, rank, (0, 0), |shadow, check| {
            spans(&mut |address, len| shadow.access(check, address, len))
        })
    }

    // Inlining builds the record in place. A copy of its narrow fields would stall the host's store forwarding.
    #[inline(always)]
    fn check_with(
        &mut self,
        access: NewAccess,
        rank: Option<usize>,
        span: (u64, usize),
        visit: impl FnOnce(&mut ShadowMemory, &mut RaceCheck),
    ) -> bool {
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
        visit(shadow, &mut check);
        let RaceCheck { found_data, conflicts, .. } = check;
        if !conflicts.is_empty() {
            self.on_conflicts(&access, &conflicts, rank, span);
        }
        found_data
    }

    #[inline(always)]
    pub(super) fn check_access(&mut self, access: NewAccess, ptr: Pointer, len: usize) -> bool {
        let (rank, address) = match ptr {
            Pointer::Shared(at) => (Some(at.rank), at.offset.into()),
            Pointer::Device(at) if Space::of(at) == Space::Global => (None, at),
            _ => return true,
        };
        self.check_with(access, rank, (address, len), |shadow, check| shadow.access(check, address, len))
    }

    /// Runs `work`. Under PDL, it must not access global memory before the block's `griddepcontrol.wait`.
    #[inline]
    pub fn with_pdl_check(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let before = self.grid.summary.global;
        work(self)?;
        if self.grid.checks_pdl && self.grid.summary.global != before && !self.block().has_waited {
            let message = "under PDL, a block accesses global memory before its first `griddepcontrol.wait`";
            self.report(FindingKind::Race, self.path.pc, |_| Finding::new(FindingKind::Race, message.to_owned()));
        }
        Ok(())
    }

    /// Checks a thread's read of `bytes`, and leaves their taint in transit.
    #[inline]
    pub fn on_load(&mut self, ptr: Pointer, lane: usize, bytes: &[u8]) {
        self.drop_in_transit();
        let (facts, op) = (self.facts(), &self.grid.program.instructions[self.path.pc as usize].op);
        if let Some(scope) = facts.scope {
            self.acquire_at(ptr, lane, scope);
        }
        let mut access = NewAccess::new(Record { scope: facts.scope, ..self.record(lane, false) }, lane);
        access.leaves_record = !matches!(op, Op::Access(Access::Atomic { .. } | Access::WideSwap { .. }));
        if matches!(op, Op::Copy(AsyncCopy::TensorLoad { .. } | AsyncCopy::TensorStore { .. })) {
            access.proxy = Some(Proxy::TensorMap);
        }
        self.check_access(access, ptr, bytes.len());
        self.taint_load(ptr, lane, bytes);
    }

    /// Checks a thread's write. `is_redundant` says that the bytes do not change.
    #[inline]
    pub fn on_store(&mut self, ptr: Pointer, lane: usize, len: usize, is_redundant: bool) {
        let scope = self.facts().scope;
        let access = NewAccess { is_redundant, ..NewAccess::new(Record { scope, ..self.record(lane, true) }, lane) };
        self.check_access(access, ptr, len);
        self.taint_store(ptr, lane, len);
        if let Some(scope) = scope {
            self.release_at(ptr, lane, scope);
        }
    }

    /// The key under which releases of an address are kept, and the scopes up to `widest` that can see the address.
    fn release_key(ptr: Pointer, widest: Scope) -> (u64, &'static [Scope]) {
        let widest = if let Pointer::Shared(_) = ptr { widest.min(Scope::Cluster) } else { widest };
        ptr.flat().map_or((0, &[]), |key| (key, &Scope::ALL[..=widest as usize]))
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
