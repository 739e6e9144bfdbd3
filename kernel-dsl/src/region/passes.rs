//! A row that its threads' registers cannot hold: the kernel function runs on one chunk after another, pass after pass.
//!
//! Pass `n` finds the result of the function's `n`th reduction, whose input depends only on the earlier ones. The first
//! pass that meets no new reduction starts again with its stores enabled, and is the last.

use super::frame::State;
use crate::element::Number;
use crate::instruction::special::thread_idx_x;
use crate::instruction::{SharedAddr, barrier, hint, memory, system};

const MAX_REDUCTIONS: u32 = 128;
const RESULT_BYTES: u32 = 8;
/// The shared memory that the known results take.
pub(super) const RESULTS_BYTES: u32 = MAX_REDUCTIONS * RESULT_BYTES;

/// The part of a row that is in registers.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub number: u32,
    /// The chunks in the row. With only one, there is a single pass.
    count: u32,
}

impl Chunk {
    /// Counts a reduction, and returns the bits of its result if an earlier pass found it.
    #[inline(always)]
    #[track_caller]
    pub fn known_result(self, state: &State, results: SharedAddr) -> Option<u64> {
        let number = state.met.replace(state.met.get() + 1);
        if number >= state.known.get() {
            return None;
        }
        // SAFETY: the barrier that ended the reduction's pass follows its result's write.
        Some(unsafe { memory::load_shared(results + number * RESULT_BYTES) })
    }

    /// Adds this chunk's `total` to the result that the current pass finds, if it belongs to that reduction.
    #[inline(always)]
    #[track_caller]
    pub fn include<T: Number>(self, state: &State, results: SharedAddr, total: T, combine: &impl Fn(T, T) -> T) {
        let known = state.known.get();
        if (self.count == 1) | (state.met.get() != known + 1) {
            return;
        }
        system::fail_if(known == MAX_REDUCTIONS, c"a row too long for registers may have at most 128 reductions");
        let running = if self.number == 0 { total } else { combine(T::from_word(state.running.get()), total) };
        state.running.set(running.to_word());
        if thread_idx_x() == 0 {
            // SAFETY: one thread writes the result, and none reads it in this pass.
            unsafe { memory::store_shared(results + known * RESULT_BYTES, running.to_word()) };
        }
    }
}

/// Calls `body` with each chunk of each pass, and with whether its stores take effect.
#[inline(always)]
pub(super) fn run(count: u32, state: &State, body: impl Fn(Chunk, bool)) {
    let (mut number, mut commits) = (0, count == 1);
    loop {
        hint::keep_loop_rolled();
        state.met.set(0);
        body(Chunk { number, count }, commits);
        number += 1;
        if commits {
            if number == count {
                return;
            }
        } else if state.met.get() <= state.known.get() {
            (number, commits) = (0, true);
        } else if number == count {
            number = 0;
            state.known.set(state.known.get() + 1);
            // SAFETY: a row of several chunks has whole blocks to itself, whose threads all take the same branches.
            unsafe { barrier::sync_block() };
        }
    }
}
