//! The counters of a [`Summary`].

use std::collections::{BTreeMap, HashSet};

use crate::memory::space::{Pointer, Space};
use crate::program::{Instruction, Program, lanes_of};
use crate::summary::{BankConflicts, Inexact, Inexactness, Summary};

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// The counters of one instruction, over a launch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub has_run: bool,
    /// Set for a TMA reduction of integers. The element type is in the tensor map, and not in the opcode.
    pub is_exact: bool,
    pub ideal_passes: u64,
    pub extra_passes: u64,
}

/// Collects the shared-memory addresses of the running instruction, to count its bank conflicts.
#[derive(Default)]
pub(crate) struct BankCounter {
    pub lanes: u32,
    offsets: [u32; 32],
    bytes: usize,
}

impl BankCounter {
    #[inline]
    pub fn note(&mut self, lane: usize, offset: u32, bytes: usize) {
        (self.lanes, self.offsets[lane], self.bytes) = (self.lanes | 1 << lane, offset, bytes);
    }

    /// Counts the wavefronts (passes). Each serves one word per bank, so wide accesses go by half or quarter warps.
    pub fn settle(&mut self, counters: &mut Counters) {
        let (lanes, width) = (std::mem::take(&mut self.lanes), self.bytes.clamp(BANK_BYTES, 16));
        let together = BANKS * BANK_BYTES / width;
        for first in (0..32).step_by(together) {
            let (mut units, mut count, mut depths) = ([0; 32], 0, [0; BANKS]);
            for lane in lanes_of(lanes & (u32::MAX >> (32 - together)) << first) {
                let unit = self.offsets[lane] as usize / width;
                let depth = &mut depths[unit % together];
                if *depth == 0 || !units[..count].contains(&unit) {
                    (units[count], count, *depth) = (unit, count + 1, *depth + 1);
                }
            }
            if let Some(passes @ 1..) = depths.into_iter().max() {
                counters.ideal_passes += 1;
                counters.extra_passes += passes - 1;
            }
        }
    }
}

impl Summary {
    #[inline]
    pub(super) fn count(&mut self, ptr: Pointer, bytes: usize, writes: bool) {
        let traffic = match ptr {
            Pointer::Shared(_) => &mut self.shared,
            Pointer::Device(address) if Space::of(address) == Space::Global => &mut self.global,
            _ => return,
        };
        *(if writes { &mut traffic.written_bytes } else { &mut traffic.read_bytes }) += bytes as u64;
    }

    pub(super) fn add_counters(&mut self, program: &Program, counters: &[Counters]) {
        let ran = || (0..).zip(&program.instructions).zip(counters).filter(|(_, counters)| counters.has_run);
        let mut lines = BTreeMap::new();
        for ((pc, instruction), counters) in ran().filter(|(_, counters)| counters.ideal_passes != 0) {
            let ptx_line = instruction.line;
            let empty = || BankConflicts { location: program.location(pc), ptx_line, ideal_passes: 0, extra_passes: 0 };
            let line = lines.entry(instruction.line_key()).or_insert_with(empty);
            line.ideal_passes += counters.ideal_passes;
            line.extra_passes += counters.extra_passes;
        }
        self.bank_conflicts = lines.into_values().filter(|line| line.extra_passes != 0).collect();
        self.bank_conflicts.sort_by_key(|line| std::cmp::Reverse(line.extra_passes));

        let fused = fused_rows(ran().map(|((_, instruction), _)| instruction));
        for ((pc, Instruction { facts, line, .. }), _) in ran().filter(|(_, counters)| !counters.is_exact) {
            let Some((reason, opcode)) = &facts.inexact else { continue };
            let rows = if facts.is_mul { &facts.writes } else { &facts.reads };
            if *reason != Inexactness::Fusable || rows.iter().any(|row| fused.contains(row)) {
                let (opcode, location) = (opcode.to_string(), program.location(pc));
                self.inexact.push(Inexact { reason: *reason, opcode, ptx_line: *line, location });
            }
        }
    }
}

/// The registers that carry a `mul`'s result to an `add` or `sub` that ptxas may fuse with it.
fn fused_rows<'a>(instructions: impl Iterator<Item = &'a Instruction>) -> HashSet<u32> {
    let (mut products, mut terms, mut moves) = (HashSet::new(), HashSet::new(), Vec::new());
    for Instruction { facts, .. } in instructions {
        match facts.inexact {
            Some((Inexactness::Fusable, _)) if facts.is_mul => products.extend(&facts.writes),
            Some((Inexactness::Fusable, _)) => terms.extend(&facts.reads),
            _ if facts.is_move => moves.push(facts),
            _ => {}
        }
    }
    let follow = |rows: &mut HashSet<u32>, from: &[u32], to: &[u32]| {
        if from.iter().any(|row| rows.contains(row)) {
            rows.extend(to);
        }
    };
    moves.iter().for_each(|facts| follow(&mut products, &facts.reads, &facts.writes));
    moves.iter().rev().for_each(|facts| follow(&mut terms, &facts.writes, &facts.reads));
    &products & &terms
}
