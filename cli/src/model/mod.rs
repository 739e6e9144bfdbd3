//! A transformer as the matrices that it multiplies by, from a Hugging Face config, a preset or flags.

mod config_file;
mod families;
mod flags;
mod keys;
mod layer;
mod linear;
mod presets;
mod step;
mod window;

use anyhow::{Context, Result, ensure};

pub use self::flags::{ModelFlags, positive};
pub use self::layer::Layer;
pub use self::linear::{Linear, Split};
pub use self::step::{Step, Tokens, Use};
pub use self::window::Window;

const MOST_LAYERS: usize = 4096;
/// Counts up to this are exact in any reader of JSON.
const MOST_PARAMETERS: u128 = 1 << 53;

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The `model_type` that it was read as.
    pub family: String,
    pub hidden: usize,
    /// In the order in which they run.
    pub layers: Vec<Layer>,
    /// The linears that belong to no layer, such as the LM head.
    pub outer: Vec<Linear>,
    /// The entries of its embedding tables: tokens, positions and the like.
    pub embeddings: u128,
    /// The parts of the model that nothing here describes.
    pub left_out: Vec<String>,
    /// What was taken for granted because the config does not say.
    pub assumed: Vec<String>,
}

impl Model {
    pub fn linears(&self) -> impl Iterator<Item = &Linear> {
        self.layers.iter().flat_map(|layer| &layer.linears).chain(&self.outer)
    }

    /// The entries of every matrix and table, a tied one counted once. Norms and biases are not among them.
    pub fn parameters(&self) -> u128 {
        self.embeddings + self.linears().filter(|linear| !linear.is_tied).map(Linear::weights).sum::<u128>()
    }

    /// The weights that one token is multiplied by.
    pub fn active_weights(&self) -> u128 {
        self.linears().map(Linear::active_weights).sum()
    }

    /// The values that a token adds to the cache of keys and values, over all layers.
    pub fn cached_values(&self) -> u128 {
        self.layers.iter().map(|layer| layer.cached_values as u128).sum()
    }

    /// Each layer with distinct matrices or heads, with how often it occurs.
    pub fn layer_kinds(&self) -> Vec<(Layer, usize)> {
        tally(self.layers.iter().map(|layer| Layer { window: Window::Full, ..layer.clone() }))
    }

    /// The linears that one of so many tensor-parallel ranks holds.
    pub fn shard(&self, ranks: usize) -> Result<Self> {
        let failure = || format!("cannot split the model over {ranks} tensor-parallel ranks");
        let layers = self.layers.iter().map(|layer| layer.shard(ranks)).collect::<Result<_>>().with_context(failure)?;
        let outer = self.outer.iter().map(|linear| linear.shard(ranks)).collect::<Result<_>>().with_context(failure)?;
        Ok(Self { layers, outer, ..self.clone() })
    }

    fn checked(self) -> Result<Self> {
        self.linears().try_for_each(Linear::check)?;
        let parameters = self.parameters();
        ensure!(parameters <= MOST_PARAMETERS, "these sizes give {:.1e} parameters; check them", parameters as f64);
        Ok(self)
    }
}

/// The distinct items in order of first appearance, each with its count.
fn tally<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts: Vec<(T, usize)> = Vec::new();
    for item in items {
        match counts.iter_mut().find(|(known, _)| *known == item) {
            Some((_, count)) => *count += 1,
            None => counts.push((item, 1)),
        }
    }
    counts
}
