//! The time of a grouped GEMM with groups along M, whose sizes the host never reads.
//!
//! A tiling that exactly fills its waves with equal groups needs another wave as soon as they differ. So the time is a
//! weighted mean: two thirds for equal groups, and one third for uneven groups that each end in half a tile.

use tilewright_dsl::tile::Shares;

use super::Workload;
use crate::GroupAxis;

/// The fix-up's time per K-split, in stages. The best number of K-splits is `sqrt(stages / STAGES_PER_SPLIT)`.
const STAGES_PER_SPLIT: f64 = 1.6;

impl Workload<'_> {
    pub(super) fn is_ragged(&self) -> bool {
        self.groups == Some(GroupAxis::M)
    }

    pub(super) fn most_ragged_splits(&self) -> u32 {
        ((f64::from(self.k_blocks()) / STAGES_PER_SPLIT).sqrt() as u32).clamp(1, 16)
    }

    /// The schedule that the kernel would derive. It splits the last wave only if each K-split gets its own cluster.
    pub(super) fn ragged_shares(&self, resident: u32, parts: u32, is_uneven: bool) -> Option<Shares> {
        let (tile, [m, n, _], groups) = (self.tile, self.shape, self.planes);
        let (height, stacked) = (tile.grouped_rows() as usize, if tile.is_pair() { 1 } else { tile.cluster[0] });
        let even = groups.checked_mul(m.div_ceil(height))?;
        let uneven = (groups.checked_mul(m)? / height + groups.div_ceil(2)).max(groups.min(even));
        let down = if is_uneven && groups > 1 { uneven } else { even };
        let tiles = down.checked_mul(n.div_ceil((tile.cols * tile.cluster[1]) as usize))?.div_ceil(stacked as usize);
        let (tiles, resident) = (u32::try_from(tiles).ok().filter(|tiles| *tiles < 1 << 30)?, resident.max(1));
        let parts = if 2 * (tiles % resident) <= resident { parts } else { 1 };
        Some(Shares::new(tile, tiles, self.k_blocks(), resident, parts))
    }

    pub(super) fn ragged_us(&self, resident: u32, parts: u32) -> f64 {
        let us = |is_uneven| {
            self.ragged_shares(resident, parts, is_uneven).map_or(f64::INFINITY, |shares| self.us_of(&shares))
        };
        (2.0 * us(false) + us(true)) / 3.0
    }
}
