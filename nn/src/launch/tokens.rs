//! The kernels that index by token ids.

use tilewright::{Tensor, bf16};
use tilewright_kernels::layers::{embedding, loss};

use super::{Matrix, assert_dense, block_a_row, cells};
use crate::{Context, Result, Tokens};

/// Each token's row of `table`, plus the row of `positions` for its position in the sequence.
pub fn embed(context: &Context, tokens: &Tokens, table: &Matrix, positions: Option<&Matrix>) -> Result<Matrix> {
    let ([vocabulary, cols], sequence) = (super::sides(table), tokens.shape().last().copied().unwrap_or(1));
    assert!(tokens.are_all_below(vocabulary));
    assert_dense([table], table.len());
    assert_dense(positions, sequence * cols);
    let sides = [tokens.ids().len(), cols];
    let (y, (cells, grid)) = (context.empty(sides)?, cells(sides)?);
    let arguments = (tokens.ids(), table, positions, sequence as u32, &y, &cells);
    // SAFETY: every id is a row of `table`, every position is a row of `positions`, and y is a new allocation.
    unsafe { context.kernel::<embedding::embed>()?.launch_unchecked(grid, arguments) }?;
    Ok(y)
}

/// Adds each row of `dy` to its token's row of `gradient`.
pub fn embed_gradient(context: &Context, tokens: &Tokens, dy: &Matrix, gradient: &Tensor<f32>) -> Result<()> {
    let [vocabulary, cols] = super::sides(gradient);
    assert!(tokens.are_all_below(vocabulary));
    assert_dense([dy], tokens.ids().len() * cols);
    assert_dense([gradient], gradient.len());
    let (cells, grid) = cells([tokens.ids().len(), cols])?;
    let arguments = (tokens.ids(), tokens.links(), dy, gradient, &cells);
    // SAFETY: every id is a row of `gradient`. `Tokens` built the links from these ids, and never exposes either.
    Ok(unsafe { context.kernel::<embedding::embed_gradient>()?.launch_unchecked(grid, arguments) }?)
}

/// Returns each row's loss, and `weight` times its gradient. The rows of the logits and the gradient may be padded.
pub fn cross_entropy(
    context: &Context,
    logits: &Tensor<f32>,
    targets: &Tokens,
    weight: f32,
) -> Result<(Tensor<f32>, Matrix)> {
    let sides @ [rows, cols] = super::sides(logits);
    assert!(targets.ids().len() == rows && targets.bound() <= cols && logits.strides()[1] == 1);
    let (losses, gradient) = (context.empty([rows])?, padded::<bf16>(context, sides)?);
    let pitches = [logits.strides()[0], gradient.strides()[0]].map(|pitch| pitch as u64);
    let arguments = (logits, pitches[0], cols as u32, targets.ids(), weight, &losses, &gradient, pitches[1]);
    // SAFETY: every target is below `cols` or is `IGNORED`, and `losses` and `gradient` are new allocations.
    unsafe { context.kernel::<loss::cross_entropy>()?.launch_unchecked(block_a_row(sides, 8)?, arguments) }?;
    Ok((losses, gradient))
}

/// Allocates a matrix with its pitch padded to 8 elements, so that a GEMM reads it in place for any vocabulary size.
pub fn padded<T: tilewright::Element>(context: &Context, [rows, cols]: [usize; 2]) -> Result<Tensor<T>> {
    Ok(context.empty([rows, cols.next_multiple_of(8)])?.narrow(1, ..cols)?)
}
