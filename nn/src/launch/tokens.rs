//! The kernels that index by token ids.

use tilewright::{Tensor, bf16};
use tilewright_kernels::layers::{embedding, loss};

use super::Matrix;
use crate::{Context, Result, Tokens};

/// Each token's row of `table`, plus the row of `positions` for its position in the sequence.
pub fn embed(context: &Context, tokens: &Tokens, table: &Matrix, positions: Option<&Matrix>) -> Result<Matrix> {
    let y = context.empty([tokens.ids().len(), super::sides(table)[1]])?;
    context.kernel::<embedding::embed>()?.run((tokens.ids(), table, positions, &y))?;
    Ok(y)
}

/// Adds each row of `dy` to its token's row of `gradient`.
pub fn embed_gradient(context: &Context, tokens: &Tokens, dy: &Matrix, gradient: &Tensor<f32>) -> Result<()> {
    Ok(context.kernel::<embedding::embed_gradient>()?.run((tokens.ids(), tokens.links(), dy, dy, gradient))?)
}

/// Returns each row's loss, and `weight` times its gradient. The rows of the logits and the gradient may be padded.
pub fn cross_entropy(
    context: &Context,
    logits: &Tensor<f32>,
    targets: &Tokens,
    weight: f32,
) -> Result<(Tensor<f32>, Matrix)> {
    let sides @ [rows, cols] = super::sides(logits);
    assert!(targets.bound() <= cols);
    let (losses, gradient) = (context.empty([rows])?, padded::<bf16>(context, sides)?);
    context.kernel::<loss::cross_entropy>()?.run((logits, targets.ids(), weight, &losses, &gradient))?;
    Ok((losses, gradient))
}

/// Allocates a matrix with its pitch padded to 8 elements, so that a GEMM reads it in place for any vocabulary size.
pub fn padded<T: tilewright::Element>(context: &Context, [rows, cols]: [usize; 2]) -> Result<Tensor<T>> {
    Ok(context.empty([rows, cols.next_multiple_of(8)])?.narrow(1, ..cols)?)
}
