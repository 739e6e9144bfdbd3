//! One weight matrix, or one for each expert.

use anyhow::{Result, ensure};

const MOST_WIDTH: usize = 1 << 30;

/// y = x Wᵀ, with W of shape \[outputs, inputs\].
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Its block and its own name, as in `attn.qkv`.
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    pub split: Split,
    pub routing: Option<Routing>,
    /// Whether its rows are the encoder's tokens in an encoder-decoder.
    pub reads_encoder: bool,
    /// Whether its weight is the table of token embeddings.
    pub is_tied: bool,
}

/// What tensor parallelism divides among the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Split {
    #[default]
    Nothing,
    Outputs,
    Inputs,
    /// The outputs, which are first padded to a multiple of the ranks.
    Vocabulary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    pub experts: usize,
    /// The experts that each token goes to.
    pub chosen: usize,
}

impl Linear {
    pub fn new(name: impl Into<String>, inputs: usize, outputs: usize, split: Split) -> Self {
        Self { name: name.into(), inputs, outputs, split, routing: None, reads_encoder: false, is_tied: false }
    }

    pub fn groups(&self) -> usize {
        self.routing.map_or(1, |routing| routing.experts)
    }

    pub fn weights(&self) -> u128 {
        self.inputs as u128 * self.outputs as u128 * self.groups() as u128
    }

    pub fn active_weights(&self) -> u128 {
        self.inputs as u128 * self.outputs as u128 * self.routing.map_or(1, |routing| routing.chosen) as u128
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { name, inputs, outputs, .. } = self;
        let fits = [inputs, outputs].iter().all(|width| (1..=MOST_WIDTH).contains(*width));
        ensure!(fits, "these sizes give {name} a weight of {outputs}x{inputs}; each side must be 1 to {MOST_WIDTH}");
        Ok(())
    }

    pub(super) fn shard(&self, ranks: usize) -> Result<Self> {
        let divide = |width: usize, side: &str| {
            ensure!(width.is_multiple_of(ranks), "the {width} {side} of {} do not divide by {ranks}", self.name);
            Ok(width / ranks)
        };
        let (inputs, outputs) = match self.split {
            Split::Nothing => (self.inputs, self.outputs),
            Split::Outputs => (self.inputs, divide(self.outputs, "outputs")?),
            Split::Inputs => (divide(self.inputs, "inputs")?, self.outputs),
            Split::Vocabulary => (self.inputs, self.outputs.div_ceil(ranks)),
        };
        Ok(Self { inputs, outputs, ..self.clone() })
    }
}
