//! Rules that Rust's types cannot state, and that the builder enforces.
//!
//! Where a rule would be broken, the DSL leaves a note in the PTX. In a correct kernel the optimiser removes every such
//! note as unreachable. The builder refuses a kernel in which one is left.

use crate::instruction::note;

pub(crate) const DROPPED_SLOT: u32 = 0;
pub(crate) const DROPPED_ACCUMULATOR: u32 = 1;
pub(crate) const DROPPED_TASK: u32 = 2;
pub(crate) const DROPPED_CLAIM: u32 = 3;
pub(crate) const SECOND_SCHEDULE: u32 = 4;
pub(crate) const DRAINED_TWICE: u32 = 5;
pub(crate) const STORED_TWICE: u32 = 6;
pub(crate) const NO_STAGE_TO_KEEP: u32 = 7;
pub(crate) const NOT_DRAINED: u32 = 8;
pub(crate) const COLLECTIVE_IN_CLOSURE: u32 = 9;
pub(crate) const THREAD_WRITE_IN_REGION: u32 = 10;

/// What the kernel does wrong, and the way out, for the code in a note.
pub const fn describe(code: u32) -> [&'static str; 2] {
    match code {
        DROPPED_SLOT => {
            ["may drop a `Slot` unloaded, and the consumers would wait for ever", "call `load` on every path"]
        }
        DROPPED_ACCUMULATOR => [
            "may drop an `Accumulator` that still holds a stage",
            "give all of a task's accumulators to its `finish`, as a tuple",
        ],
        DROPPED_TASK => ["may drop a `Task`, whose tile would never be written", "call `finish` on every path"],
        DROPPED_CLAIM => ["may drop a `Claim`, whose tile would never be written", "call `store` on every path"],
        SECOND_SCHEDULE => [
            "makes a second schedule, which would share the first one's split-K workspace",
            "schedule one output, and write the others with `Claim::store_beside`",
        ],
        DRAINED_TWICE => [
            "takes one task's stages twice from one pipeline",
            "make a pipeline for each pair of operands, and call `stages` once on each",
        ],
        STORED_TWICE => {
            ["may store one tile of an output twice, and the two TMA stores would race", "store each output once"]
        }
        NO_STAGE_TO_KEEP => [
            "may finish an `sm_80` task without stages, and such a tile is stored through its last stage",
            "call `stages` for every task",
        ],
        COLLECTIVE_IN_CLOSURE => [
            "reduces, loads or stores inside an elementwise closure, where the threads of a row or tile diverge",
            "do it before the `map` or `zip`, and use the result inside",
        ],
        THREAD_WRITE_IN_REGION => [
            "would make this write once in every thread of its row or tile",
            "use the `Row`'s or `Tile`'s own `scatter`, `atomic_add`, `atomic_max` or `atomic_min`",
        ],
        _ => [
            "may finish a ping-pong task without its stages, and would lose its position in the ring",
            "call `stages` on every pipeline for every task",
        ],
    }
}

/// A field of a value that must be used up. Dropping it is the misuse `CODE`.
pub(crate) struct Duty<const CODE: u32>;

impl<const CODE: u32> Duty<CODE> {
    #[inline(always)]
    pub fn done(self) {
        core::mem::forget(self);
    }
}

impl<const CODE: u32> Drop for Duty<CODE> {
    #[inline(always)]
    fn drop(&mut self) {
        note::misuse::<CODE>();
    }
}

/// The kernel is refused unless `is_broken` is false at compile time.
#[inline(always)]
#[track_caller]
pub(crate) fn refuse_if<const CODE: u32>(is_broken: bool) {
    if is_broken {
        note::source_line();
        note::misuse::<CODE>();
    }
}
