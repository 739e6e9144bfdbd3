//! LayerNorm and RMSNorm, on tensors that the caller owns.

use tilewright::Tensor;
pub use tilewright_kernels::layers::norm::Form;
use tilewright_kernels::layers::norm::{normalize, normalize_gradient};

use super::Matrix;
use crate::{Context, Result};

/// Returns each row's mean and inverse standard deviation, and writes the normalised matrix to any `y`.
pub fn forward(
    context: &Context,
    form: Form,
    x: &Matrix,
    (gain, bias): (&Matrix, Option<&Matrix>),
    y: Option<&Matrix>,
) -> Result<Tensor<f32>> {
    let moments = context.empty([x.shape()[0], 2])?;
    context.kernel::<normalize>()?.run((x, gain, bias, y, &moments, &form))?;
    Ok(moments)
}

/// Writes the gradient of x, plus the residual connection's gradient `skipped`, to `dx`.
pub fn gradient(
    context: &Context,
    form: Form,
    (x, gain, moments): (&Matrix, &Matrix, &Tensor<f32>),
    dy: &Matrix,
    skipped: Option<&Matrix>,
    dx: &Matrix,
) -> Result<()> {
    Ok(context.kernel::<normalize_gradient>()?.run((x, gain, moments, dy, skipped, dx, &form))?)
}
