//! Decides what becomes of the conflicts that the race detector finds.
//!
//! A race between two writes, or with an asynchronous read, is a finding at once. A thread's racy load only taints its
//! result: directly if the write came first, and in a [replay](crate::check::replay) if the load did.

use crate::check::Step;
use crate::check::diagnose::{explain, label};
use crate::check::race::Conflict;
use crate::check::record::{Actor, NewAccess, Record};
use crate::check::replay::RacyLoads;
use crate::finding::{Finding, FindingKind};
use crate::machine::turn::Turn;
use crate::memory::space::RANK_SHIFT;
use crate::program::{Access, Matrix, Op, lanes_of};

/// The rules of conflicts are numbered from here, above the kinds of finding.
const FIRST_RULE: u8 = 1 << 7;

impl Turn<'_, '_> {
    /// `span` is the address and the length of a thread's own access.
    #[cold]
    pub(super) fn on_conflicts(
        &mut self,
        access: &NewAccess,
        conflicts: &[Conflict],
        rank: Option<usize>,
        span: (u64, usize),
    ) {
        let ours = &access.record;
        for conflict @ Conflict { earlier, .. } in conflicts {
            if self.are_identical_stores(ours, earlier) {
                continue;
            }
            let traits =
                [ours.writes, earlier.writes, rank.is_some(), conflict.was_written, conflict.unfenced.is_some()];
            let rule = traits.into_iter().fold(0, |rule, holds| rule << 1 | u8::from(holds)) | FIRST_RULE;
            let cause =
                self.suspect((ours.pc, earlier.pc, rule), |turn| turn.word_conflict(ours, conflict, rank.is_some()));
            if self.is_load(ours) {
                self.taint_chunk(conflict.base, conflict.bytes, span.0, span.1, cause);
            } else if !self.is_load(earlier) {
                self.grid.checker.findings.confirm(self.grid.program, cause, None);
            } else if cause.is_some() && !self.grid.checker.replay.is_running {
                let view = self.warp.checker.clocks.view(access.lane);
                let chunk = (rank.unwrap_or(0) as u64) << RANK_SHIFT | conflict.base;
                let loads = self.grid.checker.replay.loads.entry((earlier.agent, chunk)).or_default();
                for lane in lanes_of(earlier.lanes) {
                    let times = view.reads_seen(earlier.agent, lane).saturating_add(1)..=earlier.time;
                    loads.push(RacyLoads { lane, bytes: conflict.bytes, times, cause });
                }
            }
        }
    }

    /// Whether a record is of a load into registers.
    fn is_load(&self, record: &Record) -> bool {
        let op = &self.grid.program.instructions[record.pc as usize].op;
        !record.writes
            && matches!(op, Op::Access(Access::Load { .. }) | Op::Matrix(Matrix::Load { .. } | Matrix::Fragment(_)))
    }

    fn are_identical_stores(&self, ours: &Record, earlier: &Record) -> bool {
        let [ours, earlier] = [ours, earlier].map(|record| {
            let is_bulk_store = record.actor == Actor::BulkGroupCopy && record.writes;
            self.grid.checker.bulk_stores.get(&[record.agent, record.lanes, record.time]).filter(|_| is_bulk_store)
        });
        ours.is_some() && ours == earlier
    }

    pub(super) fn step_of(&self, record: &Record) -> Step {
        let home = self.grid.checker.agents.home(record.agent);
        let block = self.grid.geometry.block_index(home.cluster, record.rank.into());
        Step { block, warp: record.warp.into(), pc: record.pc }
    }

    fn word_conflict(&self, ours: &Record, conflict: &Conflict, is_shared: bool) -> Box<Finding> {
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
}
