//! A norm or an activation that is fused into a cast, so that its result never goes through memory.

use tilewright_kernels::quantize::prelude::{self, GELU, NORM};

use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::{DType, bf16};

/// A fused prologue, applied to a contiguous `bf16` matrix \[R, C\] before it is quantised. Not a stable interface.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the variant describes its fields")]
#[doc(alias = "prologue")]
pub enum Prelude<'a> {
    /// Nothing.
    None,
    /// GELU.
    Gelu,
    /// (x - mean) * rstd * (gain + gain_offset) + bias, with each row's mean and rstd in `moments`.
    Norm { moments: &'a Tensor<f32>, gain: &'a Tensor<bf16>, gain_offset: f32, bias: Option<&'a Tensor<bf16>> },
}

impl<'a> Prelude<'a> {
    pub(super) fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        let all = match self {
            Self::Norm { moments, gain, bias, .. } => {
                [Some(moments.as_any()), Some(gain.as_any()), bias.map(Tensor::as_any)]
            }
            _ => [None; 3],
        };
        all.into_iter().flatten()
    }

    /// Checks the prelude against x, and returns it as a kernel argument.
    pub(super) fn of(self, x: &Tensor) -> Result<prelude::Prelude> {
        let fits = |rows: usize, cols: usize| {
            self.tensors().zip([2 * rows, cols, cols]).all(|(tensor, len)| tensor.len() == len && tensor.is_row_major())
        };
        let suits =
            x.dtype() == DType::BF16 && x.is_row_major() && matches!(*x.shape(), [rows, cols] if fits(rows, cols));
        match self {
            Self::None => Ok(prelude::Prelude::default()),
            _ if !suits => Err(Error::shape(format!("{self:?} needs a matching contiguous bf16 matrix, not {x:?}"))),
            Self::Gelu => Ok(prelude::Prelude { kind: GELU, ..Default::default() }),
            Self::Norm { moments, gain, gain_offset, bias } => Ok(prelude::Prelude {
                kind: NORM,
                gain_offset: gain_offset.to_bits(),
                moments: moments.address(),
                gain: gain.address(),
                bias: bias.map_or(0, Tensor::address),
            }),
        }
    }
}
