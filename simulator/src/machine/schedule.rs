//! The scheduler's state: the round, its seeded random choices, the step budget and the detection of progress.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::Config;
use crate::finding::{Outcome, fault};

const TURN_STEPS: usize = 256;
const LATENCY_ROUNDS: usize = 3;
const MAX_LATENCY_ROUNDS: usize = 24;
/// A suspended `try_wait` gives up at least this often, however busy the other warps are.
const TIMEOUT_ROUNDS: u64 = 64;

static TOTAL_STEPS: AtomicU64 = AtomicU64::new(0);

/// The steps that all launches of this process have run so far, as [`Config::step_limit`] counts them.
///
/// The count rises during a launch, so another thread can show progress.
pub fn total_steps() -> u64 {
    TOTAL_STEPS.load(Ordering::Relaxed)
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub round: u64,
    /// Whether suspended `try_wait`s give up in this round.
    pub times_out: bool,
    /// The RNG's state. It is `None` for seed 0, which always takes the first choice.
    random: Option<u64>,
    progressed: bool,
    /// The round from which turns have their full length, unless there is another change first.
    shuffle_until: u64,
    pub spent_steps: u64,
    /// The part of `spent_steps` that has been added to [`total_steps`].
    published_steps: u64,
    step_limit: u64,
}

impl Schedule {
    pub fn new(config: &Config) -> Self {
        let random = (config.seed != 0).then_some(config.seed);
        Self { random, shuffle_until: TIMEOUT_ROUNDS, step_limit: config.step_limit, ..Self::default() }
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

    /// The length of the next turn. A turn that uses all its steps counts as progress, so turns are shortened only soon
    /// after a real change. Otherwise a deadlock's spin-waits would look like progress for ever.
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

    /// Starts the next round, and returns whether the last one made progress.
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
