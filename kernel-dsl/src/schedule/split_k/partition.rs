//! The assignment of a GEMM's tiles and K-splits to the clusters of a grid, which the host computes for the device.
//!
//! Cluster `c` takes tiles `c`, `c + clusters` and so on. `raster.rs` maps each tile number to an output position.
//!
//! The tiles of a last, partial wave may be split along K, so that no cluster idles. A split tile's first K-split, its
//! *head*, gets a cluster of its own. The remaining clusters take the other K-splits, the *tails*, in turn. K-splits of
//! the same index cover the same range of K at the same time, and so still share operands in the L2. Split tiles run
//! first, so that their fix-up overlaps the whole tiles.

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
    /// The clusters in the grid.
    pub clusters: u32,
    /// The tiles that one cluster computes alone.
    pub whole_tiles: u32,
    /// The tiles that are split along K.
    pub split_tiles: u32,
    /// The K-splits of each split tile.
    pub splits: u32,
    /// The most tails that one cluster takes.
    pub turns: u32,
    /// The K blocks in a whole tile.
    pub k_blocks: u32,
    /// The K blocks in a head.
    pub head_blocks: u32,
    /// The K blocks in each tail.
    pub tail_blocks: u32,
    /// 1 if each tile's K-splits are launched as one cluster, and otherwise 0. `clusters` still counts the K-splits.
    in_clusters: u32,
}

/// A tail's partial sums must be written before the fix-up can read them. That takes about as long as loading this many
/// 128-byte lines of operands, so the head is given that much more work.
const HEAD_START_LINES: u32 = 768;

/// The limit keeps a split's index within a byte, and that index times the number of K blocks within 32 bits.
const MAX_SPLITS: u32 = 32;

impl Shares {
    /// With no split-K.
    fn whole(clusters: u32, whole_tiles: u32, k_blocks: u32) -> Self {
        let [split_tiles, turns, head_blocks, tail_blocks, in_clusters] = [0; 5];
        Self { clusters, whole_tiles, split_tiles, splits: 1, turns, k_blocks, head_blocks, tail_blocks, in_clusters }
    }

    /// Splits each of `tiles` into one cluster of `splits` blocks, from 2 to `k_blocks`.
    pub fn in_clusters(tiles: u32, k_blocks: u32, splits: u32) -> Self {
        let longer = k_blocks.div_ceil(splits);
        let tail_blocks = if longer * (splits - 1) < k_blocks { longer } else { k_blocks / splits };
        let (head_blocks, whole) = (k_blocks - (splits - 1) * tail_blocks, Self::whole(tiles * splits, 0, k_blocks));
        Self { split_tiles: tiles, splits, turns: 1, head_blocks, tail_blocks, in_clusters: 1, ..whole }
    }

    /// The blocks of a cluster, if each tile's K-splits are launched as one.
    pub fn split_cluster(&self) -> Option<u32> {
        (self.in_clusters != 0).then_some(self.splits)
    }

    /// The tiles whose K-splits are merged through global memory.
    fn fixed_up_tiles(&self) -> u32 {
        if self.in_clusters != 0 { 0 } else { self.split_tiles }
    }

    /// Shares `tiles` among at most `resident` clusters, and splits each tile of a partial wave at most `splits` ways.
    pub fn new(tile: TileSpec, tiles: u32, k_blocks: u32, resident: u32, splits: u32) -> Self {
        let (resident, k_blocks) = (resident.max(1), k_blocks.max(1));
        let (split_tiles, clusters) = (tiles % resident, tiles.min(resident));
        if split_tiles == 0 || splits <= 1 || k_blocks == 1 {
            return Self::whole(clusters, tiles, k_blocks);
        }
        let tails = splits.min(MAX_SPLITS).min(k_blocks).min(resident / split_tiles).max(2) - 1;
        let turns = (split_tiles * tails).div_ceil(resident - split_tiles);
        let lead = (HEAD_START_LINES / (tile.rows + tile.cols)).min(k_blocks / (tails + turns) / 4) * turns;
        let mut tail_blocks = ((k_blocks - lead) / (tails + turns)).max(1);
        // Lengthen the tails if the head would otherwise take a large remainder.
        let head_is_long = k_blocks - tails * tail_blocks > tail_blocks + lead + 1;
        tail_blocks += u32::from(turns == 1 && head_is_long && (tail_blocks + 1) * tails < k_blocks);
        let (splits, head_blocks) = (tails + 1, k_blocks - tails * tail_blocks);
        let clusters = clusters.max(split_tiles * splits).min(resident);
        let whole_tiles = tiles - split_tiles;
        Self { clusters, whole_tiles, split_tiles, splits, turns, k_blocks, head_blocks, tail_blocks, in_clusters: 0 }
    }

