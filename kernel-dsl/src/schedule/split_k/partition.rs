//! How the tiles of a product are dealt among the clusters of a grid. The host works it out, and the device follows.
//!
//! Cluster `c` takes tiles `c`, `c + clusters` and so on. `raster.rs` gives each number its place in the output.
//!
//! The tiles of a last, partial wave may be cut along K, so that no cluster idles. Each one's head goes to a cluster
//! of its own, and the remaining clusters take the other parts in turn. All heads, and all parts of one number, cover
//! the same range of K at the same time, and so still share their operands. Cut tiles come first, so that their parts
//! meet while whole tiles are being multiplied.

use core::ops::Range;

use crate::descriptor::TileSpec;
use crate::divisor::Divisor;
use crate::parameter::{Kind, Reader, Writer};
use crate::schedule::pacing::Pacing;
use crate::schedule::raster::{Raster, RasterOrder};
use crate::schedule::work::Split;

/// How tiles are shared among clusters, without the tiles' order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Shares {
    /// The grid.
    pub clusters: u32,
    /// The tiles that are not cut.
    pub whole: u32,
    /// The others.
    pub cut: u32,
    /// The parts of each of those.
    pub parts: u32,
    /// The most later parts that one cluster takes.
    pub turns: u32,
    /// The blocks of K in a whole tile.
    pub k_blocks: u32,
    /// The same in a head.
    pub head_blocks: u32,
    /// The same in each later part.
    pub part_blocks: u32,
}

/// A later part must be written out before its head can take it in. That takes as long as loading about this many
/// lines of operands, so the head gets so many more.
const HEAD_START_LINES: u32 = 768;

/// So that a part's number fits a byte, and that times the blocks of K fits 32 bits.
const MAX_SPLITS: u32 = 32;

impl Shares {
    /// Shares `tiles` among at most `resident` clusters, and cuts those of a partial wave into at most `parts`.
    pub fn new(tile: TileSpec, tiles: u32, k_blocks: u32, resident: u32, parts: u32) -> Self {
        let (resident, k_blocks) = (resident.max(1), k_blocks.max(1));
        let (cut, clusters) = (tiles % resident, tiles.min(resident));
        if cut == 0 || parts <= 1 || k_blocks == 1 {
            return Self {
                clusters,
                whole: tiles,
                cut: 0,
                parts: 1,
                turns: 0,
                k_blocks,
                head_blocks: 0,
                part_blocks: 0,
            };
        }
        let later = parts.min(MAX_SPLITS).min(k_blocks).min(resident / cut).max(2) - 1;
        let turns = (cut * later).div_ceil(resident - cut);
        let lead = (HEAD_START_LINES / (tile.rows + tile.cols)).min(k_blocks / (later + turns) / 4) * turns;
        let mut part_blocks = ((k_blocks - lead) / (later + turns)).max(1);
        // The remainder is spread, or the head would take it all.
        let head_is_long = k_blocks - later * part_blocks > part_blocks + lead + 1;
        part_blocks += u32::from(turns == 1 && head_is_long && (part_blocks + 1) * later < k_blocks);
        let (parts, head_blocks) = (later + 1, k_blocks - later * part_blocks);
        let clusters = clusters.max(cut * parts).min(resident);
        Self { clusters, whole: tiles - cut, cut, parts, turns, k_blocks, head_blocks, part_blocks }
    }

    /// For tiles that only the device can count. `whole` is then a guess, `cut` and `parts` are limits, and no cluster
    /// takes two parts.
    pub fn of_unknown([likely, most]: [u32; 2], k_blocks: u32, resident: u32, parts: u32) -> Self {
        let (k_blocks, parts) = (k_blocks.max(1), parts.clamp(1, k_blocks.clamp(1, MAX_SPLITS)));
        let clusters = most.saturating_mul(parts).min(resident.max(1));
        let cut = if parts > 1 { clusters / 2 } else { 0 };
        let parts = if cut > 0 { parts } else { 1 };
        Self { clusters, whole: likely, cut, parts, turns: 0, k_blocks, head_blocks: 0, part_blocks: 0 }
    }

    /// The memory that holds the sums of every part.
    pub fn partial_bytes(&self, tile: TileSpec) -> usize {
        let slots = if self.turns == 0 { self.clusters.min(self.cut * self.parts) } else { self.cut * self.parts };
        (slots * tile.cluster_blocks()) as usize * (tile.rows * tile.cols) as usize * size_of::<f32>()
    }

    /// The `u32` counters that it needs: one for each warp's share of a cut tile.
    pub fn tickets(&self, tile: TileSpec) -> usize {
        (self.cut * tile.cluster_blocks() * tile.tile_warps()) as usize
    }
}

/// The work of a grid. Tiles here are those of whole clusters.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Partition {
    /// Where the parts of cut tiles meet: [`Shares::partial_bytes`] of any contents.
    pub partials: u64,
    /// [`Shares::tickets`] counters, which are zero before and after a launch.
    pub tickets: u64,
    /// Who takes how much.
    pub shares: Shares,
    /// How the clusters are kept in step.
    pub pacing: Pacing,
    cut: Divisor,
    pub(crate) raster: Raster,
    /// How far along K each plane starts after the one before.
    plane_blocks: u32,
    /// Fills the last word.
    unused: u32,
}

/// One cluster's next piece of work.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub plane: u32,
    /// In the tiles of whole clusters.
    pub place: [u32; 2],
    pub k_blocks: Range<u32>,
    pub split: Split,
}

