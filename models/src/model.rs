//! A whole model: its layers, its embeddings and its head.

use anyhow::{Context, Result, ensure};

use crate::layer::Layer;
use crate::linear::Linear;
use crate::window::Window;

pub(crate) const MAX_LAYERS: usize = 4096;
/// Counts up to this are exact in any reader of JSON.
const MAX_PARAMETERS: u128 = 1 << 53;

/// The weight matrices of a transformer.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The `model_type` that the config was read as.
    pub family: String,
    /// The hidden size.
    pub hidden: usize,
    /// The layers, in the order in which they run.
    pub layers: Vec<Layer>,
    /// The linears that belong to no layer, such as the LM head.
    pub outer: Vec<Linear>,
    /// The number of elements in the embedding tables: tokens, positions and the like.
    pub embeddings: u128,
    /// The parts of the model that nothing here describes.
    pub left_out: Vec<String>,
    /// What was taken for granted because the config does not say.
    pub assumed: Vec<String>,
}

impl Model {
    /// Every linear of the model, in its layers or outside them.
    pub fn linears(&self) -> impl Iterator<Item = &Linear> {
        self.layers.iter().flat_map(|layer| &layer.linears).chain(&self.outer)
    }

    /// The number of elements in all matrices and tables, counting tied ones once. Norms and biases are left out.
    pub fn parameters(&self) -> u128 {
        self.embeddings + self.linears().filter(|linear| !linear.is_tied).map(Linear::weights).sum::<u128>()
    }

    /// The weights that one token is multiplied by.
    pub fn active_weights(&self) -> u128 {
        self.linears().map(Linear::active_weights).sum()
    }

    /// The number of values that a token adds to the KV cache, over all layers.
    pub fn cached_values(&self) -> u128 {
        self.layers.iter().map(|layer| layer.cached_values as u128).sum()
    }

    /// Each layer with distinct matrices or heads, with how often it occurs.
    pub fn layer_kinds(&self) -> Vec<(Layer, usize)> {
        tally(self.layers.iter().map(|layer| Layer { window: Window::Full, ..layer.clone() }))
    }

    /// The share of the model that each of `ranks` tensor-parallel ranks holds.
    pub fn shard(&self, ranks: usize) -> Result<Self> {
        let failure = || format!("cannot split the model over {ranks} tensor-parallel ranks");
        let layers = self.layers.iter().map(|layer| layer.shard(ranks)).collect::<Result<_>>().with_context(failure)?;
        let outer = self.outer.iter().map(|linear| linear.shard(ranks)).collect::<Result<_>>().with_context(failure)?;
        Ok(Self { layers, outer, ..self.clone() })
    }

    pub(crate) fn checked(self) -> Result<Self> {
        self.linears().try_for_each(Linear::check)?;
        let parameters = self.parameters();
        ensure!(parameters <= MAX_PARAMETERS, "these sizes give {:.1e} parameters; check them", parameters as f64);
        Ok(self)
    }
}

/// The distinct items in order of first appearance, each with its count.
pub(crate) fn tally<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts: Vec<(T, usize)> = Vec::new();
    for item in items {
        match counts.iter_mut().find(|(known, _)| *known == item) {
            Some((_, count)) => *count += 1,
            None => counts.push((item, 1)),
        }
    }
    counts
}
