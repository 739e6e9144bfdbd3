//! The optimiser's step.

use tilewright::{Grid, Tensor, bf16};
use tilewright_kernels::layers::adamw::{Job, adamw};

use super::assert_dense;
use crate::{Context, Result};

/// `state` is the master weights and the two moments. None of the five tensors may overlap another.
pub fn step(
    context: &Context,
    job: &Job,
    weights: &Tensor<bf16>,
    gradient: &Tensor<f32>,
    state: &[Tensor<f32>; 3],
) -> Result<()> {
    let (len, [masters, first, second]) = (weights.len(), state);
    assert_dense([weights], len);
    assert_dense(state.iter().chain([gradient]), len);
    let arguments = (weights, gradient, masters, first, second, len as u64, job);
    // SAFETY: all five tensors have `len` contiguous elements, as asserted above, and are separate allocations.
    Ok(unsafe { context.kernel::<adamw>()?.launch_unchecked(Grid::covering(len), arguments) }?)
}
