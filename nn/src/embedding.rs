//! The token embedding layer.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::launch::tokens as launch;
use crate::{Context, Module, Options, Parameter, Parts, Result, Tokens, rows};

const NAME: &str = "Embedding";

/// Gives each token its row of the parameter `weight` \[vocabulary, hidden\].
#[derive(Debug)]
pub struct Embedding {
    pub(crate) table: Parameter,
}

impl Embedding {
    /// Creates the layer. Reads the option `init_std`.
    pub fn new(context: &Context, vocabulary: usize, hidden_size: usize, options: Options) -> Result<Self> {
        options.check(NAME, &[("vocabulary", vocabulary), ("hidden_size", hidden_size)])?;
        Ok(Self { table: Parameter::normal(context, &[vocabulary, hidden_size], options.init_std)? })
    }

    /// Looks up each token's row. The result is \[.., hidden\], with the tokens' axes in front.
    pub fn forward(&self, context: &Context, tokens: &Tokens) -> Result<Tensor<bf16>> {
        tokens.check(NAME, self.table.value().shape()[0], false)?;
        rows::unflatten(&launch::embed(context, tokens, self.table.value(), None)?, tokens.shape())
    }

    /// Accumulates into the table's gradient, in a deterministic order.
    pub fn backward(&self, context: &Context, tokens: &Tokens, dy: &Tensor<bf16>) -> Result<()> {
        let [vocabulary, cols] = rows::sides(self.table.value());
        let (found, wanted) = (dy.shape(), [tokens.shape(), &[cols]].concat());
        tokens.check(NAME, vocabulary, false)?;
        require!(found == wanted, BadInput(NAME), "dy has shape {found:?}, but the forward pass gave {wanted:?}");
        let dy = rows::of(context, NAME, dy, cols)?;
        launch::embed_gradient(context, tokens, &dy, &self.table.gradient_or_zeros(context)?)
    }
}

impl Module for Embedding {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.weight_and_bias(&self.table, None);
    }
}
