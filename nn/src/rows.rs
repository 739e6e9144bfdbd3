//! A layer's tensors as matrices with a row for each token.

use tilewright::{Tensor, bf16};

use crate::error::require;
pub(crate) use crate::launch::{Matrix, sides};
use crate::{Context, Result, launch};

/// Flattens x \[.., `cols`\] to a contiguous matrix, copying only if x is not row-major.
pub(crate) fn of(context: &Context, layer: &'static str, x: &Tensor<bf16>, cols: usize) -> Result<Matrix> {
    let shape = x.shape();
    require!(
        shape.last() == Some(&cols),
        BadInput(layer),
        "x has shape {shape:?}, but its last axis must have {cols} values"
    );
    Ok(contiguous(context, x)?.reshape([x.len() / cols, cols])?)
}

pub(crate) fn contiguous(context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
    if x.is_row_major() { Ok(x.clone()) } else { launch::copy::copy_of(context, x) }
}

/// Flattens x to a matrix view with contiguous, possibly padded rows. `None` if that would need a copy.
pub(crate) fn view<T>(x: &Tensor<T>) -> Option<Tensor<T>> {
    let ((&cols, outer), strides) = (x.shape().split_last()?, x.strides());
    let mut axes = outer.iter().zip(strides).rev().filter(|&(&size, _)| size > 1).peekable();
    let pitch = axes.peek().map_or(cols, |&(_, &stride)| stride);
    let nests =
        axes.try_fold(pitch, |next, (size, &stride)| (stride == next).then(|| next.saturating_mul(*size))).is_some();
    let is_view = x.is_empty() || (nests && (cols == 1 || strides[outer.len()] == 1));
    is_view.then(|| x.as_strided([product(outer), cols], [pitch, 1], 0).ok())?
}

/// Unflattens a matrix's rows, which may be padded, into the axes `outer`.
pub(crate) fn unflatten<T>(matrix: &Tensor<T>, outer: &[usize]) -> Result<Tensor<T>> {
    let strides = (0..outer.len()).map(|axis| product(&outer[axis + 1..]).saturating_mul(matrix.strides()[0]));
    Ok(matrix.as_strided([outer, &matrix.shape()[1..]].concat(), strides.chain([1]).collect::<Vec<_>>(), 0)?)
}

/// Saturates, because the other axes of an empty tensor may be of any size.
fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

/// All axes but the last.
pub(crate) fn outer<T>(x: &Tensor<T>) -> &[usize] {
    x.shape().split_last().map_or(&[], |(_, outer)| outer)
}
