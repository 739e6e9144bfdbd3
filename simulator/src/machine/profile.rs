//! The optional counters of each source line: instructions, and sectors of global memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::counters::Counters;
use crate::memory::space::{Pointer, Space};
use crate::program::Program;
use crate::summary::LineCounters;

/// The unit in which the caches fetch and write global memory.
const SECTOR_BYTES: u64 = 32;

#[derive(Clone, Copy, Default)]
struct Tally {
    executions: u64,
    sectors: u64,
    ideal_sectors: u64,
}

pub(crate) struct Profiler {
    /// One for each instruction.
    tallies: Vec<Tally>,
    /// The global addresses that the lanes of the running instruction have touched.
    touched: Vec<Range<u64>>,
}

impl Profiler {
    pub fn new(program: &Program) -> Self {
        Self { tallies: vec![Tally::default(); program.instructions.len()], touched: Vec::new() }
    }

    /// Notes an access of the running instruction, if it is to global memory.
    #[inline(never)]
    pub fn note(&mut self, ptr: Pointer, bytes: u64) {
        if let Pointer::Device(address) = ptr
            && Space::of(address) == Space::Global
            && bytes != 0
        {
            self.touched.push(address..address.saturating_add(bytes));
        }
    }

    /// Counts one execution of the instruction at `pc`. Bytes and sectors that several lanes share count once.
    #[inline(never)]
    pub fn settle(&mut self, pc: usize) {
        let tally = &mut self.tallies[pc];
        tally.executions += 1;
        self.touched.sort_unstable_by_key(|range| range.start);
        let sectors = self.touched.iter().map(|range| range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES));
        tally.sectors += union_len(sectors);
        tally.ideal_sectors += union_len(self.touched.drain(..)).div_ceil(SECTOR_BYTES);
    }

    /// Adds up the instructions of each line, with their bank conflicts from `counters`.
    pub fn lines(&self, program: &Program, counters: &[Counters]) -> Vec<LineCounters> {
        let mut lines = BTreeMap::new();
        for (pc, tally) in self.tallies.iter().enumerate().filter(|(_, tally)| tally.executions != 0) {
            let instruction = &program.instructions[pc];
            let line = lines.entry(instruction.line_key()).or_insert_with(|| LineCounters {
                location: program.location(pc as u32),
                ptx_line: instruction.line,
                ..LineCounters::default()
            });
            line.instructions += tally.executions;
            line.sectors += tally.sectors;
            line.ideal_sectors += tally.ideal_sectors;
            line.ideal_passes += counters[pc].ideal_passes;
            line.extra_passes += counters[pc].extra_passes;
        }
        lines.into_values().collect()
    }
}

/// How many numbers lie in at least one of `ranges`, which are in the order of their starts.
fn union_len(ranges: impl Iterator<Item = Range<u64>>) -> u64 {
    let mut len = 0;
    let mut covered_to = 0;
    for range in ranges {
        len += range.end.saturating_sub(range.start.max(covered_to));
        covered_to = covered_to.max(range.end);
    }
    len
}
