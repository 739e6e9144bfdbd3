//! A small output with a long sum, cut into so many parts that one block would take too long to add them up.
//!
//! The parts are then the planes of a batch in workspace, and a second kernel spreads their addition over all SMs.

use tilewright_dsl::tile::Partition;

use super::{Store, Workload};
use crate::error::Result;

/// Fewer parts meet within the kernel.
pub(super) const LEAST_PARTS: u32 = 12;

impl Workload<'_> {
    /// The batch of at most so many parts, if that is how they are computed.
    pub(super) fn spread(&self, resident: u32, parts: u32) -> Option<Self> {
        // A cluster's blocks wait for each other's loads, which is slow when all come from memory.
        let may_spread = self.may_spread && self.tile.cluster_blocks() == 1;
        let tiles = self.tiles().filter(|&tiles| may_spread && parts >= LEAST_PARTS && tiles > 0)?;
        let part_blocks = self.k_blocks().div_ceil(parts.min(resident / tiles).max(1)).max(1);
        let (planes, [m, n, _]) = (self.k_blocks().div_ceil(part_blocks), self.shape);
        (planes >= LEAST_PARTS).then(|| Self {
            shape: [m, n, part_blocks as usize * self.depth()],
            element_bytes: [self.element_bytes[0], size_of::<f32>()],
            planes: planes as usize,
            store: if self.tile.is_portable() { Store::Staged } else { Store::Tma },
            may_spread: false,
            ..*self
        })
    }

    /// Whether a second kernel adds up so many parts.
    pub fn is_spread(&self, resident: u32, parts: u32) -> bool {
        self.spread(resident, parts).is_some()
    }

    /// For that batch: its time with the second kernel's.
    pub(super) fn spread_us(&self, resident: u32) -> f64 {
        let bytes = self.planes * self.shape[0] * self.shape[1] * size_of::<f32>();
        self.us(resident, 1) + self.rates.reduction + bytes as f64 * self.rates.reduced_byte
    }

    /// The number of parts, and what the kernel is told, if that is how at most so many are computed.
    pub fn spread_partition(&self, resident: u32, parts: u32) -> Result<Option<(usize, Partition)>> {
        let partition = |batch: Self| Ok((batch.planes, batch.partition(resident, 1)?.with_splits_as_batch()));
        self.spread(resident, parts).map(partition).transpose()
    }
}
