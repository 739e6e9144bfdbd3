//! The settings of a decoder, and of its sampling.

use super::share::Split;

/// Attention's grid has the tokens of a chunk along an axis of 16 bits.
const MAX_CHUNK: usize = 16_384;

/// How a model is loaded and run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DecoderOptions {
    pub(super) context: usize,
    pub(super) split: Split,
    pub(super) chunk: usize,
    pub(super) portable: bool,
}

impl DecoderOptions {
    /// Options for a sequence of up to `context` tokens, for which the KV cache is allocated.
    pub fn new(context: usize) -> Self {
        Self { context, split: Split::Layer, chunk: 2048, portable: false }
    }

    /// Sets how the model is divided among several devices. The default is [`Split::Layer`].
    #[must_use]
    pub fn split(self, split: Split) -> Self {
        Self { split, ..self }
    }

    /// Sets how many tokens of a prompt run at once, from 1 to 16,384. The default is 2048.
    #[must_use]
    pub fn chunk(self, tokens: usize) -> Self {
        Self { chunk: tokens.clamp(1, MAX_CHUNK), ..self }
    }

    /// Uses only the `sm_80` kernels, as on a GPU other than Hopper.
    #[must_use]
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }
}

/// How the next token is drawn from softmax(logits / temperature).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    pub(super) temperature: f32,
    pub(super) seed: u64,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self::new(0.0, 0);

    /// A draw depends only on the logits, the seed and the position. A temperature of 0 is greedy.
    pub const fn new(temperature: f32, seed: u64) -> Self {
        Self { temperature, seed }
    }
}
