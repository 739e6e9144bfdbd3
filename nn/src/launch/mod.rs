//! The launches that take more than a line: they allocate results, or rearrange their tensors as a kernel wants them.
//!
//! Layers check what users give them, so a tensor of the wrong shape is a fault of the caller, and panics. The Python
//! package shares the public modules, which are not a stable interface.

pub(crate) mod copy;
pub mod decoding;
pub mod experts;
pub mod norm;
pub mod rotary;
pub mod sums;
pub mod swiglu;
pub mod tokens;

use tilewright::{Tensor, bf16};

/// A matrix with a row for each token. It is contiguous, unless its use says otherwise.
pub(crate) type Matrix = Tensor<bf16>;

/// A matrix's rows and columns.
pub(crate) fn sides<T>(matrix: &Tensor<T>) -> [usize; 2] {
    matrix.shape().try_into().expect("it is a matrix")
}
