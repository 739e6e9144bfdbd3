//! The model and the schedule.

use std::fmt;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde::Serialize;
use tilewright::Device;
use tilewright_nn::GptShape;

/// The limit on a step's tokens, since every step's batch is generated on the host.
const MAX_BATCH_TOKENS: usize = 1 << 22;
const WARM_UP_STEPS: f32 = 5.0;
/// The number of sequences that the trained model is scored on.
pub const TEST_SEQUENCES: usize = 32;
/// The limit on a scored continuation, each token of which is a pass through the model.
pub const MAX_GENERATED: usize = 256;

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

#[derive(clap::Args)]
#[command(next_help_heading = "The model and its training [defaults: on the simulator, and on a GPU]")]
pub struct SettingFlags {
    /// The number of optimiser steps [70, 300]
    #[arg(long, value_parser = within(1, 1_000_000))]
    steps: Option<usize>,
    /// The number of sequences in a step [8, 256]
    #[arg(long, value_parser = within(1, 1 << 20))]
    batch: Option<usize>,
    /// The sequence length, in tokens [8, 32]
    #[arg(long, value_parser = within(2, 1 << 20))]
    sequence: Option<usize>,
    /// The vocabulary size [8, 64]
    #[arg(long, value_parser = within(2, 1 << 20))]
    vocabulary: Option<usize>,
    /// The hidden size, a multiple of 64 [64, 1024]
    #[arg(long, value_parser = within(64, 1 << 16))]
    hidden_size: Option<usize>,
    /// The MLP's inner size [the hidden size, four times the hidden size]
    #[arg(long, value_parser = within(1, 1 << 18))]
    ffn_hidden_size: Option<usize>,
    /// The number of transformer layers [1, 4]
    #[arg(long, value_parser = within(1, 1024))]
    layers: Option<usize>,
    /// AdamW's peak learning rate [0.005, 0.0003]
    #[arg(long)]
    learning_rate: Option<f32>,
    /// The seed of the initial weights and of the data
    #[arg(long, default_value = "0")]
    seed: u64,
}

/// Nothing in a step depends on `steps`, so a finished run can be resumed with more.
#[derive(Clone, Copy, Serialize)]
pub struct Settings {
    pub steps: usize,
    pub batch: usize,
    pub sequence: usize,
    pub vocabulary: usize,
    pub hidden_size: usize,
    pub ffn_hidden_size: usize,
    pub layers: usize,
    pub learning_rate: f32,
    pub seed: u64,
}

impl SettingFlags {
    pub fn on(&self, device: &Device) -> Result<Settings> {
        let which = usize::from(!device.description().is_simulated);
        let hidden_size = self.hidden_size.unwrap_or([64, 1024][which]);
        let settings = Settings {
            steps: self.steps.unwrap_or([70, 300][which]),
            batch: self.batch.unwrap_or([8, 256][which]),
            sequence: self.sequence.unwrap_or([8, 32][which]),
            vocabulary: self.vocabulary.unwrap_or([8, 64][which]),
            hidden_size,
            ffn_hidden_size: self.ffn_hidden_size.unwrap_or(hidden_size * [1, 4][which]),
            layers: self.layers.unwrap_or([1, 4][which]),
            learning_rate: self.learning_rate.unwrap_or([0.005, 0.0003][which]),
            seed: self.seed,
        };
        let (rate, tokens) = (settings.learning_rate, settings.batch * settings.sequence);
        ensure!(rate > 0.0 && rate.is_finite(), "the learning rate is {rate}, and must be finite and above 0");
        ensure!(
            hidden_size.is_multiple_of(64),
            "the hidden size is {hidden_size}, and must be a multiple of 64, the size of a head"
        );
        ensure!(
            tokens <= MAX_BATCH_TOKENS,
            "a step has {tokens} tokens, and may have {MAX_BATCH_TOKENS}; lower --batch or --sequence"
        );
        let (needed, memory) = (settings.weights() * Settings::BYTES_A_WEIGHT, device.description().memory_bytes);
        ensure!(
            needed <= memory,
            "the weights and the optimiser need {needed} bytes, and the device has {memory}; make the model smaller"
        );
        Ok(settings)
    }
}

impl Settings {
    /// The bytes of one weight together with its gradient, its master copy and AdamW's two moments.
    const BYTES_A_WEIGHT: u64 = 18;

    pub fn shape(&self) -> GptShape {
        GptShape {
            vocabulary: self.vocabulary,
            positions: self.sequence,
            hidden_size: self.hidden_size,
            ffn_hidden_size: self.ffn_hidden_size,
            num_attention_heads: self.hidden_size / if self.hidden_size.is_multiple_of(128) { 128 } else { 64 },
            num_layers: self.layers,
        }
    }

    /// The number of weights in the model's matrices and embedding tables.
    fn weights(&self) -> u64 {
        let layer = 4 * self.hidden_size + 2 * self.ffn_hidden_size;
        ((self.layers * layer + self.vocabulary + self.sequence) * self.hidden_size) as u64
    }

    /// The learning rate at `step`: a linear warm-up, and a slow decay.
    pub fn rate_at(&self, step: usize) -> f32 {
        let step = (step + 1) as f32;
        self.learning_rate * (step / WARM_UP_STEPS).min(1.0) / (1.0 + step / 100.0)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { steps, batch, sequence, vocabulary, hidden_size, ffn_hidden_size, layers, .. } = self;
        writeln!(
            f,
            "model: {layers} layer(s), hidden size {hidden_size}, MLP {ffn_hidden_size}, {} weights",
            self.weights()
        )?;
        write!(
            f,
            "task: each of {vocabulary} tokens decides the one two places later; {steps} steps of {batch} sequences of {sequence}"
        )
    }
}