    /// For a grouped GEMM, whose tiles only the device can count. `whole_tiles` is then an estimate, `split_tiles` and
    /// `splits` are limits, and no cluster takes two K-splits.
    pub fn of_unknown([likely, most]: [u32; 2], k_blocks: u32, resident: u32, splits: u32) -> Self {
        let (k_blocks, splits) = (k_blocks.max(1), splits.clamp(1, k_blocks.clamp(1, MAX_SPLITS)));
        let clusters = most.saturating_mul(splits).min(resident.max(1));
        let split_tiles = if splits > 1 { clusters / 2 } else { 0 };
        let splits = if split_tiles > 0 { splits } else { 1 };
        Self { split_tiles, splits, ..Self::whole(clusters, likely, k_blocks) }
    }

    /// The workspace that holds the partial sums of every K-split.
    pub fn partial_bytes(&self, tile: TileSpec) -> usize {
        let slots = if self.turns == 0 {
            self.clusters.min(self.split_tiles * self.splits)
        } else {
            self.fixed_up_tiles() * self.splits
        };
        (slots * tile.cluster_blocks()) as usize * (tile.rows * tile.cols) as usize * size_of::<f32>()
    }

    /// The number of `u32` arrival counters: one for each warp's share of each split tile.
    pub fn arrival_counters(&self, tile: TileSpec) -> usize {
        (self.fixed_up_tiles() * tile.cluster_blocks() * tile.tile_warps()) as usize
    }
}

/// The work of a grid. Tiles here are those of whole clusters.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Partition {
    /// The address of the partial sums: [`Shares::partial_bytes`] of workspace, which need not be initialised.
    pub partials: u64,
    /// The address of the [`Shares::arrival_counters`], which are zero before and after a launch.
    pub counters: u64,
    /// The address of a dynamic schedule's `u64` counter, which is zero before and after a launch; or 0 for a static one.
    pub tickets: u64,
    /// How the clusters are kept in step.
    pub pacing: Pacing,
    /// The numbers of tiles, K-splits and clusters.
    pub shares: Shares,
    split_tiles: Divisor,
    pub(crate) raster: Raster,
    /// The K blocks by which each matrix of the batch starts after the one before. It is 0 for a true batch.
    batch_k_blocks: u32,
    /// The K-splits of all split tiles. As with `k_share`, the device would hold a register for what it computed itself.
    all_splits: u32,
    /// One K block's share of a tile, in units of 2^-32.
    pub(crate) k_share: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub batch: u32,
    /// The row and column of the tile, counted in cluster tiles.
    pub place: [u32; 2],
    pub k_blocks: Range<u32>,
    pub split: Split,
}

impl Partition {
    /// The tiles that cover `batches` outputs of `rows` by `cols`, or `None` if there are 2^30 or more.
    pub fn tiles(tile: TileSpec, [batches, rows, cols]: [u32; 3]) -> Option<u32> {
        let (down, across) = (rows.div_ceil(tile.rows * tile.cluster[0]), cols.div_ceil(tile.cols * tile.cluster[1]));
        down.checked_mul(across)?.checked_mul(batches).filter(|tiles| *tiles < 1 << 30)
    }

    /// Orders the tiles of outputs of `rows` by `cols`. `shares` must be of as many as [`tiles`](Self::tiles) counts.
    pub fn new(tile: TileSpec, [rows, cols]: [u32; 2], shares: Shares, order: RasterOrder) -> Self {
        let (down, across) = (rows.div_ceil(tile.rows * tile.cluster[0]), cols.div_ceil(tile.cols * tile.cluster[1]));
        Self {
            partials: 0,
            counters: 0,
            tickets: 0,
            shares,
            pacing: Pacing { counter: 0, period: 0, clusters: shares.clusters },
            split_tiles: Divisor::new(shares.split_tiles),
            raster: Raster::new([down, across], order),
            batch_k_blocks: 0,
            all_splits: shares.split_tiles * shares.splits,
            k_share: u32::MAX / shares.k_blocks.max(1),
        }
    }

