//! Cross-entropy.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::launch::tokens as launch;
use crate::{Context, Error, Result, Tokens, rows};

const NAME: &str = "cross_entropy";

/// What [`cross_entropy`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// Each token's loss, in nats. An ignored token's loss is 0.
    pub losses: Tensor<f32>,
    /// The gradient of the [mean loss](Self::mean) with respect to the logits.
    pub gradient: Tensor<bf16>,
    counted: usize,
}

impl Loss {
    /// The mean over the tokens that are not ignored, or 0 if there are none. It waits for the device.
    pub fn mean(&self) -> Result<f64> {
        Ok(self.losses.to_f64()?.iter().sum::<f64>() / self.counted.max(1) as f64)
    }
}

/// The softmax cross-entropy of `logits` \[.., vocabulary\] against `targets` \[..\], and its gradient, in one kernel.
pub fn cross_entropy(context: &Context, logits: &Tensor<f32>, targets: &Tokens) -> Result<Loss> {
    let (shape, outer) = (logits.shape(), targets.shape());
    require!(
        shape.split_last().is_some_and(|(&cols, rest)| cols > 0 && rest == outer),
        BadInput(NAME),
        "the logits have shape {shape:?}, but must have the targets' {outer:?} and then an axis for the vocabulary"
    );
    targets.check(NAME, shape[outer.len()], true)?;
    let flat = rows::view(logits).ok_or_else(|| Error::BadInput {
        layer: NAME,
        reason: format!(
            "the logits have strides {:?}, but their rows must be contiguous and evenly spaced",
            logits.strides()
        ),
    })?;
    let counted = targets.counted();
    let (losses, gradient) = launch::cross_entropy(context, &flat, targets, (counted.max(1) as f32).recip())?;
    Ok(Loss { losses: losses.reshape(outer)?, gradient: rows::unflatten(&gradient, outer)?, counted })
}
