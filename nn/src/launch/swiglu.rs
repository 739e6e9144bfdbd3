//! SwiGLU and its backward pass, alone or in a GEMM's epilogue. Its input is a pair of matrices: the gates, and the values.

use tilewright::{GroupedGemm, Tensor};
use tilewright_kernels::layers::swiglu::{
    FusedSwiGlu, FusedSwiGluGradient, RoutedSwiGluGradient, STRIP_COLS, TILE_COLS, sum_parts_by_choice, swiglu,
    swiglu_gradient,
};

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

/// SwiGLU in the epilogue of the GEMM that gives the values, x Wᵀ. It also stores those in any `values`.
pub fn after_gemm(
    context: &Context,
    [x, weight]: [&Matrix; 2],
    gates: &Matrix,
    values: Option<&Matrix>,
) -> Result<Matrix> {
    Ok(context.gemm(x, &weight.t()).family::<FusedSwiGlu>((gates, values)).run()?)
}

/// The tensors of a backward pass.
///
/// Both of its methods take the gradient of SwiGLU's output as `dy`. Given the `weight` of the next layer, they take that
/// layer's dy instead, and run in the epilogue of its dgrad.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    pub x: &'a [Matrix; 2],
    /// It may be `x` itself.
    pub dx: &'a [Matrix; 2],
    /// Gets the forward pass's result again.
    pub y: Option<&'a Matrix>,
}

impl Backward<'_> {
    pub fn run(self, context: &Context, dy: &Matrix, weight: Option<&Matrix>) -> Result<()> {
        let Self { x: [gates, values], dx: [of_gates, of_values], y } = self;
        Ok(match weight {
            Some(weight) => {
                context.gemm(dy, weight).family::<FusedSwiGluGradient>((of_values, y, gates, values)).run_into(of_gates)
            }
            None => context.kernel::<swiglu_gradient>()?.run((dy, gates, values, None, of_gates, of_values, None, y)),
        }?)
    }

    /// The same for experts. Returns the gradient of each choice's routing weight.
    pub fn run_routed(
        self,
        context: &Context,
        dy: &Matrix,
        weight: Option<&Matrix>,
        Routes { sizes, rows, weights, .. }: &Routes,
    ) -> Result<Tensor<f32>> {
        let Self { x: [gates, values], dx: [of_gates, of_values], y } = self;
        let shape = |part_cols: usize| [rows.len(), sides(gates)[1].div_ceil(part_cols)];
        let parts: Tensor<f32> = if let Some(weight) = weight {
            // The GEMM skips the rows of no expert.
            let parts = context.stream.zeros(shape(STRIP_COLS))?;
            let dgrad = GroupedGemm::dgrad(dy, weight, sizes).portable(context.is_portable).on(&context.stream);
            dgrad.family::<RoutedSwiGluGradient>((of_values, y, gates, values, weights, &parts)).run_into(of_gates)?;
            parts
        } else {
            let parts = context.empty(shape(TILE_COLS))?;
            let arguments = (dy, gates, values, Some(weights), of_gates, of_values, Some(&parts), y);
            context.kernel::<swiglu_gradient>()?.run(arguments)?;
            parts
        };
        let sums = context.empty(rows.shape())?;
        context.kernel::<sum_parts_by_choice>()?.run((&rows.reshape([rows.len()])?, &parts, &sums))?;
        Ok(sums)
    }
}
