//! The first load of a compare-and-swap loop.
//!
//! CUDA code starts such a loop with a plain load, while other threads swap. The swap succeeds only if memory still
//! holds the loaded value, so the load is treated as a relaxed one. It still races with a plain store.

use std::collections::HashMap;

use super::{Access, Dataflow, Instruction, Op, Scope};

/// Gives each plain load whose value becomes the comparand of an `atom.cas` that swap's scope.
pub(crate) fn relax_first_loads(instructions: &mut [Instruction]) {
    let comparand = |instruction: &Instruction| match &instruction.op {
        Op::Access(Access::Atomic { values, .. }) if instruction.facts.compares => {
            Some((values.first()?.register()?.row, instruction.facts.scope?))
        }
        _ => None,
    };
    let mut pending: Vec<(u32, Scope)> = instructions.iter().filter_map(comparand).collect();
    if pending.is_empty() {
        return;
    }
    let mut writers: HashMap<u32, Vec<usize>> = HashMap::new();
    for (pc, instruction) in instructions.iter().enumerate() {
        instruction.facts.writes.iter().for_each(|&row| writers.entry(row).or_default().push(pc));
    }
    while let Some((row, scope)) = pending.pop() {
        for pc in writers.remove(&row).unwrap_or_default() {
            let Instruction { op, facts, .. } = &mut instructions[pc];
            match (op, facts.dataflow, &facts.reads[..]) {
                (Op::Access(Access::Load { .. }), ..) => facts.scope = facts.scope.or(Some(scope)),
                (Op::Compute { .. }, Dataflow::Bitwise { .. }, &[source]) => pending.push((source, scope)),
                _ => {}
            }
        }
    }
}
