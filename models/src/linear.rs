//! One weight matrix, or one for each expert.

use anyhow::{Result, ensure};

const MAX_WIDTH: usize = 1 << 30;

/// y = x Wᵀ, with W of shape \[outputs, inputs\].
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Its block and its own name, as in `attn.qkv`.
    pub name: String,
    /// The input features.
    pub inputs: usize,
    /// The output features.
    pub outputs: usize,
    /// How tensor parallelism divides the weight.
    pub sharding: Sharding,
    /// The experts, each of which has its own weight of this shape.
    pub routing: Option<Routing>,
    /// Whether its rows are the encoder's tokens in an encoder-decoder.
    pub reads_encoder: bool,
    /// Whether its weight is the table of token embeddings.
    pub is_tied: bool,
}

/// What tensor parallelism divides among the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sharding {
    /// Every rank holds the whole weight.
    #[default]
    Replicated,
    /// Column-parallel: the output features are divided.
    Columns,
    /// Row-parallel: the input features are divided.
    Rows,
    /// Column-parallel, after padding the output features to a multiple of the ranks.
    Vocabulary,
}

/// Top-k routing to a mixture of experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    /// The number of experts.
    pub experts: usize,
    /// The top-k: the number of experts that each token is routed to.
    pub chosen: usize,
}

impl Linear {
    pub(crate) fn new(name: impl Into<String>, inputs: usize, outputs: usize, sharding: Sharding) -> Self {
        Self { name: name.into(), inputs, outputs, sharding, routing: None, reads_encoder: false, is_tied: false }
    }

    /// The number of weight matrices: one, or one for each expert.
    pub fn groups(&self) -> usize {
        self.routing.map_or(1, |routing| routing.experts)
    }

    /// The number of elements in all of the linear's weight matrices.
    pub fn weights(&self) -> u128 {
        self.inputs as u128 * self.outputs as u128 * self.groups() as u128
    }

    /// The number of weights that one token is multiplied by.
    pub fn active_weights(&self) -> u128 {
        self.inputs as u128 * self.outputs as u128 * self.routing.map_or(1, |routing| routing.chosen) as u128
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { name, inputs, outputs, .. } = self;
        let fits = [inputs, outputs].iter().all(|width| (1..=MAX_WIDTH).contains(*width));
        ensure!(fits, "these sizes give {name} a weight of {outputs}x{inputs}; each side must be 1 to {MAX_WIDTH}");
        Ok(())
    }

    pub(crate) fn shard(&self, ranks: usize) -> Result<Self> {
        let divide = |width: usize, side: &str| {
            ensure!(width.is_multiple_of(ranks), "the {width} {side} of {} do not divide by {ranks}", self.name);
            Ok(width / ranks)
        };
        let (inputs, outputs) = match self.sharding {
            Sharding::Replicated => (self.inputs, self.outputs),
            Sharding::Columns => (self.inputs, divide(self.outputs, "outputs")?),
            Sharding::Rows => (divide(self.inputs, "inputs")?, self.outputs),
            Sharding::Vocabulary => (self.inputs, self.outputs.div_ceil(ranks)),
        };
        Ok(Self { inputs, outputs, ..self.clone() })
    }
}
