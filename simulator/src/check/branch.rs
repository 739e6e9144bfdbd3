//! Decides whether a branch on a tainted predicate matters.
//!
//! Compilers turn a maximum, a clamp or a function's slow path into a branch whose arms only compute. Such a branch is a
//! selection: it taints what its arms write. It matters if an arm has any other effect, or if it closes a loop.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use crate::memory::space::Space;
use crate::program::{Access, Control, Op, Program};

/// The instructions between a branch and the first one at which its arms join.
pub(crate) struct Region {
    pub join: u32,
    /// The first rows of the registers that the arms write.
    pub writes: BTreeSet<u32>,
    pub writes_local_memory: bool,
}

/// What can follow an instruction that affects only its own thread. Any other instruction has an effect.
fn successors(program: &Program, pc: u32) -> Option<Vec<u32>> {
    let instruction = &program.instructions[pc as usize];
    match &instruction.op {
        Op::Control(Control::Branch { targets, .. }) => {
            Some(targets.iter().copied().chain(instruction.guard.map(|_| pc + 1)).collect())
        }
        Op::Access(Access::Store { address, .. }) if address.space == Space::Local => Some(vec![pc + 1]),
        Op::Compute { .. } | Op::Hint | Op::Access(Access::Load { polls: false, .. }) => Some(vec![pc + 1]),
        _ => None,
    }
}

/// A shortest path from `branch` to an effect, without the branch. Wherever the arms join is on this path.
fn path_to_effect(program: &Program, branch: u32) -> Option<Vec<u32>> {
    let (mut before, mut queue) = (HashMap::from([(branch, branch)]), VecDeque::from([branch]));
    while let Some(pc) = queue.pop_front() {
        let Some(next) = successors(program, pc) else {
            let backwards = std::iter::successors(Some(pc), |pc| Some(before[pc]).filter(|&pc| pc != branch));
            return Some(backwards.collect::<Vec<_>>().into_iter().rev().collect());
        };
        for next in next {
            if let Entry::Vacant(unseen) = before.entry(next) {
                unseen.insert(pc);
                queue.push_back(next);
            }
        }
    }
    None
}

/// The region, if every path from `branch` comes to `join` before it comes to an effect or back to the branch.
fn region_up_to(program: &Program, branch: u32, join: u32) -> Option<Region> {
    let mut region = Region { join, writes: BTreeSet::new(), writes_local_memory: false };
    let (mut seen, mut stack) = (HashSet::from([join]), successors(program, branch)?);
    while let Some(pc) = stack.pop() {
        if pc == branch {
            return None;
        }
        if seen.insert(pc) {
            stack.extend(successors(program, pc)?);
            let instruction = &program.instructions[pc as usize];
            region.writes.extend(&instruction.facts.writes);
            region.writes_local_memory |= matches!(instruction.op, Op::Access(Access::Store { .. }));
        }
    }
    Some(region)
}

/// The region of a branch that is only a selection.
pub(crate) fn selection(program: &Program, branch: u32) -> Option<Region> {
    path_to_effect(program, branch)?.into_iter().find_map(|join| region_up_to(program, branch, join))
}
