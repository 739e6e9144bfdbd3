//! Time, the seeded choices, and whether the launch is getting anywhere.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Config;
use crate::finding::{Outcome, fault};

const TURN_STEPS: usize = 256;
const LATENCY_ROUNDS: usize = 3;
const MAX_LATENCY_ROUNDS: usize = 24;
/// A suspended `try_wait` gives up at least this often, however busy the other warps are.
const TIMEOUT_ROUNDS: u64 = 64;

static TOTAL_STEPS: AtomicU64 = AtomicU64::new(0);

/// The steps that all launches of this process have run so far, as [`Config::step_limit`] counts them.
///
/// It rises during a launch, so another thread can show progress.
pub fn total_steps() -> u64 {
    TOTAL_STEPS.load(Ordering::Relaxed)
}

pub(super) struct Schedule {
    pub round: u64,
    /// Whether suspended `try_wait`s give up in this round.
    pub times_out: bool,
    /// `None` for seed 0, which makes every choice the same way.
    random: Option<u64>,
    progressed: bool,
    /// The round from which turns have their full length, unless there is another change first.
    shuffle_until: u64,
    spent_steps: u64,
    /// The part of `spent_steps` that has been added to [`total_steps`].
    published_steps: u64,
    step_limit: u64,
}

impl Schedule {
    pub fn new(config: &Config) -> Self {
        let random = (config.seed != 0).then_some(config.seed);
        Self {
            round: 0,
            times_out: false,
            random,
            progressed: false,
            shuffle_until: TIMEOUT_ROUNDS,
            spent_steps: 0,
            published_steps: 0,
            step_limit: config.step_limit,
        }
    }

    /// A number below `count`, by SplitMix64; always 0 for seed 0.
    pub fn choose(&mut self, count: usize) -> usize {
        let Some(state) = &mut self.random else { return 0 };
        *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (*state ^ *state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ mixed >> 31) % count as u64) as usize
    }

    /// The numbers below `count`, in the order of this round.
    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        (0..count).for_each(|index| order.swap(index, index + self.choose(count - index)));
        order
    }

    /// A turn that runs out of steps counts as progress. Turns are therefore short only while something else does
    /// too: otherwise the spin-waits of a deadlock would never be seen whole.
    pub fn turn_steps(&mut self) -> usize {
        if self.round < self.shuffle_until { TURN_STEPS >> self.choose(9) } else { TURN_STEPS }
    }

    /// The round in which asynchronous work that is issued now completes.
    pub fn due(&mut self) -> u64 {
        let rounds = if self.random.is_some() { 1 + self.choose(MAX_LATENCY_ROUNDS) } else { LATENCY_ROUNDS };
        self.round + rounds as u64
    }

    /// Records a change that could end another thread's wait.
    #[inline]
    pub fn change(&mut self) {
        (self.progressed, self.shuffle_until) = (true, self.round + TIMEOUT_ROUNDS);
    }

    /// Records that work is under way which may yet lead to a change.
    #[inline]
    pub fn progress(&mut self) {
        self.progressed = true;
    }

    /// Says whether the round made progress.
    pub fn end_round(&mut self) -> bool {
        TOTAL_STEPS.fetch_add(self.spent_steps - self.published_steps, Ordering::Relaxed);
        self.published_steps = self.spent_steps;
        self.round += 1;
        self.times_out = !self.progressed || self.round.is_multiple_of(TIMEOUT_ROUNDS);
        std::mem::take(&mut self.progressed)
    }

    #[inline]
    pub fn spend(&mut self, steps: u64) -> Outcome {
        self.spent_steps = self.spent_steps.saturating_add(steps);
        if self.spent_steps > self.step_limit {
            fault!(StepLimit, "the launch has not ended after {} steps", self.step_limit);
        }
        Ok(())
    }
}
