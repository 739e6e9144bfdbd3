//! Standalone GELU and SwiGLU kernels, for when the activation is not fused into a GEMM.

use tilewright_kernels::layers::activation as kernels;

use super::{Matrix, assert_dense, cells};
use crate::{Activation, Context, Result};

pub fn swiglu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let [rows, cols] = super::sides(x);
    let (y, (cells, grid)) = (context.empty([rows, cols / 2])?, cells([rows, cols / 2])?);
    assert_dense([x], 2 * y.len());
    // SAFETY: `cells` has y's shape, x is contiguous and twice as wide, and y is a new allocation.
    unsafe { context.kernel::<kernels::swiglu>()?.launch_unchecked(grid, (x, &y, &cells)) }?;
    Ok(y)
}

pub fn gelu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let (y, (cells, grid)) = (context.empty(x.shape())?, cells(super::sides(x))?);
    assert_dense([x], y.len());
    // SAFETY: x and y are contiguous with the shape of `cells`, and y is a new allocation.
    unsafe { context.kernel::<kernels::gelu>()?.launch_unchecked(grid, (x, &y, &cells)) }?;
    Ok(y)
}

/// Overwrites the pre-activation `x` with its gradient. `dy` must not overlap `x`.
pub fn gradient(context: &Context, activation: Activation, x: &Matrix, dy: &Matrix) -> Result<()> {
    let (cells, grid) = cells(super::sides(dy))?;
    assert_dense([dy], dy.len());
    assert_dense([x], dy.len() * if activation == Activation::SwiGlu { 2 } else { 1 });
    // SAFETY: `cells` has dy's shape. x and dy are contiguous, with the lengths asserted above, and do not overlap.
    Ok(unsafe {
        match activation {
            Activation::Gelu => context.kernel::<kernels::gelu_gradient>()?.launch_unchecked(grid, (x, dy, &cells)),
            Activation::SwiGlu => context.kernel::<kernels::swiglu_gradient>()?.launch_unchecked(grid, (x, dy, &cells)),
        }
    }?)
}
