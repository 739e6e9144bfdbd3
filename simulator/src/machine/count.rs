//! The counters of a [`Summary`].

use std::collections::{BTreeMap, HashSet};

use super::warp::lanes_of;
use crate::memory::space::{Place, Space};
use crate::program::{Instruction, Program};
use crate::summary::{BankConflicts, Inexact, Inexactness, Summary};

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// What one instruction has done in a launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub has_run: bool,
    /// It reduces integers, which its text does not say.
    pub is_exact: bool,
    ideal_passes: u64,
    extra_passes: u64,
}

/// The shared addresses of the running instruction.
#[derive(Default)]
pub(super) struct Banks {
    pub lanes: u32,
    offsets: [u32; 32],
    bytes: usize,
}

impl Banks {
    #[inline]
    pub fn note(&mut self, lane: usize, offset: u32, bytes: usize) {
        (self.lanes, self.offsets[lane], self.bytes) = (self.lanes | 1 << lane, offset, bytes);
    }

    /// A pass moves 128 bytes, so wide accesses go by half or quarter warps. In a pass, each bank serves one word.
    pub fn settle(&mut self, tally: &mut Tally) {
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
                tally.ideal_passes += 1;
                tally.extra_passes += passes - 1;
            }
        }
    }
}

impl Summary {
    #[inline]
    pub(super) fn count(&mut self, place: Place, bytes: usize, writes: bool) {
        let traffic = match place {
            Place::Shared(_) => &mut self.shared,
            Place::Device(address) if Space::of(address) == Space::Global => &mut self.global,
            _ => return,
        };
        *(if writes { &mut traffic.written_bytes } else { &mut traffic.read_bytes }) += bytes as u64;
    }

    pub(super) fn add_tallies(&mut self, program: &Program, tallies: &[Tally]) {
        let ran = || (0..).zip(&program.instructions).zip(tallies).filter(|(_, tally)| tally.has_run);
        let mut lines = BTreeMap::new();
        for ((pc, instruction), tally) in ran().filter(|(_, tally)| tally.ideal_passes != 0) {
            let ptx_line = instruction.line;
            let key = instruction.position.map(|position| (position.file, position.line)).ok_or(ptx_line);
            let empty = || BankConflicts { location: program.location(pc), ptx_line, ideal_passes: 0, extra_passes: 0 };
            let line = lines.entry(key).or_insert_with(empty);
            line.ideal_passes += tally.ideal_passes;
            line.extra_passes += tally.extra_passes;
        }
        self.bank_conflicts = lines.into_values().filter(|line| line.extra_passes != 0).collect();
        self.bank_conflicts.sort_by_key(|line| std::cmp::Reverse(line.extra_passes));

        let fused = fused_rows(ran().map(|((_, instruction), _)| instruction));
        for ((pc, Instruction { facts, line, .. }), _) in ran().filter(|(_, tally)| !tally.is_exact) {
            let Some((reason, opcode)) = &facts.inexact else { continue };
            let rows = if facts.is_product { &facts.writes } else { &facts.reads };
            if *reason != Inexactness::Fusable || rows.iter().any(|row| fused.contains(row)) {
                let (opcode, location) = (opcode.to_string(), program.location(pc));
                self.inexact.push(Inexact { reason: *reason, opcode, ptx_line: *line, location });
            }
        }
    }
}

/// The registers that carry a product with no rounding modifier to a sum with none.
fn fused_rows<'a>(instructions: impl Iterator<Item = &'a Instruction>) -> HashSet<u32> {
    let (mut products, mut terms, mut moves) = (HashSet::new(), HashSet::new(), Vec::new());
    for Instruction { facts, .. } in instructions {
        match facts.inexact {
            Some((Inexactness::Fusable, _)) if facts.is_product => products.extend(&facts.writes),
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
