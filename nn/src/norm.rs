//! LayerNorm and RMSNorm.

use crate::launch::norm::{self, Form};
use tilewright::Tensor;
use tilewright::recipe::Prelude;

use crate::launch::sums::Partial;
use crate::layer::{Passes, layer};
use crate::projection::{Input, Mode, Projection};
use crate::rows::Matrix;
use crate::{Context, Module, Normalization, Options, Parameter, Parts, Result};

/// A LayerNorm or an RMSNorm.
#[derive(Debug)]
pub(crate) struct Norm {
    pub gain: Parameter,
    bias: Option<Parameter>,
    form: Form,
}

pub(crate) struct Kept {
    x: Matrix,
    moments: Tensor<f32>,
}

impl Norm {
    pub fn new(context: &Context, cols: usize, options: Options) -> Result<Self> {
        let centres = options.normalization == Normalization::LayerNorm;
        Ok(Self {
            gain: if options.zero_centered_gamma {
                Parameter::zeros(context, &[cols])
            } else {
                Parameter::ones(context, cols)
            }?,
            bias: centres.then(|| Parameter::zeros(context, &[cols])).transpose()?,
            form: Form { centres, epsilon: options.eps, gain_offset: options.zero_centered_gamma.into() },
        })
    }

    fn vectors(&self) -> (&Matrix, Option<&Matrix>) {
        (self.gain.value(), self.bias.as_ref().map(Parameter::value))
    }

    pub fn forward(&self, context: &Context, x: &Matrix) -> Result<(Matrix, Kept)> {
        let y = context.empty(x.shape())?;
        let moments = norm::forward(context, self.form, x, self.vectors(), Some(&y))?;
        Ok((y, Kept { x: x.clone(), moments }))
    }

    /// Calls `product` with the normalised x as `projection`'s input. Under a recipe, the norm is fused into the cast.
    pub fn feed<R>(
        &self,
        context: &Context,
        x: &Matrix,
        projection: &Projection,
        product: impl FnOnce(Input<'_>) -> Result<R>,
    ) -> Result<(R, Kept)> {
        let Some(quantizers) = projection.quantizers() else {
            let (y, kept) = self.forward(context, x)?;
            return Ok((product(Input::Wide(y))?, kept));
        };
        let (moments, (gain, bias)) = (norm::forward(context, self.form, x, self.vectors(), None)?, self.vectors());
        let prelude = Prelude::Norm { moments: &moments, gain, gain_offset: self.form.gain_offset, bias };
        Ok((product(Input::Narrow(prelude, x, Box::new(quantizers)))?, Kept { x: x.clone(), moments }))
    }

    /// Returns the gradient of x, plus the residual connection's gradient `skipped`.
    pub fn backward(&self, context: &Context, kept: Kept, dy: &Matrix, skipped: Option<&Matrix>) -> Result<Matrix> {
        let Kept { x, moments } = kept;
        let [of_bias, of_gain] = Partial::of_norm(context, dy, &x, &moments)?;
        self.bias.iter().try_for_each(|bias| bias.add_sums(context, &of_bias))?;
        self.gain.add_sums(context, &of_gain)?;
        let dx = context.empty(x.shape())?;
        norm::gradient(context, self.form, (&x, self.gain.value(), &moments), dy, skipped, &dx)?;
        Ok(dx)
    }
}

impl Module for Norm {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.weight_and_bias(&self.gain, self.bias.as_ref());
    }
}

macro_rules! norms {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name(Norm);

        impl $name {
            /// Creates a norm over `hidden_size` elements. Reads the options `eps` and `zero_centered_gamma`.
            pub fn new(context: &Context, hidden_size: usize, options: Options) -> Result<Self> {
                options.check(Self::NAME, &[("hidden_size", hidden_size)])?;
                Norm::new(context, hidden_size, options.normalization(Normalization::$name)).map(Self)
            }
        }

        impl Module for $name {
            fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
                self.0.parts(parts);
            }
        }

        impl Passes for $name {
            const NAME: &'static str = stringify!($name);
            type Kept = Kept;

            fn first(&self) -> &Parameter {
                &self.0.gain
            }

            fn run(&self, context: &Context, _: Mode, x: &Matrix, _: &[usize]) -> Result<(Matrix, Kept)> {
                self.0.forward(context, x)
            }

            fn run_back(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
                self.0.backward(context, kept, dy, None)
            }
        }

        layer!($name);
    )*};
}

norms! {
    /// (x - mean) / √(variance + eps) · `weight` + `bias`, over the last axis.
    LayerNorm
    /// x / √(mean of x² + eps) · `weight`, over the last axis.
    RMSNorm
}
