//! MXFP8, MXFP4 and NVFP4: block scales that Blackwell's tensor cores apply.

use super::Gemm;
use super::registry::{self, Operands};
use crate::device::{DeviceDescription, Tensor};
use crate::error::{Error, Result};
use crate::launch::{TiledScales, may_overlap};
use crate::select::{Requirements, Search};
use crate::{Accumulation, DType, GroupAxis, ScaleBlock};

/// Whether the selector has a variant on `card` for these types of element with this kind of scale.
pub(crate) fn has_variant(
    card: &DeviceDescription,
    inputs: (DType, DType),
    block: ScaleBlock,
    groups: Option<GroupAxis>,
) -> bool {
    let requirements = Requirements {
        inputs,
        accumulation: Accumulation::Promoted,
        groups,
        weights: None,
        blocks: Some(block),
        gather: None,
        fuses: true,
        portable: false,
        is_chosen: false,
    };
    let variants = registry::variants(Operands::BlockScaled, groups.is_some());
    variants.iter().any(|variant| requirements.check(variant.capabilities(), card).is_ok())
}

impl<'a> Gemm<'a> {
    /// Makes this a GEMM of MXFP8, MXFP4 or NVFP4, with the scales of A's rows and of B's columns. It needs Blackwell.
    ///
    /// For MXFP8, A and B are fp8. For the others they are `u8` of \[M, K / 2\] and \[K / 2, N\], and each byte holds two
    /// neighbours along K, the first in its low four bits. NVFP4's per-tensor scales go to [`scales`](Self::scales).
    pub fn tiled_scales(self, a: &'a TiledScales, b: &'a TiledScales) -> Self {
        Self { tiled_scales: Some([a, b]), family: self.family.with_block_scales(), ..self }
    }

    /// The values in one element of A and B: two for fp4.
    pub(crate) fn packing(&self) -> usize {
        if self.tiled_scales.is_some() && self.a.dtype() == DType::U8 { 2 } else { 1 }
    }

    /// Checks the tiled scales. The caller must have checked A and B.
    pub(super) fn check_tiled_scales(&self, d: &Tensor) -> Result<()> {
        let (Some(both), kernel) = (self.tiled_scales, self.family.name) else { return Ok(()) };
        let refuse = |argument: &str, reason: &str| {
            Err(Error::BadArgument { kernel, argument: argument.to_owned(), reason: reason.to_owned() })
        };
        if self.block_scales.is_some() || self.weights.is_some() {
            return refuse("`tiled_scales`", "cannot stand beside `block_scales` or quantised weights");
        } else if both[0].block != both[1].block {
            return refuse("the tiled scales", "must be of one format, not one of MX and one of NVFP4");
        } else if self.groups.is_some_and(|groups| groups.axis == GroupAxis::K && !groups.is_padded) {
            return refuse(
                "the sizes",
                "must be multiples of 128 in a wgrad with tiled scales; pad them, and call `padded`",
            );
        }
        let blocks = (self.a.extents()[2] * self.packing()).div_ceil(both[0].block.depth() as usize);
        for (at, (scales, operand)) in both.into_iter().zip([self.a, self.b]).enumerate() {
            let argument = || format!("the tiled scales of {}", self.names[at]);
            let (planes, lines) = (operand.extents()[0], operand.extents()[1 + at]);
            if [scales.rows, scales.blocks] != [lines, blocks] || ![1, planes].contains(&scales.tiles.extents()[0]) {
                let (found, operand) = (scales.shape(), operand.shape());
                return refuse(
                    &argument(),
                    &format!("have shape {found:?}, but {operand:?} needs [{lines}, {blocks}]"),
                );
            } else if scales.tiles.device() == d.device() && may_overlap(d, scales.tiles.as_any()) {
                return Err(Error::Overlap { kernel, written: self.names[2].to_owned(), other: argument() });
            }
        }
        Ok(())
    }
}
