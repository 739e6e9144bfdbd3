//! A tile's `scheduler` and `split_k`.

use syn::Result;

use super::shape::{Tile, TileFields};
use crate::arch::Arch;

impl TileFields {
    /// Completes a tile whose other keys have passed their checks.
    pub(super) fn check_scheduling(&self, mut tile: Tile) -> Result<Tile> {
        if let Some(key) = self.scheduler.filter(|key| key.value == "Dynamic") {
            if tile.arch != Arch::Sm90a {
                return key.refuse("the dynamic scheduler needs sm_90a: remove `scheduler`");
            } else if tile.gather.is_some() {
                return key.refuse(
                    "a tile that gathers has four producer warps, and no dynamic scheduler: remove `scheduler`",
                );
            }
            tile.is_dynamic = true;
        }
        if let Some(key) = self.split_k.filter(|key| key.value == "Cluster") {
            let (needed, room) = (4 * tile.rows * tile.cols, tile.stages * tile.stage_bytes());
            if !tile.arch.has_tma() {
                return key.refuse(format!("{} has no clusters: remove `split_k`", tile.arch));
            } else if tile.arch != Arch::Sm90a {
                return key.refuse("split-K in a cluster needs sm_90a: remove `split_k`");
            } else if tile.cluster != [1, 1] {
                return key.refuse("a cluster either shares operands or adds K-splits: remove `cluster` or `split_k`");
            } else if needed > room {
                return key.refuse(format!(
                    "the stages must hold {needed} bytes of partial sums, and have {room}: use more stages, or remove `split_k`"
                ));
            }
            tile.splits_in_cluster = true;
        }
        Ok(tile)
    }
}
