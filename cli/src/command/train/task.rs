//! The sequences to learn. The first two tokens are random, and each decides the one two places later, so a model must attend.

use anyhow::Result;
use tilewright::Device;
use tilewright_nn::Tokens;

use super::settings::Settings;

/// The number of random tokens that start a sequence and determine the rest.
pub const PROMPT_LEN: usize = 2;

pub struct Task {
    /// For each token, the token that comes two places later. This permutation is a single cycle.
    successors: Vec<u32>,
    settings: Settings,
}

/// Selects an independent stream of the RNG.
#[derive(Clone, Copy)]
pub enum Draw {
    Rule,
    Test,
    Step(usize),
}

impl Task {
    pub fn new(settings: Settings) -> Self {
        let mut task = Self { successors: (0..settings.vocabulary as u32).collect(), settings };
        // Sattolo's shuffle, which makes one cycle.
        for token in (1..settings.vocabulary).rev() {
            let other = task.below(token, Draw::Rule, token);
            task.successors.swap(token, other);
        }
        task
    }

    /// A random number below `bound`. The RNG is counter-based, so a run can resume at any step.
    fn below(&self, bound: usize, draw: Draw, index: usize) -> usize {
        let stream = match draw {
            Draw::Rule => 0,
            Draw::Test => 1,
            Draw::Step(step) => 2 + step as u64,
        };
        let mixed = [self.settings.seed, stream, index as u64, 0].into_iter().fold(0u64, |bits, word| {
            let bits = (bits ^ word).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            bits ^ bits >> 29
        });
        (((mixed >> 32) * bound as u64) >> 32) as usize
    }

    /// A batch of sequences, each one token longer than the model reads.
    pub fn sequences(&self, draw: Draw, count: usize) -> Vec<Vec<u32>> {
        let sequence = |index: usize| {
            let first = |place| self.below(self.settings.vocabulary, draw, PROMPT_LEN * index + place) as u32;
            let mut tokens: Vec<u32> = (0..PROMPT_LEN).map(first).collect();
            for place in PROMPT_LEN..=self.settings.sequence {
                tokens.push(self.successors[tokens[place - PROMPT_LEN] as usize]);
            }
            tokens
        };
        (0..count).map(sequence).collect()
    }

    /// The inputs and targets of a step. A sequence's second token is unpredictable, so the loss ignores it.
    pub fn batch(&self, device: &Device, step: usize) -> Result<[Tokens; 2]> {
        let Settings { batch, sequence, .. } = self.settings;
        let sequences = self.sequences(Draw::Step(step), batch);
        let inputs: Vec<u32> = sequences.iter().flat_map(|tokens| &tokens[..sequence]).copied().collect();
        let targets = sequences.iter().flat_map(|tokens| [Tokens::IGNORED].iter().chain(&tokens[PROMPT_LEN..]));
        let tokens = |ids: &[u32]| Tokens::new(device, ids, [batch, sequence]);
        Ok([tokens(&inputs)?, tokens(&targets.copied().collect::<Vec<_>>())?])
    }
}
