//! LayerNorm and RMSNorm.

use tilewright::{Tensor, bf16};
use tilewright_kernels::layers::norm::{self as kernels, Job};

use super::{Matrix, assert_dense, block_a_row};
use crate::{Context, Result};

const VALUES_A_THREAD: usize = 16;

/// Returns each row's mean and inverse standard deviation, and the normalised matrix if `wants_y`.
pub fn normalize(
    context: &Context,
    job: &Job,
    x: &Matrix,
    (gain, bias): (&Tensor<bf16>, Option<&Tensor<bf16>>),
    wants_y: bool,
) -> Result<(Tensor<f32>, Option<Matrix>)> {
    let (sides @ [rows, _], cols) = (super::sides(x), job.cols as usize);
    assert_dense([x], rows * cols);
    assert_dense(bias.into_iter().chain([gain]), cols);
    let (moments, y) = (context.empty([rows, 2])?, wants_y.then(|| context.empty(sides)).transpose()?);
    let (grid, arguments) = (block_a_row(sides, VALUES_A_THREAD)?, (x, gain, bias, y.as_ref(), &moments, job));
    // SAFETY: the inputs have the contiguous lengths asserted above, and `y` and `moments` are new allocations.
    unsafe { context.kernel::<kernels::normalize>()?.launch_unchecked(grid, arguments) }?;
    Ok((moments, y))
}

/// Returns the gradient of x, plus the residual connection's gradient `skipped`.
pub fn gradient(
    context: &Context,
    job: &Job,
    (x, moments): (&Matrix, &Tensor<f32>),
    gain: &Tensor<bf16>,
    dy: &Matrix,
    skipped: Option<&Matrix>,
) -> Result<Matrix> {
    let (sides @ [rows, _], cols) = (super::sides(x), job.cols as usize);
    assert_dense(skipped.into_iter().chain([x, dy]), rows * cols);
    assert_dense([gain], cols);
    assert_dense([moments], 2 * rows);
    let (dx, grid) = (context.empty(sides)?, block_a_row(sides, VALUES_A_THREAD)?);
    let arguments = (x, gain, moments, dy, skipped, &dx, job);
    // SAFETY: the inputs have the contiguous lengths asserted above, and `dx` is a new allocation.
    unsafe { context.kernel::<kernels::normalize_gradient>()?.launch_unchecked(grid, arguments) }?;
    Ok(dx)
}
