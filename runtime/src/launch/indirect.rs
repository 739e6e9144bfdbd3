//! GEMM operands that are never stored: gathered rows, and a convolution's im2col matrix.

use std::fmt;

use tilewright_dsl::Plain;
use tilewright_dsl::parameter::{Indirection, Writer};
use tilewright_dsl::tile::{GatherLayout, Im2colLayout};

use super::grid::MAX_EXTENT;
use super::matrix::{Lines, address};
use crate::Order;
use crate::device::Tensor;
use crate::error::{Error, Result};

/// A matrix that a kernel assembles from another tensor as it loads it: the argument of a `Gathered` or an `Im2col`.
///
/// [`Tensor::gather_rows`] and [`Tensor::im2col`] make one, and copy nothing.
#[derive(Clone)]
pub struct IndirectMatrix {
    /// A view with the matrix's shape and type, whose elements mean nothing.
    pub(crate) outline: Tensor,
    pub(crate) source: Tensor,
    pub(crate) addressing: Addressing,
    /// `ColMajor` once the matrix has been transposed.
    order: Order,
}

#[derive(Clone)]
pub(crate) enum Addressing {
    Indices(Tensor),
    Patches(Im2colLayout),
}

impl<T> Tensor<T> {
    /// The matrix whose row `i` is row `indices[i]` of this one, or zeros if that index is negative.
    ///
    /// The indices are read when a kernel runs, and one beyond the last row stops the kernel.
    pub fn gather_rows(&self, indices: &Tensor<i32>) -> Result<IndirectMatrix> {
        let (&[_, cols], &[count], true) = (self.shape(), indices.shape(), indices.is_row_major()) else {
            let (shape, of_indices, strides) = (self.shape(), indices.shape(), indices.strides());
            return Err(Error::shape(format!(
                "rows are gathered from a matrix by a contiguous vector, not from shape {shape:?} by shape \
                 {of_indices:?} with strides {strides:?}"
            )));
        };
        if self.shape()[0] > MAX_EXTENT {
            let what = format!("a matrix of shape {:?} to gather from", self.shape());
            return Err(Error::TooLarge { what, limit: format!("{MAX_EXTENT} rows") });
        }
        IndirectMatrix::new(self.as_any(), [count, cols], Addressing::Indices(indices.erase()))
    }
}

impl IndirectMatrix {
    pub(crate) fn new(source: &Tensor, shape: [usize; 2], addressing: Addressing) -> Result<Self> {
        if source.is_empty() && !shape.contains(&0) {
            let reason =
                format!("a tensor of shape {:?} is empty, so no {shape:?} matrix can be read from it", source.shape());
            return Err(Error::shape(reason));
        }
        let outline = source.as_strided(shape, [0; 2], 0)?;
        Ok(Self { outline, source: source.clone(), addressing, order: Order::RowMajor })
    }

    /// The matrix's rows and columns.
    pub fn shape(&self) -> &[usize] {
        self.outline.shape()
    }

    /// The transposed matrix, which is column-major.
    #[must_use]
    pub fn t(&self) -> Self {
        let order = if self.order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
        Self { outline: self.outline.t(), order, ..self.clone() }
    }

    /// The tensors that a kernel reads for the matrix.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let indices = if let Addressing::Indices(indices) = &self.addressing { Some(indices) } else { None };
        [&self.source].into_iter().chain(indices)
    }

    /// Writes the matrix for a parameter of this kind, or says why it cannot be one.
    pub(super) fn encode(&self, order: Order, indirection: Indirection, writer: &mut Writer) -> Result<(), String> {
        match (&self.addressing, indirection) {
            (Addressing::Indices(_), Indirection::Im2col) => {
                Err("has gathered rows, but must come from `im2col`".into())
            }
            (Addressing::Patches(_), Indirection::GatheredLhs | Indirection::GatheredRhs) => {
                Err("is an im2col matrix, but must come from `gather_rows`".into())
            }
            _ if order != self.order => Err(format!("is {:?}, but must be {order:?}; `t()` transposes it", self.order)),
            (Addressing::Patches(layout), _) => {
                writer.packed(layout.as_halves());
                Ok(())
            }
            (Addressing::Indices(indices), _) => {
                let (source, [_, rows, cols]) = (&self.source, self.source.extents());
                let refusal =
                    |reason| format!("gathers from a matrix with strides {:?}, and {reason}", source.strides());
                Lines::of(source, Order::RowMajor).map_err(|obstacle| refusal(obstacle.describe(Order::RowMajor)))?;
                let pitch_bytes = u32::try_from(source.steps()[1] * source.dtype().bytes())
                    .map_err(|_| refusal("its rows are 4 GiB or more apart".to_owned()))?;
                let (count, shape) = (indices.len() as u32, [rows as u32, cols as u32]);
                let source = address(source);
                writer
                    .packed(GatherLayout { source, indices: indices.address(), count, shape, pitch_bytes }.as_halves());
                Ok(())
            }
        }
    }
}

impl fmt::Debug for IndirectMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndirectMatrix").field("shape", &self.shape()).field("source", &self.source).finish()
    }
}
