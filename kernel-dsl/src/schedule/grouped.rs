//! The tile schedulers of a grouped GEMM, for groups along M and for groups along K.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::groups::{GroupCursor, GroupTiling, Groups};
use super::longest_first::LongestFirst;
use super::persistent::Persistent;
use super::split_k::partition::Partition;
use super::work::{Scheduler, Split, Window, Work};
use crate::descriptor::{GroupAxis, TileSpec};
use crate::element::{DType, Multiplicand};
use crate::instruction::{hint, special};
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling, place_in_cluster};

/// Groups along M: each group has its own rows of A and of the output, and its own matrix of B's batch.
///
/// Tiles are numbered group by group, and within a group in rasterisation order. A cluster takes consecutive tiles, and
/// multicasts B only if they lie in one column: rounding a group up to whole clusters would waste twice the rows. If
/// the last wave would leave half of the clusters idle, its tiles are split along K. A CTA pair must share B, and so
/// counts as one tile of twice the height.
pub(crate) struct AlongM<T> {
    partition: Partition,
    cursor: GroupCursor,
    /// The cluster tiles in the waves so far. `total` is an upper bound for the whole GEMM, or 0 until it is counted.
    passed: u32,
    total: u32,
    /// The cluster's place in the next wave.
    place: u32,
    tiling: PhantomData<T>,
}

/// Groups along K: each group has its own range of K, and its own matrix of the output's batch.
pub(crate) struct AlongK<T, const BLOCK_SCALED: bool> {
    tiles: Persistent<T>,
    cursor: GroupCursor,
    order: LongestFirst,
    depth: u32,
    is_padded: bool,
    /// The values in one element. Sizes count values, and those of fp4 groups are multiples of 128.
    packing: u32,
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

/// Whether operands of this type come K-major, with each group zero-padded to whole stages. The others come M- or
/// N-major, as their callers hold them.
#[inline(always)]
pub const fn is_padded_along_k(dtype: DType) -> bool {
    dtype.bytes() != 2
}

impl TileSpec {
    /// The rows to which groups along M are rounded up.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn grouped_rows(&self) -> u32 {
        if self.is_pair() { 2 * self.rows } else { self.rows }
    }
}

impl<T: Tiling> AlongM<T> {
    #[inline(always)]
    pub fn new(partition: Partition, groups: Groups) -> Self {
        let place = special::block_idx_x() / T::SPEC.cluster_blocks();
        Self { partition, cursor: groups.cursor(), passed: 0, total: 0, place, tiling: PhantomData }
    }
}

impl<T: Tiling, const BLOCK_SCALED: bool> AlongK<T, BLOCK_SCALED> {
    /// Schedules operands whose elements are `E`.
    #[inline(always)]
    pub fn new<E: Multiplicand>(partition: Partition, groups: Groups) -> Self {
        Self {
            tiles: Persistent::new(partition),
            cursor: groups.cursor(),
            order: LongestFirst::START,
            depth: K_BLOCK_BYTES / const { E::DTYPE.bytes() } as u32,
            is_padded: const { is_padded_along_k(E::DTYPE) && !BLOCK_SCALED && !matches!(E::DTYPE, DType::U8) },
            packing: if const { matches!(E::DTYPE, DType::U8) } { 2 } else { 1 },
        }
    }
}

// SAFETY: each tile, or each of its K-splits, goes to one block, and tiles do not overlap. A cluster has one range of
// K. `total` is never too low, so no wave follows the one that is split.
unsafe impl<T: Tiling> Scheduler for AlongM<T> {
    const GROUP_AXIS: Option<GroupAxis> = Some(GroupAxis::M);

