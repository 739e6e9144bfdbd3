//! Token ids that kernels can trust.

use std::collections::HashMap;

use tilewright::{Device, Tensor};
use tilewright_kernels::layers::{embedding, loss};

use crate::Result;
use crate::error::require;

/// Token ids on a device, as a model's input or its targets. Clones are cheap.
///
/// They are made on the host, so an id beyond a vocabulary is an error at once, and never a bad read.
#[derive(Clone, Debug)]
pub struct Tokens {
    ids: Tensor<u32>,
    /// See [`embedding::IS_FIRST`].
    links: Tensor<u32>,
    /// One more than the largest id that is not `IGNORED`.
    bound: usize,
    counted: usize,
}

impl Tokens {
    /// A target that adds nothing to the loss.
    pub const IGNORED: u32 = loss::IGNORED;

    /// Uploads row-major `ids`, usually of shape \[batch, tokens\].
    pub fn new(device: &Device, ids: &[u32], shape: impl AsRef<[usize]>) -> Result<Self> {
        require!(
            ids.len() < embedding::IS_FIRST as usize,
            BadInput("Tokens"),
            "there are {} token ids, and there must be fewer than 2^31; use a smaller batch",
            ids.len()
        );
        let (mut links, mut last) = (vec![embedding::IS_FIRST; ids.len()], HashMap::new());
        for (index, id) in ids.iter().enumerate() {
            if let Some(earlier) = last.insert(id, index) {
                links[earlier] |= index as u32;
                links[index] = 0;
            }
        }
        let counted = ids.iter().filter(|&&id| id != Self::IGNORED);
        Ok(Self {
            ids: device.upload(ids, shape)?,
            links: device.upload(&links, [ids.len()])?,
            bound: counted.clone().max().map_or(0, |&largest| largest as usize + 1),
            counted: counted.count(),
        })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.ids.shape()
    }

    pub(crate) fn ids(&self) -> &Tensor<u32> {
        &self.ids
    }

    pub(crate) fn links(&self) -> &Tensor<u32> {
        &self.links
    }

    pub(crate) fn bound(&self) -> usize {
        self.bound
    }

    pub(crate) fn counted(&self) -> usize {
        self.counted
    }

    pub(crate) fn are_all_below(&self, vocabulary: usize) -> bool {
        self.bound <= vocabulary && self.counted == self.ids.len()
    }

    /// Refuses an id beyond the vocabulary. Only targets may be ignored.
    pub(crate) fn check(&self, layer: &'static str, vocabulary: usize, are_targets: bool) -> Result<()> {
        require!(
            self.bound <= vocabulary,
            BadInput(layer),
            "a token has the id {}, but the vocabulary's last id is {}",
            self.bound - 1,
            vocabulary - 1
        );
        require!(
            are_targets || self.are_all_below(vocabulary),
            BadInput(layer),
            "a token is `IGNORED`, which only a target may be"
        );
        Ok(())
    }
}
