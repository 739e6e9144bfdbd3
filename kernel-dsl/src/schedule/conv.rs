//! Which part of which tile a block sums, and how it leaves it for the kernel that adds the parts up.
//!
//! A part lies in memory as it lay in registers: slot after slot, and for each 8 columns of a slot, a vector from each
//! lane. So both kernels move whole lines.

use super::work::{Scheduler, Work};
use crate::instruction::special;
use crate::packed::Packed;
use crate::tensor::conv_geometry::Geometry;

/// The parts of all tiles, dealt in turn. All tiles' parts of one number run together, and share their pixels in L2.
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

// SAFETY: each share has one number, which one block takes. There are no clusters.
unsafe impl Scheduler for ConvSplits {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let (walk, share) = (self.geometry.walk(), special::block_idx_x() + self.passed);
        if share >= walk.shares {
            return None;
        }
        self.passed += special::grid_dim_x();
        let part = self.geometry.cuts().tiles.divide(share).0;
        let start = part * walk.part_boxes + part.min(walk.longer_parts);
        Some(Work::new([share, 0, 0], start..start + walk.part_boxes + u32::from(part < walk.longer_parts)))
    }
}
