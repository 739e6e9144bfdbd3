//! Block scales, as the reference applies them to sampled rows and columns.

use super::sample;
use crate::ScaleBlock;
use crate::device::Tensor;
use crate::error::Result;
use crate::launch::Blocks;

/// One operand's block scales, for a GEMM that may be one group of a grouped GEMM.
#[derive(Clone)]
pub(super) struct BlockScales {
    /// The scales, viewed with K as the last axis.
    scales: Tensor,
    shift: u32,
    /// The values along K that share a scale.
    depth: usize,
    /// Where this GEMM starts in the whole operand: its batch index, its row of A or column of B, and its K offset.
    pub origin: [usize; 3],
}

/// The block scales of the sampled rows of A, or columns of B.
pub(super) struct Factors {
    values: Vec<f64>,
    /// The number of scales in one line. A line has `k` values, and starts `lead` values into its first block.
    blocks: usize,
    k: usize,
    lead: usize,
    depth: usize,
}

impl BlockScales {
    pub fn of(blocks: Blocks<'_>, kind: ScaleBlock) -> Self {
        let scales = if blocks.across == 1 { blocks.scales.clone() } else { blocks.scales.t() };
        Self { scales, shift: blocks.shift(), depth: kind.depth() as usize, origin: [0; 3] }
    }

    pub fn fetch(&self, plane: usize, lines: &[usize], k: usize) -> Result<Factors> {
        let [first_plane, first_line, first] = self.origin;
        let rows: Vec<_> = lines.iter().map(|line| (first_line + line) >> self.shift).collect();
        let blocks = if k == 0 { 0..0 } else { first / self.depth..(first + k).div_ceil(self.depth) };
        let values = match blocks.is_empty() {
            true => Vec::new(),
            false => sample::fetch(&self.scales.plane(first_plane + plane)?, &rows, blocks.clone())?,
        };
        Ok(Factors { values, blocks: blocks.len(), k, lead: first % self.depth, depth: self.depth })
    }
}

impl Factors {
    /// The scale of the value at `index` in the concatenated lines.
    pub fn at(&self, index: usize) -> f64 {
        self.values[index / self.k * self.blocks + (self.lead + index % self.k) / self.depth]
    }
}
