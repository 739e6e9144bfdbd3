//! GEMMs with a strip epilogue, whose D need not have the product's shape.

use tilewright_dsl::parameter::{Extent, Kind};

use super::Gemm;
use crate::GroupAxis;
use crate::device::Tensor;
use crate::error::{Error, Result};

impl Gemm<'_> {
    /// The batch, M and N of A B, and how many of those axes its shape has.
    pub(super) fn product_extents(&self) -> ([usize; 3], usize) {
        let ([a_planes, m, _], [b_planes, _, n]) = (self.a.extents(), self.b.extents());
        match self.groups {
            Some(groups) if groups.axis == GroupAxis::M && !groups.is_masked => ([1, m, n], 2),
            Some(groups) => ([groups.count(), m, n], 3),
            None => (
                [if a_planes == 1 { b_planes } else { a_planes }, m, n],
                self.a.shape().len().max(self.b.shape().len()),
            ),
        }
    }

    /// The batch, M and N of the GEMM into `d`.
    #[inline]
    pub(super) fn extents(&self, d: &Tensor) -> [usize; 3] {
        if self.family.strips.is_some() { self.product_extents().0 } else { d.extents() }
    }

    /// The shape of a new D.
    pub(super) fn output_shape(&self) -> Vec<usize> {
        let (extents, rank) = self.product_extents();
        self.beside_product(&extents[3 - rank..])
    }

    /// The shape of D beside a product of this shape.
    pub(super) fn beside_product(&self, shape: &[usize]) -> Vec<usize> {
        match self.family.strips.map(|strips| (strips.kinds[0], strips.region.tile)) {
            Some((Kind::Tensor(_, extent, _), Some(tile))) => crate::launch::shape_beside(extent, tile, shape),
            _ => shape.to_vec(),
        }
    }

    /// Whether the kernel may leave part of D unwritten, so that a new one must start as zeros.
    pub(super) fn scatters(&self) -> bool {
        self.family.strips.is_some_and(|strips| matches!(strips.kinds[0], Kind::Tensor(_, Extent::Table, _)))
    }

    /// Refuses the parameters that have no meaning where a group may start at any row.
    pub(super) fn check_strips_in_groups(&self) -> Result<()> {
        let Some((strips, groups)) = self.family.strips.zip(self.groups.filter(|it| it.axis == GroupAxis::M)) else {
            return Ok(());
        };
        for (kind, name) in strips.kinds.iter().zip(strips.own_names()) {
            let reason = match kind.given() {
                Kind::Tensor(_, Extent::PerColumn, _) => "is a `PerColumnMut`, but a group's strips start at any row",
                Kind::PerRow(_) if groups.is_masked => "is a `PerRow`, but masked groups take a `Matrix` of [G, R, 1]",
                _ => continue,
            };
            return Err(Error::BadArgument {
                kernel: self.family.name,
                argument: (*name).to_owned(),
                reason: reason.to_owned(),
            });
        }
        Ok(())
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
