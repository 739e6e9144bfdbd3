//! Strided copies.

use tilewright::{DType, Tensor, bf16};
use tilewright_kernels::repack::copy;

use crate::{Context, Result};

/// A row-major copy.
pub fn copy_of(context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
    let copy = context.empty(x.shape())?;
    copy_view(context, x, &copy).map(|()| copy)
}

pub fn copy_view(context: &Context, from: &Tensor<bf16>, to: &Tensor<bf16>) -> Result<()> {
    let bits = |tensor: &Tensor<bf16>| tensor.reinterpret(DType::U16, tensor.shape(), tensor.strides(), 0);
    Ok(context.kernel::<copy<u16>>()?.run((&bits(from)?, &bits(to)?))?)
}
