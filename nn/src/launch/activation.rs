//! Standalone GELU and SwiGLU kernels, for when the activation is not fused into a GEMM.

use tilewright_kernels::layers::activation as kernels;

use super::Matrix;
use crate::{Activation, Context, Result};

/// SwiGLU's gates, and its values.
fn halves(x: &Matrix) -> Result<[Matrix; 2]> {
    let half = super::sides(x)[1] / 2;
    Ok([x.narrow(1, ..half)?, x.narrow(1, half..)?])
}

pub fn swiglu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let [gates, values] = halves(x)?;
    let y = context.empty(gates.shape())?;
    context.kernel::<kernels::swiglu>()?.run((&gates, &values, &y))?;
    Ok(y)
}

pub fn gelu(context: &Context, x: &Matrix) -> Result<Matrix> {
    let y = context.empty(x.shape())?;
    context.kernel::<kernels::gelu>()?.run((x, &y))?;
    Ok(y)
}

/// Overwrites the pre-activation `x` with its gradient.
pub fn gradient(context: &Context, activation: Activation, x: &Matrix, dy: &Matrix) -> Result<()> {
    Ok(match activation {
        Activation::Gelu => context.kernel::<kernels::gelu_gradient>()?.run((x, dy)),
        Activation::SwiGlu => {
            let [gates, values] = halves(x)?;
            context.kernel::<kernels::swiglu_gradient>()?.run((&gates, &values, dy))
        }
    }?)
}