    #[inline(always)]
    #[track_caller]
    fn next_work(&mut self) -> Option<Work> {
        let ([along_m, along_n], [m, n], shares) = (T::SPEC.cluster, place_in_cluster::<T>(), self.partition.shares);
        let (along_m, m, rank_in_pair) = if T::SPEC.is_pair() { (1, 0, m) } else { (along_m, m, 0) };
        let tiling = GroupTiling { rows: T::SPEC.grouped_rows(), across: self.partition.raster.across() };
        // Counting delays the first load, so it waits for the second wave unless the first is likely to be split.
        let counts_at = select_unpredictable(shares.whole_tiles <= shares.split_tiles, 0, shares.clusters);
        if (self.passed >= counts_at) & (self.total == 0) & (shares.splits > 1) {
            self.total = self.cursor.count_pieces(tiling).div_ceil(along_m);
        }
        let left = self.total.wrapping_sub(self.passed);
        let (mut tile, mut split, mut splits, mut k_blocks) = (self.place, 0, 1, 0..shares.k_blocks);
        if (left > 0) & (left <= shares.split_tiles) {
            // LLVM would rewrite a `clamp` into a form that it cannot prove nonzero, and keep a division's panic.
            splits = hint::opaque((shares.clusters / left).min(shares.splits)).max(1);
            (tile, split) = (self.place / splits, self.place % splits);
            k_blocks = split * shares.k_blocks / splits..(split + 1) * shares.k_blocks / splits;
        }
        let first = (self.passed + tile) * along_m;
        self.passed += shares.clusters;
        let group = self.cursor.seek_piece(first + m, tiling);
        if first >= self.cursor.pieces_end() {
            return None;
        }
        // A block beyond the last tile still keeps its cluster in step, and stores nothing.
        let exists = first + m < self.cursor.pieces_end();
        let number = select_unpredictable(exists, first + m - group.first_piece, 0);
        let ([down, across], run) = self.partition.raster.place_among(group.len.div_ceil(tiling.rows), number);
        let row = group.start + down * tiling.rows + rank_in_pair * T::SPEC.rows;
        let corner = [group.index, row, (across * along_n + n) * T::SPEC.cols];
        let shares_b = exists & (down >= run.start + m) & (down + along_m <= run.end + m);
        let row_end = select_unpredictable(exists, group.start + group.len, 0);
        let work = Work::new(corner, k_blocks).in_row_group(row_end, shares_b);
        Some(work.with_split(Split { tile, index: split, count: splits }))
    }

    #[inline(always)]
    fn draws_after(&self, _: &Work) -> bool {
        true
    }

    #[inline(always)]
    fn skip_to(&mut self, ticket: u32) {
        let clusters = self.partition.shares.clusters;
        self.place = ticket % clusters.max(1);
        self.passed = clusters + ticket - self.place;
    }

    #[inline(always)]
    fn first_unused_row(&self) -> Option<u32> {
        Some(self.cursor.first_unused_row())
    }
}

// SAFETY: the tiles and K-splits are the partition's, and a tile's rescaled K ranges still meet end to end.
unsafe impl<T: Tiling, const BLOCK_SCALED: bool> Scheduler for AlongK<T, BLOCK_SCALED> {
    const GROUP_AXIS: Option<GroupAxis> = Some(GroupAxis::K);

    #[inline(always)]
    #[track_caller]
    fn next_work(&mut self) -> Option<Work> {
        // After an early return, ptxas would keep the previous work alive in registers that the producer lacks.
        let (exists, work) = (self.tiles.has_next(), self.tiles.take());
        let mut index = work.plane().min(self.cursor.groups.layout().count - 1);
        if const { T::SPEC.is_dynamic } {
            index = self.order.group_at(self.cursor.groups, index);
        }
        // That order goes back, and so do the whole tiles after the split ones, which belong to the last groups.
        if index + 1 < self.cursor.passed() {
            self.cursor.rewind();
        }
        let mut group = self.cursor.seek_group(index, GroupTiling { rows: self.depth, across: 1 });
        (group.start, group.len) = (group.start / self.packing, group.len / self.packing);
        let lead = if BLOCK_SCALED && group.len > 0 { group.start % self.depth } else { 0 };
        let blocks = (lead + group.len).div_ceil(self.depth);
        let mut range = 0..blocks;
        if work.split().count > 1 {
            // The host split a tile of the mean group. Each K-split takes the same share of this group.
            let (assumed, Partition { shares, k_share, .. }) = (work.k_range(), self.tiles.partition);
            let scaled = |block: u32| ((u64::from(block * k_share) * u64::from(blocks + 1)) >> 32) as u32;
            range = scaled(assumed.start)..if assumed.end == shares.k_blocks { blocks } else { scaled(assumed.end) };
        }
        let first = if self.is_padded { group.first_piece * self.depth } else { group.start };
        // Even an empty group's copies must start at a multiple of 16 bytes.
        let first = if BLOCK_SCALED { first - first % self.depth } else { first };
        let len = (lead + group.len).min(range.end * self.depth);
        exists.then_some(work.in_k_group(index, Window { first, len, lead }, range))
    }

    #[inline(always)]
    fn draws_after(&self, work: &Work) -> bool {
        self.tiles.draws_after(work)
    }

    #[inline(always)]
    fn skip_to(&mut self, ticket: u32) {
        self.tiles.skip_to(ticket);
    }
}
