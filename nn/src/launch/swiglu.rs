//! SwiGLU and its backward pass. Its input is a pair of matrices: the gates, and the values.

use tilewright::Tensor;
use tilewright_kernels::layers::swiglu::{TILE_COLS, sum_parts_by_choice, swiglu, swiglu_gradient};

use super::experts::Routes;
use super::{Matrix, sides};
use crate::{Context, Result};

/// The gates and the values, where one GEMM has given both.
pub fn halves(x: &Matrix) -> Result<[Matrix; 2]> {
    let half = sides(x)[1] / 2;
    Ok([x.narrow(1, ..half)?, x.narrow(1, half..)?])
}

/// Any `weights` multiply the rows.
pub fn forward(context: &Context, [gates, values]: &[Matrix; 2], weights: Option<&Tensor<f32>>) -> Result<Matrix> {
    let y = context.empty(gates.shape())?;
    context.kernel::<swiglu>()?.run((gates, values, weights, &y))?;
    Ok(y)
}

/// The tensors of a backward pass. Its methods take the gradient of SwiGLU's output as `dy`.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    pub x: &'a [Matrix; 2],
    /// It may be `x` itself.
    pub dx: &'a [Matrix; 2],
    /// Gets the forward pass's result again.
    pub y: Option<&'a Matrix>,
}

impl Backward<'_> {
    pub fn run(self, context: &Context, dy: &Matrix) -> Result<()> {
        let Self { x: [gates, values], dx: [of_gates, of_values], y } = self;
        Ok(context.kernel::<swiglu_gradient>()?.run((dy, gates, values, None, of_gates, of_values, None, y))?)
    }

    /// The same for experts. Returns the gradient of each choice's routing weight.
    pub fn run_routed(
        self,
        context: &Context,
        dy: &Matrix,
        Routes { rows, weights, .. }: &Routes,
    ) -> Result<Tensor<f32>> {
        let Self { x: [gates, values], dx: [of_gates, of_values], y } = self;
        let parts: Tensor<f32> = context.empty([rows.len(), sides(gates)[1].div_ceil(TILE_COLS)])?;
        let arguments = (dy, gates, values, Some(weights), of_gates, of_values, Some(&parts), y);
        context.kernel::<swiglu_gradient>()?.run(arguments)?;
        let sums = context.empty(rows.shape())?;
        context.kernel::<sum_parts_by_choice>()?.run((&rows.reshape([rows.len()])?, &parts, &sums))?;
        Ok(sums)
    }
}
