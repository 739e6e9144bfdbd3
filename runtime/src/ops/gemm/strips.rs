//! GEMMs with a strip epilogue, whose D need not have the product's shape.

use tilewright_dsl::parameter::Kind;

use super::Gemm;
use crate::device::Tensor;
use crate::error::{Error, Result};

impl Gemm<'_> {
    /// The batch, M and N of A B, and how many of those axes its shape has.
    pub(super) fn product_extents(&self) -> ([usize; 3], usize) {
        let ([a_planes, m, _], [b_planes, _, n]) = (self.a.extents(), self.b.extents());
        ([if a_planes == 1 { b_planes } else { a_planes }, m, n], self.a.shape().len().max(self.b.shape().len()))
    }

    /// The batch, M and N of the GEMM into `d`.
    #[inline]
    pub(super) fn extents(&self, d: &Tensor) -> [usize; 3] {
        if self.family.strips.is_some() { self.product_extents().0 } else { d.extents() }
    }

    /// The shape of a new D.
    pub(super) fn output_shape(&self) -> Vec<usize> {
        let (extents, rank) = self.product_extents();
        let shape = &extents[3 - rank..];
        match self.family.strips.map(|strips| (strips.kinds[0], strips.region.tile)) {
            Some((Kind::Tensor(_, extent, _), Some(tile))) => crate::launch::shape_beside(extent, tile, shape),
            _ => shape.to_vec(),
        }
    }

    /// For a strip epilogue, what stands for the kernel's `Output`: a view of `d` that gives only the product's shape.
    #[inline]
    pub(super) fn outline(&self, d: &Tensor) -> Result<Option<Tensor>> {
        let Some(strips) = self.family.strips else { return Ok(None) };
        let (extents, rank) = self.product_extents();
        let skipped = 3 - rank.clamp(2, 3);
        d.as_strided(&extents[skipped..], &[0; 3][skipped..], 0).map(Some).map_err(|_| Error::BadArgument {
            kernel: self.family.name,
            argument: strips.own_names()[0].to_owned(),
            reason: format!("is empty, and the product has shape {:?}", &extents[skipped..]),
        })
    }
}
