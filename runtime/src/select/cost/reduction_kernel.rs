//! Split-K with a reduction kernel, for a small output with a long K, where one block's fix-up would be too slow.
//!
//! The K-splits run as a batched GEMM into workspace, and a second kernel sums the partial results on all SMs.

use tilewright_dsl::tile::Partition;

use super::{Store, Workload};
use crate::error::Result;

/// The fewest K-splits that use a reduction kernel. Fewer are merged by the fix-up inside the GEMM kernel.
pub(super) const MIN_SPLITS: u32 = 12;

impl Workload<'_> {
    /// The batched GEMM that computes at most `splits` K-splits, or `None` if no reduction kernel is used.
    pub(super) fn splits_as_batch(&self, resident: u32, splits: u32) -> Option<Self> {
        // A cluster's blocks wait for each other's loads, which is slow when all come from memory.
        let allows_reduction_kernel = self.allows_reduction_kernel && self.tile.cluster_blocks() == 1;
        let tiles = self.tiles().filter(|&tiles| allows_reduction_kernel && splits >= MIN_SPLITS && tiles > 0)?;
        let part_blocks = self.k_blocks().div_ceil(splits.min(resident / tiles).max(1)).max(1);
        let (planes, [m, n, _]) = (self.k_blocks().div_ceil(part_blocks), self.shape);
        (planes >= MIN_SPLITS).then(|| Self {
            shape: [m, n, part_blocks as usize * self.depth()],
            element_bytes: [self.element_bytes[0], size_of::<f32>()],
            planes: planes as usize,
            store: if self.tile.uses_mma_sync() { Store::Staged } else { Store::Tma },
            allows_reduction_kernel: false,
            ..*self
        })
    }

    /// Whether `splits` K-splits are summed by a reduction kernel, and not by the fix-up.
    pub fn uses_reduction_kernel(&self, resident: u32, splits: u32) -> bool {
        self.splits_as_batch(resident, splits).is_some()
    }

    /// The time of this batch of K-splits, plus the time of the reduction kernel.
    pub(super) fn reduction_us(&self, resident: u32) -> f64 {
        let bytes = self.planes * self.shape[0] * self.shape[1] * size_of::<f32>();
        self.us(resident, 1) + self.rates.reduction + bytes as f64 * self.rates.reduced_byte
    }

    /// The actual number of K-splits, at most `splits`, and their schedule; `None` if no reduction kernel is used.
    pub fn reduction_partition(&self, resident: u32, splits: u32) -> Result<Option<(usize, Partition)>> {
        let partition = |batch: Self| Ok((batch.planes, batch.partition(resident, 1)?.with_splits_as_batch()));
        self.splits_as_batch(resident, splits).map(partition).transpose()
    }
}
