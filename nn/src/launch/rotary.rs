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
