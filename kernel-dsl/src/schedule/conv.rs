//! The scheduler of a convolution's weight gradient: which K-split of which tile of dW a block computes.
//!

use super::work::{Scheduler, Work};
use crate::instruction::special;
use crate::packed::Packed;
use crate::tensor::conv_geometry::Geometry;

/// Assigns all tiles' K-splits to blocks round-robin. Splits of one index run together, and share pixels in the L2.
#[derive(Clone)]
pub(crate) struct ConvSplits {
    geometry: Packed<Geometry>,
    passed: u32,
}

impl ConvSplits {
    #[inline(always)]
    pub(crate) fn of(geometry: Packed<Geometry>) -> Self {
        Self { geometry, passed: 0 }
    }
}

// SAFETY: each K-split of each tile has one number, which exactly one block takes. There are no clusters.
unsafe impl Scheduler for ConvSplits {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let (walk, share) = (self.geometry.walk(), special::block_idx_x() + self.passed);
        if share >= walk.shares {
            return None;
        }
        self.passed += special::grid_dim_x();
        let split = self.geometry.cuts().tiles.divide(share).0;
        let start = split * walk.part_boxes + split.min(walk.longer_parts);
        Some(Work::new([share, 0, 0], start..start + walk.part_boxes + u32::from(split < walk.longer_parts)))
    }
}
