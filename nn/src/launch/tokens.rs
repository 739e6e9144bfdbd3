//! The kernels that index by token ids.

use tilewright::{Tensor, bf16};
use tilewright_kernels::layers::{embedding, loss};

use super::Matrix;
use crate::{Context, Result, Tokens};

/// A chunk of a head's logits has about this many values, which take 384 MiB with their gradient.
const CHUNK_VALUES: usize = 1 << 26;
/// A chunk's tokens are a multiple of this. With fewer, adding to the weight's f32 gradient is bound by memory.
const CHUNK_TOKENS: usize = 1024;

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
    context.kernel::<loss::cross_entropy>()?.run((logits, cols as u32, targets.ids(), weight, &losses, &gradient))?;
    Ok((losses, gradient))
}

/// An output head and its cross-entropy, which hold the logits x Wᵀ of only one chunk of tokens at a time.
pub struct HeadLoss<'a> {
    pub x: &'a Matrix,
    pub weight: &'a Matrix,
    /// Contiguous. One that is neither a class nor [`Tokens::IGNORED`] stops the kernel.
    pub targets: &'a Tensor<u32>,
    pub losses: &'a Tensor<f32>,
    /// These get the gradients of the sum of the losses.
    pub dx: Option<&'a Matrix>,
    pub dw: Option<&'a Tensor<f32>>,
}

impl HeadLoss<'_> {
    pub fn run(&self, context: &Context) -> Result<()> {
        let [classes, _] = super::sides(self.weight);
        self.run_in_chunks(context, (CHUNK_VALUES / classes / CHUNK_TOKENS).max(1) * CHUNK_TOKENS)
    }

    pub fn run_in_chunks(&self, context: &Context, chunk: usize) -> Result<()> {
        let ([tokens, _], [classes, _]) = (super::sides(self.x), super::sides(self.weight));
        let sides = [chunk.min(tokens), classes];
        let (logits, gradient) = (padded::<f32>(context, sides)?, padded::<bf16>(context, sides)?);
        // With no tokens, one empty chunk zeroes dW.
        for first in (0..tokens.max(1)).step_by(chunk) {
            let rows = first..tokens.min(first + chunk);
            let (logits, gradient) = (logits.narrow(0, ..rows.len())?, gradient.narrow(0, ..rows.len())?);
            let (x, targets) = (self.x.narrow(0, rows.clone())?, self.targets.narrow(0, rows.clone())?);
            context.gemm(&x, &self.weight.t()).run_into(&logits)?;
            let arguments = (&logits, classes as u32, &targets, 1.0, &self.losses.narrow(0, rows.clone())?, &gradient);
            context.kernel::<loss::cross_entropy>()?.run(arguments)?;
            if let Some(dx) = self.dx {
                context.gemm(&gradient, self.weight).run_into(&dx.narrow(0, rows)?)?;
            }
            if let Some(dw) = self.dw {
                let transposed = gradient.t();
                let wgrad = context.gemm(&transposed, &x);
                if first == 0 { wgrad } else { wgrad.plus(1.0, dw) }.run_into(dw)?;
            }
        }
        Ok(())
    }
}

/// Allocates a matrix with its pitch padded to 8 elements, so that a GEMM reads it in place for any vocabulary size.
pub fn padded<T: tilewright::Element>(context: &Context, [rows, cols]: [usize; 2]) -> Result<Tensor<T>> {
    Ok(context.empty([rows, cols.next_multiple_of(8)])?.narrow(1, ..cols)?)
}
