//! The block scales of a launch.

use tilewright_dsl::tile::scaled::{BlockScales, ScaleLayout};

use crate::ScaleBlock;
use crate::device::Tensor;

/// The side of a block of elements that share a scale.
pub(crate) const SCALE_SIDE: usize = 128;

/// One operand's block scales, whose shape has already been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks<'a> {
    pub scales: &'a Tensor,
    /// The axis of [`Tensor::extents`] that is neither the batch nor K: 1 (M) for A, and 2 (N) for B.
    pub across: usize,
    /// The operand's extent along that axis: M for A, and N for B.
    pub lines: usize,
}

impl Blocks<'_> {
    pub fn kind(&self) -> ScaleBlock {
        if self.scales.extents()[self.across] == self.lines.div_ceil(SCALE_SIDE) {
            ScaleBlock::Square
        } else {
            ScaleBlock::Line
        }
    }

    /// Log2 of the number of rows of A, or columns of B, that share a scale.
    pub fn shift(&self) -> u32 {
        if self.kind() == ScaleBlock::Square { SCALE_SIDE.ilog2() } else { 0 }
    }

    /// The kernel parameter for A's and B's scales. Empty scales still need a valid address, and get `live_address`.
    pub(super) fn layout(both: [Self; 2], live_address: u64) -> BlockScales {
        let layout = |blocks: Self| {
            let (steps, is_empty) = (blocks.scales.steps(), blocks.scales.is_empty());
            ScaleLayout {
                address: if is_empty { live_address } else { blocks.scales.address() },
                strides_bytes: [0, blocks.across, 3 - blocks.across]
                    .map(|axis| if is_empty { 0 } else { 4 * steps[axis] as u64 }),
                last: blocks.lines.saturating_sub(1) as u32,
                shift: blocks.shift(),
            }
        };
        BlockScales { operands: both.map(layout), blocks: both[0].scales.extents()[3 - both[0].across] as u64 }
    }
}
