//! A linear layer.

use crate::layer::{Passes, layer};
use crate::parallel::{Cut, Shard};
use crate::projection::{self, Beside, Mode, Projection};
use crate::rows::Matrix;
use crate::{Context, Module, Options, ParallelMode, Parameter, Parts, Result};

/// y = x Wᵀ + b, with the parameters `weight` \[out, in\] and `bias` \[out\].
#[derive(Debug)]
pub struct Linear(Projection);

impl Linear {
    /// Takes the unsharded sizes. Reads the options `bias`, `init_std`, `weight_format` and `parallel_mode`.
    pub fn new(context: &Context, in_features: usize, out_features: usize, options: Options) -> Result<Self> {
        options.check(Self::NAME, &[("in_features", in_features), ("out_features", out_features)])?;
        let shard = shard(context, Self::NAME, [out_features, in_features], options)?;
        Projection::new(context, &[out_features, in_features], shard, options).map(Self)
    }
}

/// This rank's shard of a standalone linear layer whose whole weight has `shape`, if `parallel_mode` is set.
pub(crate) fn shard(
    context: &Context,
    layer: &'static str,
    shape: [usize; 2],
    options: Options,
) -> Result<Option<Shard>> {
    let cut = |mode| {
        Ok(Cut::of_features(context, layer, shape[usize::from(mode == ParallelMode::Row)])?.shard(mode, &[[0, 1]]))
    };
    options.parallel_mode.map(cut).transpose()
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
