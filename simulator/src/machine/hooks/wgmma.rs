//! Checks the operands of a `wgmma`, and orders it before the warps that wait for it.

use std::collections::VecDeque;
use std::ops::Range;

use super::access::Spans;
use crate::check::clock::Clock;
use crate::check::findings::Cause;
use crate::check::record::{Actor, NewAccess, Record};
use crate::finding::Outcome;
use crate::machine::state::warp::WARPGROUP_WARPS;
use crate::machine::turn::Turn;
use crate::program::{Proxy, Register, Source};

/// The clocks of this many `wgmma`s are kept. A wait for an earlier one acquires the oldest clock that is kept.
const MAX_ISSUES: usize = 256;

impl Turn<'_, '_> {
    /// Checks the warp's `serial`th `wgmma`. `footprints` are the ascending ranges of each shared operand.
    pub fn on_wgmma(&mut self, serial: u64, d: &[Register], a: &[Source], footprints: &[Vec<Range<u32>>]) -> Outcome {
        let (rank, warpgroup) = (self.warp.rank, self.warp.index / WARPGROUP_WARPS);
        let agent = match self.block().checker.warpgroups.get(&warpgroup) {
            Some(&(agent, _)) => agent,
            None => self.new_agent(rank)?,
        };
        let record = Record { agent, time: serial as u32, actor: Actor::Wgmma, ..self.record(0, false) };
        let access = NewAccess { proxy: Some(Proxy::AsyncShared), ..NewAccess::new(record, 0) };
        let mut cause = Cause::NONE;
        for ranges in footprints {
            let read = self.check_operand(access, rank, ranges)?;
            cause = self.union([cause, read]);
        }
        self.taint_results(cause);

        let row = |source: &Source| if let Source::Register(register) = source { Some(register.row) } else { None };
        let (d, a): (Vec<_>, Vec<_>) =
            (d.iter().map(|register| register.row).collect(), a.iter().filter_map(row).collect());
        if let Err(hazard) = self.warp.checker.scoreboard.issue(&d, &a, serial, self.path.pc) {
            self.report_hazard(hazard);
        }

        let clock = self.warp.checker.clocks.release(u32::MAX);
        let (_, issues) = self.block().checker.warpgroups.entry(warpgroup).or_insert((agent, VecDeque::new()));
        if issues.back().is_none_or(|&(last, _)| last < serial) {
            issues.push_back((serial, Clock::default()));
        }
        let index = issues.partition_point(|&(other, _)| other < serial);
        issues[index].1.join(&clock);
        if issues.len() > MAX_ISSUES {
            issues.pop_front();
        }
        Ok(())
    }

    /// Checks a tensor core's read of the ascending `ranges` of block `rank`'s shared memory, and returns their taint.
    pub(super) fn check_operand(&mut self, access: NewAccess, rank: usize, ranges: &[Range<u32>]) -> Outcome<Cause> {
        for range in ranges.first().into_iter().chain(ranges.last()) {
            self.cluster.blocks[rank].shared.range("tensor core's read", range.start, range.len())?;
        }
        let spans: Spans = &|visit| ranges.iter().for_each(|range| visit(range.start.into(), range.len()));
        let unwritten =
            if self.check_ranges(access, Some(rank), spans) { Cause::NONE } else { self.suspect_uninitialised() };
        let stored = self.shared_taint(rank, spans);
        Ok(self.union([unwritten, stored]))
    }

    /// The four warps multiply together, so a wait also comes after whatever each of them did before the `wgmma`.
    pub fn on_wgmma_wait(&mut self, serial: u64) {
        let block = &self.cluster.blocks[self.warp.rank].checker;
        let Some((agent, issues)) = block.warpgroups.get(&(self.warp.index / WARPGROUP_WARPS)) else { return };
        let issue = issues.get(issues.partition_point(|&(other, _)| other < serial)).filter(|_| serial != 0);
        let mut clock = issue.map(|(_, clock)| clock.clone()).unwrap_or_default();
        clock.seen.raise(*agent, |_, _| serial as u32);
        self.warp.checker.clocks.acquire(u32::MAX, &clock);
        self.warp.checker.scoreboard.completed = serial;
    }
}
