//! A norm, and a linear layer after it.

use crate::error::require;
use crate::layer::{Passes, layer};
use crate::norm::{self, Norm};
use crate::parallel::Shard;
use crate::projection::{self, Beside, Mode, Projection};
use crate::rows::Matrix;
use crate::{Context, Module, Options, ParallelMode, Parameter, Parts, Result, linear};

/// A norm and a [`Linear`](crate::Linear), with the parameters `layer_norm_weight`, `layer_norm_bias`, `weight` and `bias`.
///
/// Under a recipe, one kernel normalises, casts, transposes and finds the amax, bit-identically to the unfused layers.
#[derive(Debug)]
pub struct LayerNormLinear {
    norm: Norm,
    projection: Projection,
}

pub(crate) type Kept = (norm::Kept, projection::Kept);

impl LayerNormLinear {
    /// Creates the layer. Reads the option `normalization`, and the options of the norm and of `Linear`.
    pub fn new(context: &Context, in_features: usize, out_features: usize, options: Options) -> Result<Self> {
        options.check(Self::NAME, &[("in_features", in_features), ("out_features", out_features)])?;
        require!(
            options.parallel_mode != Some(ParallelMode::Row),
            BadLayer(Self::NAME),
            "a norm needs whole rows, so the input features cannot be sharded; use `ParallelMode::Column`"
        );
        let shape = [out_features, in_features];
        Self::sharded(context, shape, linear::shard(context, Self::NAME, shape, options)?, options)
    }

    pub(crate) fn sharded(
        context: &Context,
        shape @ [_, in_features]: [usize; 2],
        shard: Option<Shard>,
        options: Options,
    ) -> Result<Self> {
        let projection = Projection::new(context, &shape, shard, options)?;
        Ok(Self { norm: Norm::new(context, in_features, options)?, projection })
    }

    /// Returns the gradient of x, plus the residual connection's gradient `skipped`. Frees `dy` as early as possible.
    pub(crate) fn run_back_beside(
        &self,
        context: &Context,
        kept: Kept,
        dy: Matrix,
        skipped: Option<&Matrix>,
    ) -> Result<Matrix> {
        let of_normalized = self.projection.backward(context, kept.1, &dy)?;
        drop(dy);
        self.norm.backward(context, kept.0, &of_normalized, skipped)
    }
}

impl Module for LayerNormLinear {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.add_behind("layer_norm_", &self.norm);
        self.projection.parts(parts);
    }
}

impl Passes for LayerNormLinear {
    const NAME: &'static str = "LayerNormLinear";
    type Kept = Kept;

    fn first(&self) -> &Parameter {
        &self.norm.gain
    }

    fn run(&self, context: &Context, mode: Mode, x: &Matrix, _: &[usize]) -> Result<(Matrix, Kept)> {
        let ((y, of_product), of_norm) = self.norm.feed(context, x, &self.projection, |input| {
            self.projection.forward(context, mode, input, Beside::Nothing)
        })?;
        Ok((y, (of_norm, of_product)))
    }

    fn run_back(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
        self.run_back_beside(context, kept, dy.clone(), None)
    }
}

layer!(LayerNormLinear);
