//! Checks the operands of a `wgmma`, and makes it known to those who wait.

use std::collections::VecDeque;
use std::ops::Range;

use super::access::Touch;
use crate::check::clock::Clock;
use crate::check::history::{Actor, Record};
use crate::finding::Outcome;
use crate::machine::matrix::WARPGROUP_WARPS;
use crate::machine::turn::Turn;
use crate::program::{Proxy, Register, Source};

/// A wait for an older `wgmma` than these learns what the oldest of them would tell it.
const MAX_ISSUES: usize = 256;

impl Turn<'_, '_> {
    /// The warp issues its `serial`th `wgmma`. `footprints` are the ascending ranges of each shared operand.
    pub fn watch_wgmma(
        &mut self,
        serial: u64,
        d: &[Register],
        a: &[Source],
        footprints: &[Vec<Range<u32>>],
    ) -> Outcome {
        let (rank, warpgroup) = (self.warp.rank, self.warp.index / WARPGROUP_WARPS);
        let agent = match self.block().watch.warpgroups.get(&warpgroup) {
            Some(&(agent, _)) => agent,
            None => self.new_agent(rank)?,
        };
        let record = Record { agent, time: serial as u32, actor: Actor::Wgmma, ..self.record(0, false) };
        let touch = Touch { proxy: Some(Proxy::AsyncShared), ..Touch::new(record, 0) };
        for (index, ranges) in footprints.iter().enumerate() {
            for range in ranges.first().into_iter().chain(ranges.last()) {
                self.block().shared.range("wgmma read", range.start, range.len())?;
            }
            let found_data = self.touch(touch, Some(rank), &|visit| {
                ranges.iter().try_for_each(|range| visit(range.start.into(), range.len()))
            })?;
            // Only the first warp's rows of A are sure to be needed.
            if !found_data && (index + 1 == footprints.len() || self.warp.index == 0) {
                self.note_unwritten(self.path.pc, None);
            }
        }

        let row = |source: &Source| if let Source::Register(register) = source { Some(register.row) } else { None };
        let (d, a): (Vec<_>, Vec<_>) =
            (d.iter().map(|register| register.row).collect(), a.iter().filter_map(row).collect());
        self.warp.watch.registers.issue(&d, &a, serial, self.path.pc).or_else(|misuse| self.report_misuse(misuse))?;

        let clock = self.warp.watch.threads.release(u32::MAX);
        let (_, issues) = self.block().watch.warpgroups.entry(warpgroup).or_insert((agent, VecDeque::new()));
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

    /// The four warps multiply together, so a wait also comes after whatever each of them did before the `wgmma`.
    pub fn watch_wgmma_wait(&mut self, serial: u64) {
        let block = &self.cluster.blocks[self.warp.rank].watch;
        let Some((agent, issues)) = block.warpgroups.get(&(self.warp.index / WARPGROUP_WARPS)) else { return };
        let issue = issues.get(issues.partition_point(|&(other, _)| other < serial)).filter(|_| serial != 0);
        let mut clock = issue.map(|(_, clock)| clock.clone()).unwrap_or_default();
        clock.seen.raise(*agent, |_, _| serial as u32);
        self.warp.watch.threads.acquire(u32::MAX, &clock);
        self.warp.watch.registers.completed = serial;
    }
}
