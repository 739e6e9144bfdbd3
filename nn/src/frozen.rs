//! A linear layer's weight when it is quantised, and so not learnt.

use std::sync::Mutex;

use tilewright::{QuantizedWeights, WeightBlocks};

use crate::error::require;
use crate::revision::Revision;
use crate::{Context, Options, Parameter, Result, Share};

const NAME: &str = "a quantised weight";

/// Quantised weights, which can be replaced.
#[derive(Debug)]
pub(crate) struct Frozen {
    weights: Mutex<QuantizedWeights>,
    share: Option<Share>,
    pub revision: Revision,
}

impl Frozen {
    /// Quantises `learnt` if `weight_format` is set, and shrinks `learnt` to one row, which records the input size.
    pub fn replace(context: &Context, learnt: &mut Parameter, options: Options) -> Result<Option<Self>> {
        let Some(format) = options.weight_format else { return Ok(None) };
        context.device().stream().wait_for(&context.stream)?;
        let (weights, share) = (QuantizedWeights::quantize(learnt.value(), format)?, learnt.share().cloned());
        let mut shape = weights.shape().to_vec();
        let rows = shape.len() - 2;
        shape[rows] = 1;
        *learnt = Parameter::zeros(context, &shape)?;
        Ok(Some(Self { weights: Mutex::new(weights), share, revision: Revision::default() }))
    }

    pub fn get(&self) -> QuantizedWeights {
        tilewright::lock(&self.weights).clone()
    }

    /// Stacks the rows of `parts` into the whole weight, and uploads this rank's shard of it.
    pub fn load(&self, name: &str, parts: &[WeightBlocks]) -> Result<()> {
        let (own, whole) = (self.get(), WeightBlocks::stack(parts)?);
        let wanted = self.share.as_ref().map_or(own.shape(), |share| &share.whole_shape);
        require!(
            whole.shape() == wanted,
            BadInput(NAME),
            "`{name}` has shape {wanted:?}, but the given blocks have {:?}",
            whole.shape()
        );
        let blocks = match &self.share {
            Some(share) => whole.gather(share.axis, &share.ranges)?,
            None => whole,
        };
        *tilewright::lock(&self.weights) = QuantizedWeights::upload(own.device(), &blocks)?;
        self.revision.advance();
        Ok(())
    }
}
