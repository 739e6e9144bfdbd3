//! The time of groups along M, whose sizes the host never learns.
//!
//! A tile that just fills its waves with equal groups needs another wave as soon as they differ. So the time is a
//! mean of two cases: equal groups, and at half their weight uneven ones, each of which ends in half a tile.

use tilewright_dsl::tile::Shares;

use super::Workload;
use crate::GroupAxis;

/// A part's share of the meeting, in stages. The best number of parts is the root of the stages over this.
const STAGES_A_PART: f64 = 1.6;

impl Workload<'_> {
    pub(super) fn is_ragged(&self) -> bool {
        self.groups == Some(GroupAxis::M)
    }

    pub(super) fn most_ragged_parts(&self) -> u32 {
        ((f64::from(self.k_blocks()) / STAGES_A_PART).sqrt() as u32).clamp(1, 16)
    }

    /// What the device would make of it. It cuts the last wave only if each part gets a cluster of its own.
    pub(super) fn ragged_shares(&self, resident: u32, parts: u32, is_uneven: bool) -> Option<Shares> {
        let (tile, [m, n, _], groups) = (self.tile, self.shape, self.planes);
        let even = groups.checked_mul(m.div_ceil(tile.rows as usize))?;
        let uneven = (groups.checked_mul(m)? / tile.rows as usize + groups.div_ceil(2)).max(groups.min(even));
        let down = if is_uneven && groups > 1 { uneven } else { even };
        let tiles =
            down.checked_mul(n.div_ceil((tile.cols * tile.cluster[1]) as usize))?.div_ceil(tile.cluster[0] as usize);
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
