//! A linear layer.

use crate::layer::{Mode, Passes, layer};
use crate::projection::{self, Beside, Projection};
use crate::rows::Matrix;
use crate::{Context, Module, Options, Parameter, Parts, Result};

/// y = x Wᵀ + b, with the parameters `weight` \[out, in\] and `bias` \[out\].
#[derive(Debug)]
pub struct Linear(Projection);

impl Linear {
    /// It reads the options `bias` and `init_std`.
    pub fn new(context: &Context, in_features: usize, out_features: usize, options: Options) -> Result<Self> {
        options.check(Self::NAME, &[("in_features", in_features), ("out_features", out_features)])?;
        Projection::new(context, &[out_features, in_features], options).map(Self)
    }
}

impl Module for Linear {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        self.0.parts(parts);
    }
}

impl Passes for Linear {
    const NAME: &'static str = "Linear";
    type Kept = projection::Kept;

    fn first(&self) -> &Parameter {
        &self.0.weight
    }

    fn run(&self, context: &Context, mode: Mode, x: &Matrix, _: &[usize]) -> Result<(Matrix, Self::Kept)> {
        self.0.forward(context, mode, self.0.input(x), Beside::Nothing)
    }

    fn run_back(&self, context: &Context, kept: Self::Kept, dy: &Matrix) -> Result<Matrix> {
        self.0.backward(context, kept, dy)
    }
}

layer!(Linear);