impl Partition {
    /// The tiles that cover `planes` outputs of `rows` by `cols`, or `None` if there are 2^30 or more.
    pub fn tiles(tile: TileSpec, [planes, rows, cols]: [u32; 3]) -> Option<u32> {
        let (down, across) = (rows.div_ceil(tile.rows * tile.cluster[0]), cols.div_ceil(tile.cols * tile.cluster[1]));
        down.checked_mul(across)?.checked_mul(planes).filter(|tiles| *tiles < 1 << 30)
    }

    /// Orders the tiles of outputs of `rows` by `cols`. `shares` must be of as many as [`tiles`](Self::tiles) counts.
    pub fn new(tile: TileSpec, [rows, cols]: [u32; 2], shares: Shares, order: RasterOrder) -> Self {
        let (down, across) = (rows.div_ceil(tile.rows * tile.cluster[0]), cols.div_ceil(tile.cols * tile.cluster[1]));
        Self {
            partials: 0,
            tickets: 0,
            shares,
            pacing: Pacing { counter: 0, period: 0, clusters: shares.clusters },
            cut: Divisor::new(shares.cut),
            raster: Raster::new([down, across], order),
            plane_blocks: 0,
            unused: 0,
        }
    }

    /// Makes the planes of the output the parts of one product: each sums the next [`Shares::k_blocks`] of K.
    pub fn with_planes_along_k(self) -> Self {
        Self { plane_blocks: self.shares.k_blocks, ..self }
    }

    /// A cluster's next piece. `passed` counts the whole tiles and the parts that it has passed, from zero.
    #[inline(always)]
    pub(crate) fn take(&self, cluster: u32, passed: &mut [u32; 2]) -> Option<Assignment> {
        let [next_whole, next_part] = passed.map(|passed| cluster + passed);
        let Shares { clusters, whole, cut, parts, k_blocks, head_blocks, part_blocks, .. } = self.shares;
        let is_whole = next_part >= cut * parts;
        if is_whole & (next_whole >= whole) {
            return None;
        }
        let (part, split_tile) = self.cut.divide(if is_whole { 0 } else { next_part });
        let tile = if is_whole { next_whole } else { whole + split_tile };
        let (start, len, step) = match (is_whole, part) {
            (true, _) => (0, k_blocks, 0),
            (false, 0) => (0, head_blocks, cut * parts),
            _ => (head_blocks + (part - 1) * part_blocks, part_blocks, clusters - cut),
        };
        passed[0] += if is_whole { clusters } else { 0 };
        passed[1] += step;

        let (plane, place) = self.raster.place(tile);
        let (start, parts) = (start + plane * self.plane_blocks, if is_whole { 1 } else { parts });
        Some(Assignment {
            plane,
            place,
            k_blocks: start..start + len,
            split: Split { tile: split_tile, index: part, count: parts },
        })
    }

    #[inline(always)]
    pub(crate) fn read(words: &mut Reader<'_>) -> Self {
        // SAFETY: a partition is made of integers, so any bits are valid.
        unsafe { core::mem::transmute::<PartitionWords, Self>(core::array::from_fn(|_| words.word())) }
    }
}

type PartitionWords = [u64; Kind::Partition.words()];

impl Writer {
    #[inline]
    pub fn partition(&mut self, partition: Partition) {
        // SAFETY: a partition has no padding.
        let words = unsafe { core::mem::transmute::<Partition, PartitionWords>(partition) };
        words.into_iter().for_each(|word| self.word(word));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_block_of_k_of_every_tile_is_dealt_once() {
        let tile = TileSpec { rows: 64, cols: 16, ..TileSpec::BLANK };
        let shapes = [[1, 1, 1], [1, 5, 3], [3, 2, 7], [1, 37, 3], [1, 0, 4]];
        for ([planes, down, across], k_blocks) in shapes.into_iter().flat_map(|s| [1, 2, 3, 7, 64, 99].map(|k| (s, k)))
        {
            for (resident_clusters, parts) in (1..20).flat_map(|clusters| [1, 2, 3, 16].map(|parts| (clusters, parts)))
            {
                let tiles = Partition::tiles(tile, [planes, down * 64, across * 16]).unwrap();
                let shares = Shares::new(tile, tiles, k_blocks, resident_clusters, parts);
                let order = RasterOrder { groups_columns: k_blocks % 2 == 0, group: resident_clusters % 7 };
                let partition = Partition::new(tile, [down * 64, across * 16], shares, order);
                let (mut blocks, mut slots) = (HashSet::new(), HashSet::new());
                assert!(shares.clusters <= resident_clusters);
                for (cluster, mut passed) in (0..shares.clusters).map(|cluster| (cluster, [0; 2])) {
                    while let Some(piece) = partition.take(cluster, &mut passed) {
                        assert!(piece.plane < planes && piece.place[0] < down && piece.place[1] < across);
                        assert!(!piece.k_blocks.is_empty() && piece.k_blocks.end <= k_blocks, "{partition:?}");
                        assert!(piece.k_blocks.clone().all(|k| blocks.insert((piece.plane, piece.place, k))));
                        assert!(piece.split.count == 1 || slots.insert((piece.split.tile, piece.split.index)));
                    }
                }
                assert_eq!(blocks.len() as u32, planes * down * across * k_blocks, "{partition:?}");
                assert_eq!(slots.len() as u32, shares.cut * shares.parts);
            }
        }
    }
}
