//! Block scales: fp8 scales that change along K.

use super::Gemm;
use crate::ScaleBlock;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::{Blocks, SCALE_SIDE, may_overlap};

impl<'a> Gemm<'a> {
    /// Multiplies each block of 128 values along K of an fp8 A and B by its own scale.
    ///
    /// `a` is `[M, ⌈K/128⌉]`, or `[⌈M/128⌉, ⌈K/128⌉]` for 128x128 blocks. `b` is `[⌈K/128⌉, N]` or
    /// `[⌈K/128⌉, ⌈N/128⌉]`. Both may have any strides, and their operand's batch axis in front. Accumulation is always
    /// promoted. A family of your own needs a tile with `scales`.
    pub fn block_scales(self, a: &'a Tensor<f32>, b: &'a Tensor<f32>) -> Self {
        Self { block_scales: Some([a.as_any(), b.as_any()]), family: self.family.with_block_scales(), ..self }
    }

    pub(crate) fn blocks(&self) -> Option<[Blocks<'a>; 2]> {
        let blocks = |scales, operand: &Tensor, across| Blocks { scales, across, lines: operand.extents()[across] };
        self.block_scales.map(|[of_a, of_b]| [blocks(of_a, self.a, 1), blocks(of_b, self.b, 2)])
    }

    /// The kinds of A's and B's block scales, tiled or not.
    #[inline]
    pub(crate) fn scale_blocks(&self) -> Option<[ScaleBlock; 2]> {
        let tiled = self.tiled_scales.map(|both| both.map(|scales| scales.block));
        tiled.or_else(|| self.blocks().map(|both| both.map(|blocks| blocks.kind())))
    }

    /// Checks the block scales. The caller must have checked A and B.
    pub(super) fn check_blocks(&self, d: &Tensor) -> Result<()> {
        if self.bias_gradient.is_some() && self.scale_blocks().is_some() {
            let reason = "cannot be summed from a block-scaled dy; sum dy before it is quantised".to_owned();
            return Err(Error::BadArgument {
                kernel: self.family.name,
                argument: "the bias's gradient".to_owned(),
                reason,
            });
        }
        let (Some(both), kernel) = (self.blocks(), self.family.name) else { return Ok(()) };
        for ((Blocks { scales, across, lines }, operand), name) in
            both.into_iter().zip([self.a, self.b]).zip(self.names)
        {
            let argument = || format!("the tensor of {name}'s block scales");
            let (found, [planes, rows, cols]) = (scales.extents(), operand.extents());
            let (blocks, squares) = ([rows, cols][2 - across].div_ceil(SCALE_SIDE), lines.div_ceil(SCALE_SIDE));
            let has_planes = matches!(scales.shape().len(), 2 | 3) && [1, planes].contains(&found[0]);
            if !has_planes || found[3 - across] != blocks || ![lines, squares].contains(&found[across]) {
                let reason = format!(
                    "has shape {:?}, but must have {blocks} along the reduction axis, and across it {lines}, or \
                     {squares} for 128x128 blocks; its axes are those of {name}, and `t()` transposes a view",
                    scales.shape()
                );
                return Err(Error::BadArgument { kernel, argument: argument(), reason });
            }
            if scales.device() == d.device() && may_overlap(d, scales) {
                return Err(Error::Overlap { kernel, written: self.names[2].to_owned(), other: argument() });
            }
        }
        Ok(())
    }
}
