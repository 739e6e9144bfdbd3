//! Grouped GEMMs that read one operand's rows through an index tensor.

use super::Gemm;
use crate::Side;
use crate::device::Tensor;
use crate::error::Result;
use crate::launch::IndirectMatrix;

/// A gathered operand. The GEMM's own `a` or `b` then gives only that operand's shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gather<'a> {
    pub side: Side,
    /// The matrix that is gathered from, in the operand's orientation.
    pub source: &'a Tensor,
    /// Whether that orientation is the transpose of the caller's, so that the indices choose its columns.
    pub is_transposed: bool,
    pub indices: &'a Tensor<i32>,
}

impl Gather<'_> {
    /// The operand, gathered from `source`: this gather's own, or a copy of it.
    pub fn matrix(&self, source: &Tensor) -> Result<IndirectMatrix> {
        let source = source.plane(0)?;
        if self.is_transposed {
            Ok(source.t().gather_rows(self.indices)?.t())
        } else {
            source.gather_rows(self.indices)
        }
    }
}

impl<'a> Gemm<'a> {
    /// The tensors that hold the elements of A and B.
    #[inline]
    pub(super) fn stored(&self) -> [&'a Tensor; 2] {
        match self.gather {
            Some(Gather { side: Side::A, source, .. }) => [source, self.b],
            Some(Gather { source, .. }) => [self.a, source],
            None => [self.a, self.b],
        }
    }
}
