//! Rotary positions.

use tilewright::Tensor;
use tilewright_kernels::layers::rotary;

use super::Matrix;
use crate::{Context, Result, RotaryPairs};

/// Applies RoPE in place to the first `heads` heads of each row. Each sequence of rows covers `positions`.
pub fn rotate(
    context: &Context,
    x: &Matrix,
    heads: usize,
    rates: &Tensor<u64>,
    pairs: RotaryPairs,
    positions: std::ops::Range<usize>,
    is_backward: bool,
) -> Result<()> {
    let ([rows, pitch], half) = (super::sides(x), rates.len());
    assert!(x.is_row_major() && 2 * heads * half <= pitch);
    let (step, partner) = if pairs == RotaryPairs::Interleaved { (2, 1) } else { (1, half) };
    let tokens = positions.len();
    let shape = [rows / tokens.max(1), tokens, heads, half];
    let side = |offset| x.as_strided(shape, [tokens * pitch, pitch, 2 * half, step], offset);
    let arguments = (&side(0)?, &side(partner)?, rates, positions.start as u32, is_backward);
    Ok(context.kernel::<rotary::rotate>()?.run(arguments)?)
}

/// Rotates x, \[batch, heads, tokens, size\], by the cosines and sines in `tables`, \[batch or 1, tokens, size\]. The result
/// is \[batch, tokens, heads, size\].
pub fn by_tables(context: &Context, x: &Matrix, tables: [&Matrix; 2], is_backward: bool) -> Result<Matrix> {
    let by_tokens = |axes: &[usize]| [axes[0], axes[2], axes[1], axes[3]];
    let x = x.as_strided(by_tokens(x.shape()), by_tokens(x.strides()), 0)?;
    let (y, half): (Matrix, _) = (context.empty(x.shape())?, x.shape()[3] / 2);
    let halves = |whole: &Matrix| -> Result<_> { Ok([whole.narrow(3, ..half)?, whole.narrow(3, half..)?]) };
    let of_table = |table: &Matrix| {
        let (shape, strides) = (table.shape(), table.strides());
        halves(&table.as_strided([shape[0], shape[1], 1, shape[2]], [strides[0], strides[1], 0, strides[2]], 0)?)
    };
    let (x, cos, sin, to) = (halves(&x)?, of_table(tables[0])?, of_table(tables[1])?, halves(&y)?);
    let arguments = (&x[0], &x[1], &cos[0], &cos[1], &sin[0], &sin[1], is_backward, &to[0], &to[1]);
    context.kernel::<rotary::rotate_by_tables>()?.run(arguments)?;
    Ok(y)
}
