//! A norm, an activation or a gather that is fused into a cast, so that its result never goes through memory.

use tilewright_kernels::quantize::prelude::{self, GELU, NORM, SWIGLU};

use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::{DType, bf16};

/// A fused prologue, applied to a `bf16` matrix \[R, C\] with contiguous rows before it is quantised. Not a stable interface.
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
    /// silu(x) * values, times any weight of each row.
    SwiGlu { values: &'a Tensor<bf16>, weights: Option<&'a Tensor<f32>> },
    /// The rows of x that these indices name. One that names no row gives zeros.
    Gather(&'a Tensor<i32>),
}

impl<'a> Prelude<'a> {
    /// The shape of the result on `x`.
    pub fn shape(self, x: &Tensor) -> Vec<usize> {
        match (self, x.shape()) {
            (Self::Gather(indices), &[_, cols]) => vec![indices.len(), cols],
            (_, shape) => shape.to_vec(),
        }
    }

    pub(super) fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        let all = match self {
            Self::Norm { moments, gain, bias, .. } => {
                [Some(moments.as_any()), Some(gain.as_any()), bias.map(Tensor::as_any)]
            }
            Self::SwiGlu { values, weights } => [Some(values.as_any()), weights.map(Tensor::as_any), None],
            Self::Gather(indices) => [Some(indices.as_any()), None, None],
            Self::None | Self::Gelu => [None; 3],
        };
        all.into_iter().flatten()
    }

    fn suits(self, x: &Tensor) -> bool {
        let &[rows, cols] = x.shape() else { return false };
        let is_matrix = |it: &Tensor| it.shape() == x.shape() && (it.strides()[1] == 1 || cols <= 1 || rows == 0);
        let is_vector = |it: &Tensor, len: usize| it.len() == len && it.is_row_major();
        let others_suit = match self {
            Self::SwiGlu { values, weights } => {
                is_matrix(values.as_any()) && weights.is_none_or(|it| is_vector(it.as_any(), rows))
            }
            Self::Gather(indices) => indices.is_row_major(),
            _ => self.tensors().zip([2 * rows, cols, cols]).all(|(tensor, len)| is_vector(tensor, len)),
        };
        x.dtype() == DType::BF16 && is_matrix(x) && others_suit
    }

    /// Checks the prelude against x, and returns it as a kernel argument. A gather is part of the kernel's source instead.
    pub(super) fn of(self, x: &Tensor) -> Result<prelude::Prelude> {
        let none = prelude::Prelude::default();
        match self {
            Self::None => Ok(none),
            _ if !self.suits(x) => {
                Err(Error::shape(format!("{self:?} needs a matching bf16 matrix with contiguous rows, not {x:?}")))
            }
            Self::Gather(_) => Ok(none),
            Self::Gelu => Ok(prelude::Prelude { kind: GELU, ..none }),
            Self::Norm { moments, gain, gain_offset, bias } => Ok(prelude::Prelude {
                kind: NORM,
                gain_offset: gain_offset.to_bits(),
                moments: moments.address(),
                gain: gain.address(),
                bias: bias.map_or(0, Tensor::address),
                ..none
            }),
            Self::SwiGlu { values, weights } => Ok(prelude::Prelude {
                kind: SWIGLU,
                values: values.address(),
                values_stride_bytes: (values.strides()[0] * size_of::<bf16>()) as u64,
                weights: weights.map_or(0, Tensor::address),
                ..none
            }),
        }
    }
}
