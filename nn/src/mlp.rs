//! A norm, and an MLP after it.

use tilewright::recipe::Prelude;
use tilewright_kernels::layers::gelu::{gelu, gelu_gradient};
use tilewright_kernels::mlp::{FusedGelu, FusedGeluGradient};

use crate::launch::swiglu;
use crate::layer::{Passes, layer};
use crate::norm::{self, Norm};
use crate::parallel::Cut;
use crate::projection::{self, Beside, Input, Mode, Projection};
use crate::rows::Matrix;
use crate::{Activation, Context, Module, Options, ParallelMode, Parameter, Parts, Result};

/// A norm, a linear layer, an activation and a linear layer back to the input's size. The parameters are
/// `layer_norm_weight`, `layer_norm_bias`, `fc1_weight`, `fc1_bias`, `fc2_weight` and `fc2_bias`.
#[derive(Debug)]
pub struct LayerNormMLP {
    norm: Norm,
    fc1: Projection,
    fc2: Projection,
    activation: Activation,
}

pub(crate) struct Kept {
    norm: norm::Kept,
    fc1: projection::Kept,
    /// The pre-activation: fc1's output.
    before: Matrix,
    fc2: projection::Kept,
}

impl LayerNormMLP {
    /// Creates the layer. Reads the options `activation` and `set_parallel_mode`, and those of
    /// [`LayerNormLinear`](crate::LayerNormLinear) except `parallel_mode`.
    pub fn new(context: &Context, hidden_size: usize, ffn_hidden_size: usize, options: Options) -> Result<Self> {
        options.check(Self::NAME, &[("hidden_size", hidden_size), ("ffn_hidden_size", ffn_hidden_size)])?;
        let halves = if options.activation == Activation::SwiGlu { 2 } else { 1 };
        let cut =
            options.set_parallel_mode.then(|| Cut::of_features(context, Self::NAME, ffn_hidden_size)).transpose()?;
        let shard = |mode, sections: usize| {
            cut.as_ref().map(|cut| cut.shard(mode, &[[0, 1], [ffn_hidden_size, 1]][..sections]))
        };
        let fc1_shape = [halves * ffn_hidden_size, hidden_size];
        Ok(Self {
            fc1: Projection::new(context, &fc1_shape, shard(ParallelMode::Column, halves), options)?,
            fc2: Projection::new(context, &[hidden_size, ffn_hidden_size], shard(ParallelMode::Row, 1), options)?,
            norm: Norm::new(context, hidden_size, options)?,
            activation: options.activation,
        })
    }

    pub(crate) fn run_beside(
        &self,
        context: &Context,
        mode: Mode,
        x: &Matrix,
        beside: Beside<'_>,
    ) -> Result<(Matrix, Kept)> {
        let is_fused =
            self.fc2.quantizers().is_none() && self.fc1.frozen.is_none() && self.activation == Activation::Gelu;
        let (((before, fc1), after), norm) = self.norm.feed(context, x, &self.fc1, |input| match input {
            Input::Wide(x) if is_fused => {
                let [before, after] = self.fused_gelu(context, mode, &x)?;
                Ok(((before, projection::Kept::wide(x, None)), Some(after)))
            }
            input => Ok((self.fc1.forward(context, mode, input, Beside::Nothing)?, None)),
        })?;
        let halves;
        let activated = match (after, self.activation) {
            (Some(after), _) => Input::Wide(after),
            (None, Activation::Gelu) => self.fc2.input_after(Prelude::Gelu, &before, || {
                let after = context.empty(before.shape())?;
                context.kernel::<gelu>()?.run((&before, &after))?;
                Ok(after)
            })?,
            (None, Activation::SwiGlu) => {
                halves = swiglu::halves(&before)?;
                self.fc2.input_after_swiglu(context, &halves, None)?
            }
        };
        let (y, fc2) = self.fc2.forward(context, mode, activated, beside)?;
        Ok((y, Kept { norm, fc1, before, fc2 }))
    }

    /// Runs fc1 with GELU in its epilogue. Returns the pre-activation (empty in inference) and the activation.
    fn fused_gelu(&self, context: &Context, mode: Mode, x: &Matrix) -> Result<[Matrix; 2]> {
        let weight = self.fc1.weight.value().t();
        let cols = weight.shape()[1];
        let bias =
            self.fc1.bias.as_ref().map_or_else(|| context.stream.zeros([cols]), |bias| Ok(bias.value().clone()))?;
        if mode == Mode::Infer {
            let after = context.gemm(x, &weight).bias(&bias).activation(tilewright::Activation::Gelu).run()?;
            return Ok([context.empty([0, cols])?, after]);
        }
        let before: Matrix = context.empty([x.shape()[0], cols])?;
        let after = context.gemm(x, &weight).family::<FusedGelu>((&bias, &before)).run()?;
        Ok([before, after])
    }

    /// Returns the gradient of x, plus the residual connection's gradient `skipped`.
    pub(crate) fn run_back_beside(
        &self,
        context: &Context,
        kept: Kept,
        dy: &Matrix,
        skipped: Option<&Matrix>,
    ) -> Result<Matrix> {
        // The pre-activation is overwritten in place by its gradient.
        let Kept { norm, fc1, before: gradient, fc2 } = kept;
        if self.activation == Activation::SwiGlu {
            let (halves, factor) = (swiglu::halves(&gradient)?, self.fc2.backward(context, fc2, dy)?);
            swiglu::Backward { x: &halves, dx: &halves, y: None }.run(context, &factor)?;
        } else if fc2.is_wide() && self.fc2.frozen.is_none() {
            self.fc2.learn(context, fc2, dy)?;
            context.gemm(dy, self.fc2.weight.value()).family::<FusedGeluGradient>((&gradient,)).run_into(&gradient)?;
        } else {
            context.kernel::<gelu_gradient>()?.run((&gradient, &self.fc2.backward(context, fc2, dy)?))?;
        }
        let of_normalized = self.fc1.backward(context, fc1, &gradient)?;
        drop(gradient);
        self.norm.backward(context, norm, &of_normalized, skipped)
    }
}

impl Module for LayerNormMLP {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.add_behind("layer_norm_", &self.norm);
        parts.add_behind("fc1_", &self.fc1);
        parts.add_behind("fc2_", &self.fc2);
    }
}

impl Passes for LayerNormMLP {
    const NAME: &'static str = "LayerNormMLP";
    type Kept = Kept;

    fn first(&self) -> &Parameter {
        &self.norm.gain
    }

    fn run(&self, context: &Context, mode: Mode, x: &Matrix, _: &[usize]) -> Result<(Matrix, Kept)> {
        self.run_beside(context, mode, x, Beside::Nothing)
    }

    fn run_back(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
        self.run_back_beside(context, kept, dy, None)
    }
}

layer!(LayerNormMLP);
