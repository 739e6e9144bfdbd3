//! Strided copies and casts.

use tilewright::{Grid, Tensor, bf16};
use tilewright_dsl::Divisor;
use tilewright_kernels::layers::copy as kernels;

use super::{assert_dense, cells};
use crate::{Context, Result};

/// A row-major copy.
pub fn copy_of(context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
    let copy = context.empty(x.shape())?;
    copy_view(context, x, &copy).map(|()| copy)
}

/// Copies `from` into `to`, which must be a slice of a row-major tensor and must not overlap `from`.
pub fn copy_view(context: &Context, from: &Tensor<bf16>, to: &Tensor<bf16>) -> Result<()> {
    assert_eq!(from.shape(), to.shape());
    if from.is_empty() {
        return Ok(());
    }
    let padded = |values: &[usize], missing: usize| -> [usize; 5] {
        std::array::from_fn(|axis| (axis + values.len()).checked_sub(5).map_or(missing, |axis| values[axis]))
    };
    let ([shape @ .., cols], [to_strides @ .., step]) = (padded(from.shape(), 1), padded(to.strides(), 0));
    assert!(cols == 1 || step == 1);
    let (cells, grid) = cells([from.len() / cols, cols])?;
    let views = kernels::Views {
        from_strides: padded(from.strides(), 0).map(|stride| stride as u64),
        to_strides: to_strides.map(|stride| stride as u64),
        extents: shape.map(|size| Divisor::new(size as u32)),
    };
    // SAFETY: `views` and `cells` hold the tensors' own shape and strides, and the tensors do not overlap.
    Ok(unsafe { context.kernel::<kernels::copy_view>()?.launch_unchecked(grid, (from, to, &views, &cells)) }?)
}

/// `to = factor * from`.
pub fn round_scaled(context: &Context, from: &Tensor<f32>, factor: f32, to: &Tensor<bf16>) -> Result<()> {
    assert_dense([from.as_any(), to.as_any()], to.len());
    let arguments = (from, factor, to, to.len() as u64);
    // SAFETY: both tensors have `to.len()` contiguous elements. Their types differ, so they do not overlap.
    Ok(unsafe { context.kernel::<kernels::round_scaled>()?.launch_unchecked(Grid::covering(to.len()), arguments) }?)
}