    /// Makes each matrix of the output's batch one K-split of a single GEMM, for a reduction kernel to add up. Each
    /// covers the next [`Shares::k_blocks`] of K.
    pub fn with_splits_as_batch(self) -> Self {
        Self { batch_k_blocks: self.shares.k_blocks, ..self }
    }

    /// Whether a cluster has more work. `passed` is its progress through the whole tiles and the K-splits, from zero.
    #[inline(always)]
    pub(crate) fn has_next(&self, cluster: u32, passed: [u32; 2]) -> bool {
        (cluster + passed[0] < self.shares.whole_tiles) | (cluster + passed[1] < self.all_splits)
    }

    /// A cluster's next work, if it [has one](Self::has_next).
    #[inline(always)]
    pub(crate) fn take(&self, cluster: u32, passed: &mut [u32; 2]) -> Assignment {
        let [next_whole, next_split] = passed.map(|passed| cluster + passed);
        let Shares { clusters, whole_tiles, split_tiles, splits, k_blocks, head_blocks, tail_blocks, .. } = self.shares;
        let is_whole = next_split >= self.all_splits;
        let (split, split_tile) = self.split_tiles.divide(if is_whole { 0 } else { next_split });
        let tile = if is_whole { next_whole } else { whole_tiles + split_tile };
        let (start, len, step) = match (is_whole, split) {
            (true, _) => (0, k_blocks, 0),
            (false, 0) => (0, head_blocks, self.all_splits),
            _ => (head_blocks + (split - 1) * tail_blocks, tail_blocks, clusters - split_tiles),
        };
        passed[0] += if is_whole { clusters } else { 0 };
        passed[1] += step;

        let (batch, place) = self.raster.place(tile);
        let (start, splits) = (start + batch * self.batch_k_blocks, if is_whole { 1 } else { splits });
        Assignment {
            batch,
            place,
            k_blocks: start..start + len,
            split: Split { tile: split_tile, index: split, count: splits },
        }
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
    fn every_k_block_of_every_tile_is_assigned_once() {
        let tile = TileSpec { rows: 64, cols: 16, ..TileSpec::BLANK };
        let shapes = [[1, 1, 1], [1, 5, 3], [3, 2, 7], [1, 37, 3], [1, 0, 4]];
        for ([batches, down, across], k_blocks) in shapes.into_iter().flat_map(|s| [1, 2, 3, 7, 64, 99].map(|k| (s, k)))
        {
            for (resident_clusters, splits) in
                (1..20).flat_map(|clusters| [1, 2, 3, 16].map(|splits| (clusters, splits)))
            {
                let tiles = Partition::tiles(tile, [batches, down * 64, across * 16]).unwrap();
                let shares = Shares::new(tile, tiles, k_blocks, resident_clusters, splits);
                let order = RasterOrder { groups_columns: k_blocks % 2 == 0, group: resident_clusters % 7 };
                let partition = Partition::new(tile, [down * 64, across * 16], shares, order);
                let (mut blocks, mut slots) = (HashSet::new(), HashSet::new());
                assert!(shares.clusters <= resident_clusters);
                for (cluster, mut passed) in (0..shares.clusters).map(|cluster| (cluster, [0; 2])) {
                    while partition.has_next(cluster, passed) {
                        let piece = partition.take(cluster, &mut passed);
                        assert!(piece.batch < batches && piece.place[0] < down && piece.place[1] < across);
                        assert!(!piece.k_blocks.is_empty() && piece.k_blocks.end <= k_blocks, "{partition:?}");
                        assert!(piece.k_blocks.clone().all(|k| blocks.insert((piece.batch, piece.place, k))));
                        assert!(piece.split.count == 1 || slots.insert((piece.split.tile, piece.split.index)));
                    }
                }
                assert_eq!(blocks.len() as u32, batches * down * across * k_blocks, "{partition:?}");
                assert_eq!(slots.len() as u32, shares.split_tiles * shares.splits);
            }
        }
    }
}
