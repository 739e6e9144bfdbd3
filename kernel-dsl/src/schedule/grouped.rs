//! The orders of work for groups: where they share out M, and where they share out K.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::groups::{GroupCursor, GroupTiling, Groups};
use super::persistent::Persistent;
use super::split_k::partition::Partition;
use super::work::{Scheduler, Split, Window, Work};
use crate::element::{DType, Operand};
use crate::instruction::{hint, special};
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling, place_in_cluster};

/// Each group has its own rows of A and of the output, and its own plane of B.
///
/// Tiles are numbered through the groups, and in each by an order that groups rows. A cluster takes neighbouring numbers, and shares
/// B only where they lie in one column: to round a group up to whole clusters would waste twice the rows. If the last
/// wave would leave half of the clusters idle, its tiles are cut along K.
pub(crate) struct AlongM<T> {
    partition: Partition,
    cursor: GroupCursor,
    /// In the tiles of whole clusters, as is `total`.
    passed: u32,
    total: u32,
    tiling: PhantomData<T>,
}

/// Each group has its own range of K, and its own plane of the output.
pub(crate) struct AlongK<T, const BLOCK_SCALED: bool> {
    tiles: Persistent<T>,
    /// The blocks of K that the launch assumed, and by which it cut its last tiles.
    assumed_blocks: u32,
    cursor: GroupCursor,
    depth: u32,
    is_padded: bool,
}

impl<T> Clone for AlongM<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T, const BLOCK_SCALED: bool> Clone for AlongK<T, BLOCK_SCALED> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { tiles: self.tiles.clone(), ..*self }
    }
}

/// Whether operands of this type come with K contiguous, and each group padded with zeros to whole stages. Others have
/// a line for each index of K, as their callers hold them.
#[inline(always)]
pub const fn is_padded_along_k(dtype: DType) -> bool {
    dtype.bytes() != 2
}

impl<T> AlongM<T> {
    #[inline(always)]
    pub fn new(partition: Partition, groups: Groups) -> Self {
        Self { partition, cursor: groups.cursor(), passed: 0, total: 0, tiling: PhantomData }
    }
}

impl<T, const BLOCK_SCALED: bool> AlongK<T, BLOCK_SCALED> {
    /// Schedules operands whose elements are `E`.
    #[inline(always)]
    pub fn new<E: Operand>(partition: Partition, groups: Groups) -> Self {
        Self {
            tiles: Persistent::new(partition),
            assumed_blocks: partition.shares.k_blocks,
            cursor: groups.cursor(),
            depth: K_BLOCK_BYTES / const { E::DTYPE.bytes() } as u32,
            is_padded: const { is_padded_along_k(E::DTYPE) && !BLOCK_SCALED },
        }
    }
}

// SAFETY: each number goes to one block, or each of its parts does, and no two give the same rows and columns.
// A cluster has one range of K. `total` is never too low, so nothing follows the wave that is cut.
unsafe impl<T: Tiling> Scheduler for AlongM<T> {
    const IS_COLLECTIVE: bool = true;

    #[inline(always)]
    #[track_caller]
    fn next_work(&mut self) -> Option<Work> {
        let ([along_m, along_n], [m, n], shares) = (T::SPEC.cluster, place_in_cluster::<T>(), self.partition.shares);
        let cutting = GroupTiling { rows: T::SPEC.rows, across: self.partition.raster.across() };
        // Counting would hold up the first load, so it waits for the second wave unless the first is likely to be cut.
        let counts_at = select_unpredictable(shares.whole_tiles <= shares.split_tiles, 0, shares.clusters);
        if (self.passed == counts_at) & (shares.splits > 1) {
            self.total = self.cursor.count_pieces(cutting).div_ceil(along_m);
        }
        let (cluster, left) = (special::block_idx_x() / T::SPEC.cluster_blocks(), self.total.wrapping_sub(self.passed));
        let (mut cut, mut part, mut parts, mut k_blocks) = (cluster, 0, 1, 0..shares.k_blocks);
        if (left > 0) & (left <= shares.split_tiles) {
            (part, parts) = (cluster / left, (shares.clusters / left).clamp(1, hint::opaque(shares.splits).max(1)));
            cut = if part < parts { cluster - part * left } else { shares.clusters };
            k_blocks = part * shares.k_blocks / parts..(part + 1) * shares.k_blocks / parts;
        }
        let first = (self.passed + cut) * along_m;
        self.passed += shares.clusters;
        let group = self.cursor.seek_piece(first + m, cutting);
        if first >= self.cursor.pieces_end() {
            return None;
        }
        // A block beyond the last tile still keeps its cluster in step, and stores nothing.
        let exists = first + m < self.cursor.pieces_end();
        let number = select_unpredictable(exists, first + m - group.first_piece, 0);
        let ([down, across], run) = self.partition.raster.place_among(group.len.div_ceil(T::SPEC.rows), number);
        let corner = [group.index, group.start + down * T::SPEC.rows, (across * along_n + n) * T::SPEC.cols];
        let shares_b = exists & (down >= run.start + m) & (down + along_m <= run.end + m);
        let row_end = select_unpredictable(exists, group.start + group.len, 0);
        Some(Work::new(corner, k_blocks).in_row_group(row_end, shares_b).with_split(Split {
            tile: cut,
            index: part,
            count: parts,
        }))
    }

    #[inline(always)]
    fn first_unused_row(&self) -> Option<u32> {
        Some(self.cursor.first_unused_row())
    }
}

// SAFETY: the tiles and parts are those of the partition, and the parts of a tile meet end to end.
unsafe impl<T: Tiling, const BLOCK_SCALED: bool> Scheduler for AlongK<T, BLOCK_SCALED> {
    const IS_COLLECTIVE: bool = true;

    #[inline(always)]
    #[track_caller]
    fn next_work(&mut self) -> Option<Work> {
        let work = self.tiles.next_work()?;
        // Cut tiles come first, though they are the last planes'.
        if work.plane() + 1 < self.cursor.passed() {
            self.cursor.rewind();
        }
        let group = self.cursor.seek_group(work.plane(), GroupTiling { rows: self.depth, across: 1 });
        let lead = if BLOCK_SCALED && group.len > 0 { group.start % self.depth } else { 0 };
        let blocks = (lead + group.len).div_ceil(self.depth);
        let mut range = 0..blocks;
        if work.split().count > 1 {
            let (assumed, step) = (work.k_range(), u32::MAX / self.assumed_blocks.max(1));
            let scaled = |block: u32| ((u64::from(block * step) * u64::from(blocks + 1)) >> 32) as u32;
            range =
                scaled(assumed.start)..if assumed.end == self.assumed_blocks { blocks } else { scaled(assumed.end) };
        }
        let first = if self.is_padded { group.first_piece * self.depth } else { group.start };
        // Even an empty group's copies must start at a multiple of 16 bytes.
        let first = if BLOCK_SCALED { first - first % self.depth } else { first };
        let len = (lead + group.len).min(range.end * self.depth);
        Some(work.in_k_group(Window { first, len, lead }, range))
    }
}
