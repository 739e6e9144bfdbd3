//! The rules of a tile for `sm_100a`, and of one for MXFP8, MXFP4 or NVFP4.

use syn::Result;

use super::microscaling::Microscaling;
use super::shape::{Tile, TileFields};
use crate::arch::Arch;

const TENSOR_MEMORY_COLUMNS: u32 = 512;
/// The rows whose scales lie together.
const SCALE_TILE_ROWS: u32 = 128;

impl TileFields {
    pub(super) fn check_tensor_memory(&self, tile: &Tile) -> Result<()> {
        let Tile { rows, cols, .. } = *tile;
        if rows > 128 {
            return tile
                .refuse(format!("tensor memory has 128 lanes, not {rows}: use 64 or 128 rows, and for 256 a pair"));
        } else if let Some(consumers) = self.consumers.filter(|it| it.value != Tile::default_consumers(rows)) {
            return consumers.refuse("on sm_100a each consumer stores 64 rows: remove `consumers`");
        } else if let Some(gather) = self.gather {
            return gather.refuse("a tile for sm_100a cannot gather, as a producer warp issues its MMAs: use sm_80");
        }
        match self.cluster {
            Some(cluster) if !matches!(cluster.value, [1 | 2, 1]) => {
                cluster.refuse("the only cluster on sm_100a is a CTA pair: use `[2, 1]`")
            }
            Some(cluster) if cluster.value[0] == 2 && (rows != 128 || cols % 32 != 0) => cluster
                .refuse(format!("a pair cannot have {rows}x{cols} tiles: use 128 rows, and a multiple of 32 columns")),
            _ => Ok(()),
        }
    }

    pub(super) fn check_microscaling(&self, tile: &Tile, Microscaling { format, .. }: Microscaling) -> Result<()> {
        let Tile { rows, cols, arch, .. } = *tile;
        if !matches!(arch, Arch::Sm100a | Arch::Sm120a) {
            tile.refuse(format!(
                "the tensor cores of {arch} lack {format}: give the tile `arch: sm_100a` or `arch: sm_120a`"
            ))
        } else if let Some(key) = self.scales.or(self.gather) {
            key.refuse(format!("a tile for {format} takes neither `scales` nor `gather`: remove it"))
        } else if rows % SCALE_TILE_ROWS != 0 || cols % SCALE_TILE_ROWS != 0 {
            tile.refuse(format!(
                "the scales of {format} come for 128 rows at a time: use multiples of 128, not {rows}x{cols}"
            ))
        } else {
            Ok(())
        }
    }
}

impl Tile {
    pub fn is_pair(&self) -> bool {
        self.arch == Arch::Sm100a && self.cluster == [2, 1]
    }

    /// The most stages whose scales fit in tensor memory beside one accumulator, if they go there.
    pub(super) fn stages_in_tensor_memory(&self) -> Option<u32> {
        let scales = self.microscaling.filter(|_| self.arch == Arch::Sm100a)?.scales;
        Some((TENSOR_MEMORY_COLUMNS - self.cols) / (scales * (self.rows + self.cols) / SCALE_TILE_ROWS))
    }
}
