//! GELU and SwiGLU, outside a product.

use tilewright_kernels::layers::activation as kernels;

use super::Matrix;
use super::{assert_dense, cells};
use crate::{Activation, Context, Result};

pub fn swiglu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let [rows, cols] = super::sides(x);
    let (y, (cells, grid)) = (context.empty([rows, cols / 2])?, cells([rows, cols / 2])?);
    assert_dense([x], 2 * y.len());
    // SAFETY: y is new, and x is twice as wide.
    unsafe { context.kernel::<kernels::swiglu>()?.launch_unchecked(grid, (x, &y, &cells)) }?;
    Ok(y)
}

pub fn gelu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let (y, (cells, grid)) = (context.empty(x.shape())?, cells(super::sides(x))?);
    assert_dense([x], y.len());
    // SAFETY: y is new, and has the shape of x.
    unsafe { context.kernel::<kernels::gelu>()?.launch_unchecked(grid, (x, &y, &cells)) }?;
    Ok(y)
}

/// Replaces what the activation was given by the gradient of that. `dy` is another tensor.
pub fn gradient(context: &Context, activation: Activation, x: &Matrix, dy: &Matrix) -> Result<()> {
    let (cells, grid) = cells(super::sides(dy))?;
    assert_dense([dy], dy.len());
    assert_dense([x], dy.len() * if activation == Activation::SwiGlu { 2 } else { 1 });
    // SAFETY: the sizes have been checked.
    Ok(unsafe {
        match activation {
            Activation::Gelu => context.kernel::<kernels::gelu_gradient>()?.launch_unchecked(grid, (x, dy, &cells)),
            Activation::SwiGlu => context.kernel::<kernels::swiglu_gradient>()?.launch_unchecked(grid, (x, dy, &cells)),
        }
    }?)
}
