//! Block scales, as the reference applies them to sampled rows and columns.

use super::sample;
use crate::device::Tensor;
use crate::error::Result;
use crate::launch::{Blocks, SCALE_SIDE};

/// One operand's, for a product that may be one group of a larger one.
#[derive(Clone)]
pub(super) struct BlockScales {
    /// With K last.
    scales: Tensor,
    shift: u32,
    /// The product's first plane, line and value of K in the whole operand.
    pub origin: [usize; 3],
}

/// Those of some lines.
pub(super) struct Factors {
    values: Vec<f64>,
    /// Those of a line, its values, and how far into its first block it starts.
    blocks: usize,
    k: usize,
    lead: usize,
}

impl BlockScales {
    pub fn of(blocks: Blocks<'_>) -> Self {
        let scales = if blocks.across == 1 { blocks.scales.clone() } else { blocks.scales.t() };
        Self { scales, shift: blocks.shift(), origin: [0; 3] }
    }

    pub fn fetch(&self, plane: usize, lines: &[usize], k: usize) -> Result<Factors> {
        let [first_plane, first_line, first] = self.origin;
        let rows: Vec<_> = lines.iter().map(|line| (first_line + line) >> self.shift).collect();
        let blocks = if k == 0 { 0..0 } else { first / SCALE_SIDE..(first + k).div_ceil(SCALE_SIDE) };
        let values = match blocks.is_empty() {
            true => Vec::new(),
            false => sample::fetch(&self.scales.plane(first_plane + plane)?, &rows, blocks.clone())?,
        };
        Ok(Factors { values, blocks: blocks.len(), k, lead: first % SCALE_SIDE })
    }
}

impl Factors {
    /// Of a value, counted through all the lines.
    pub fn at(&self, index: usize) -> f64 {
        self.values[index / self.k * self.blocks + (self.lead + index % self.k) / SCALE_SIDE]
    }
}
