//! Runs a pretrained Llama, Mistral, Qwen2, Qwen3 or Qwen3-MoE, from a GGUF file or a Hugging Face folder, on one sequence.
//!
//! ```no_run
//! use tilewright::Device;
//! use tilewright_nn::decoder::{Decoder, DecoderOptions, ModelFiles, Sampling};
//!
//! let files = ModelFiles::open("model-Q4_K_M.gguf")?;
//! let text = files.text()?.expect("the model has a tokenizer");
//! let mut decoder = Decoder::load(&files, &[Device::best()?], DecoderOptions::new(4096))?;
//! let mut tokens = vec![decoder.feed(&text.encode("The capital of France is")?, Sampling::GREEDY)?];
//! while tokens.len() < 20 {
//!     tokens.push(decoder.feed(&tokens[tokens.len() - 1..], Sampling::GREEDY)?);
//! }
//! println!("{}", text.decode(&tokens)?);
//! # Ok::<(), tilewright_nn::Error>(())
//! ```

mod catalogue;
mod config;
mod files;
mod gguf_config;
mod keys;
mod layer;
mod linear;
mod load;
mod options;
mod rank;
mod rotary;
mod share;
mod stored;
mod text;

use tilewright::Device;

pub use self::files::{ModelFiles, config_of_gguf};
pub use self::options::{DecoderOptions, Sampling};
use self::rank::{Answer, Rank, Step, Wanted};
pub use self::share::Split;
#[doc(hidden)]
pub use self::stored::device_bytes_a_weight;
pub use self::text::{Message, Text, TextStream};
use crate::Result;
use crate::error::require;

const NAME: &str = "Decoder";

/// A model on its devices, with the KV cache of one sequence. Activations are bf16, and the residual stream is `f32`.
pub struct Decoder {
    /// It is empty once a step has failed on the device.
    ranks: Vec<Rank>,
    options: DecoderOptions,
    vocabulary: usize,
    len: usize,
}

impl Decoder {
    /// Loads a model with one rank on each of `devices`, which may repeat. A model or a context that does not fit is
    /// refused before any weight is read.
    pub fn load(files: &ModelFiles, devices: &[Device], options: DecoderOptions) -> Result<Self> {
        Ok(Self { ranks: load::load(files, devices, &options)?, options, vocabulary: files.vocabulary(), len: 0 })
    }

    /// The number of tokens in the KV cache.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no token is cached.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Keeps only the first `len` tokens of the sequence.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The all-reduces that each rank has made so far, under the tensor split.
    pub fn sums(&self) -> u64 {
        self.ranks.first().and_then(|rank| rank.context.ranks.as_ref()).map_or(0, |ranks| ranks.counts().sums)
    }

    /// Appends `tokens` to the sequence, and draws the one that follows them. A single token is one launch of a graph.
    pub fn feed(&mut self, tokens: &[u32], sampling: Sampling) -> Result<u32> {
        Ok(self.run(tokens, sampling, Wanted::Token)?.0)
    }

    /// As [`feed`](Self::feed), and also returns the logits after each of `tokens`, as rows.
    pub fn feed_with_logits(&mut self, tokens: &[u32], sampling: Sampling) -> Result<(u32, Vec<f32>)> {
        self.run(tokens, sampling, Wanted::Logits)
    }

    fn run(
        &mut self,
        tokens: &[u32],
        Sampling { temperature, seed }: Sampling,
        wanted: Wanted,
    ) -> Result<(u32, Vec<f32>)> {
        let (len, context, vocabulary) = (self.len, self.options.context, self.vocabulary);
        require!(!self.ranks.is_empty(), BadInput(NAME), "an earlier step has failed; load the model again");
        require!(!tokens.is_empty(), BadInput(NAME), "it needs at least one token");
        require!(
            tokens.len() <= context - len,
            BadInput(NAME),
            "the context holds {len} tokens of at most {context}, so {} more do not fit",
            tokens.len()
        );
        let largest = tokens.iter().copied().max().unwrap_or(0);
        require!(
            (largest as usize) < vocabulary,
            BadInput(NAME),
            "{largest} is no token: the vocabulary has {vocabulary}"
        );
        require!(
            (0.0..=1e6).contains(&temperature),
            BadInput(NAME),
            "the temperature is {temperature}, and must be from 0 to a million"
        );
        let (mut drawn, mut logits, mut position) = (None, Vec::new(), len);
        for ids in tokens.chunks(self.options.chunk) {
            let is_last = position + ids.len() == len + tokens.len();
            let wanted = if is_last || wanted == Wanted::Logits { wanted } else { Wanted::Nothing };
            let answer = self.step(&Step { ids, position, temperature, seed, wanted })?;
            (drawn, position) = (answer.drawn, position + ids.len());
            logits.extend(answer.logits);
        }
        let (token, is_finite) = drawn.expect("the last chunk draws a token");
        require!(
            is_finite,
            BadInput(NAME),
            "the logits at position {} are not finite; the weights may be damaged",
            position - 1
        );
        self.len = position;
        Ok((token, logits))
    }

    fn step(&mut self, step: &Step<'_>) -> Result<Answer> {
        if self.ranks[0].context.ranks.is_none() {
            return self.ranks.iter_mut().try_fold(Answer::default(), |before, rank| rank.run(step, &before));
        }
        // A rank that fails is dropped with its communicator, which ends its peers' waits.
        let run = |mut rank: Rank| rank.run(step, &Answer::default()).map(|answer| (rank, answer));
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = self.ranks.drain(..).map(|rank| scope.spawn(move || run(rank))).collect();
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        let is_echo =
            |outcome: &Result<_>| matches!(outcome, Err(crate::Error::Runtime(tilewright::Error::Collective { .. })));
        let (echoes, others): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(is_echo);
        let mut answers: Vec<_>;
        (self.ranks, answers) = others.into_iter().chain(echoes).collect::<Result<_>>()?;
        Ok(answers.swap_remove(0))
    }
}
