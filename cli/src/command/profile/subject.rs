//! What is profiled: a model, and one rank's share of a step of it.

use anyhow::{Result, ensure};
use tilewright_benches::LinearCase;

use crate::model_flags::{ModelFlags, positive};
use tilewright_models::{Model, Step, Tokens, Use};

#[derive(clap::Args)]
pub struct StepFlags {
    /// The tokens of a step: the micro-batch times the sequence length
    #[arg(long, value_name = "N", value_parser = positive, default_value = "8192")]
    tokens: usize,
    /// The tokens of an encoder-decoder model's encoder [default: the same as --tokens]
    #[arg(long, value_name = "N", value_parser = positive)]
    encoder_tokens: Option<usize>,
    /// The tensor-parallel size; one rank's share of the model is profiled
    #[arg(long, value_name = "N", value_parser = positive, default_value = "1", visible_alias = "tensor-parallel")]
    tp: usize,
}

pub struct Subject {
    pub name: String,
    /// The whole model, before tensor-parallel sharding.
    pub model: Model,
    pub tokens: usize,
    /// Set only for an encoder-decoder model.
    pub encoder_tokens: Option<usize>,
    pub ranks: usize,
    pub step: Step,
}

impl Subject {
    pub fn new(model: &ModelFlags, &StepFlags { tokens, encoder_tokens, tp }: &StepFlags) -> Result<Self> {
        let (name, model) = model.load()?;
        let has_encoder = model.linears().any(|linear| linear.reads_encoder);
        ensure!(has_encoder || encoder_tokens.is_none(), "`--encoder-tokens` is for encoder-decoders; use `--tokens`");
        let encoder = encoder_tokens.unwrap_or(tokens);
        let step = Step::new(&model.shard(tp)?, Tokens { all: tokens, encoder })?;
        Ok(Self { name, model, tokens, encoder_tokens: has_encoder.then_some(encoder), ranks: tp, step })
    }

    pub fn assumed(&self) -> impl Iterator<Item = &String> {
        self.model.assumed.iter().chain(&self.step.assumed)
    }

    /// Describes the step, as in `8192 tokens, one of 4 tensor-parallel ranks`.
    pub fn workload(&self) -> String {
        let encoder = self.encoder_tokens.map(|tokens| format!(", {tokens} in the encoder"));
        let ranks = (self.ranks > 1).then(|| format!(", one of {} tensor-parallel ranks", self.ranks));
        format!("{} tokens{}{}", self.tokens, encoder.unwrap_or_default(), ranks.unwrap_or_default())
    }
}

/// The benchmark case that times one linear of the model.
pub(super) fn case(Use { linear, rows, .. }: &Use, portable: bool) -> LinearCase {
    let experts = linear.routing.map(|routing| routing.experts);
    LinearCase { rows: *rows, inputs: linear.inputs, outputs: linear.outputs, experts, portable }
}
