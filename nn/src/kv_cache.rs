//! The keys and values of the tokens so far.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::launch::copy;
use crate::{Context, Result};

/// One layer's keys and values for a batch of sequences that grow together. [`TransformerLayer::cache`](crate::TransformerLayer::cache)
/// makes one.
#[derive(Debug)]
pub struct KvCache {
    /// \[batch, capacity, keys and then values\].
    rows: Tensor<bf16>,
    len: usize,
}

impl KvCache {
    pub(crate) fn new(context: &Context, shape: [usize; 3]) -> Result<Self> {
        Ok(Self { rows: context.empty(shape)?, len: 0 })
    }

    /// The number of cached tokens in each sequence.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no token is cached.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most tokens that each sequence can have.
    pub fn capacity(&self) -> usize {
        self.rows.shape()[1]
    }

    /// Keeps only the first `len` tokens of each sequence.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Checks that new keys and values of this shape fit in the cache.
    pub(crate) fn check(&self, layer: &'static str, [batch, tokens, cols]: [usize; 3]) -> Result<()> {
        let (shape, len) = (self.rows.shape(), self.len);
        require!(
            shape[2] == cols,
            BadInput(layer),
            "the cache has {} values for each token, and this layer needs {cols}",
            shape[2]
        );
        require!(shape[0] == batch, BadInput(layer), "the cache is for {} sequences, and {batch} were given", shape[0]);
        require!(
            tokens <= shape[1] - len,
            BadInput(layer),
            "the cache holds {len} tokens of at most {}, so {tokens} more do not fit; make a larger one",
            shape[1]
        );
        Ok(())
    }

    /// Appends `new`, and returns a view of all the cached keys and values.
    pub(crate) fn push(&mut self, context: &Context, new: &Tensor<bf16>) -> Result<Tensor<bf16>> {
        let end = self.len + new.shape()[1];
        copy::copy_view(context, new, &self.rows.narrow(1, self.len..end)?)?;
        self.len = end;
        Ok(self.rows.narrow(1, ..end)?)
    }
}
