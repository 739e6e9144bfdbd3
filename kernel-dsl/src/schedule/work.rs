//! Which tile, and which range of K, a block takes next.

use core::ops::Range;

use crate::descriptor::GroupAxis;
use crate::element::Element;
use crate::instruction::hint;
use crate::tensor::tiling::K_BLOCK_BYTES;

/// The K of one pair of operands, which `depth` on either of them gives.
#[derive(Clone, Copy)]
pub struct Depth {
    pub(crate) len: u32,
    /// The K blocks that cover it. There is always one, as a task always has a stage.
    blocks: u32,
}

impl Depth {
    /// The elements of K in a stage.
    #[inline(always)]
    pub(crate) const fn block<E: Element>() -> u32 {
        K_BLOCK_BYTES / size_of::<E>() as u32
    }

    #[inline(always)]
    pub(crate) fn of<E: Element>(len: u32) -> Self {
        Self { len, blocks: len.div_ceil(Self::block::<E>()).max(1) }
    }

    /// The part of `k_blocks` that this K reaches.
    #[inline(always)]
    pub(crate) fn clip(self, k_blocks: Range<u32>) -> Range<u32> {
        k_blocks.start..k_blocks.end.min(self.blocks).max(k_blocks.start)
    }
}

/// One tile of the output, and the blocks of K to sum for it.
#[derive(Clone, Copy)]
pub struct Work {
    plane: u32,
    row: u32,
    col: u32,
    k_start: u32,
    k_count: u32,
    /// A [`Split`] in one word, because the largest tiles have no registers to spare for three.
    packed_split: u32,
    /// Which fields below are valid. An enum or a `bool` would be the niche of `Option<Work>`, and not fold away.
    groups: u32,
    row_end: u32,
    shares_b: u32,
    window: Window,
}

const NO_GROUPS: u32 = 0;
const GROUPS_ALONG_M: u32 = 1;
const GROUPS_ALONG_K: u32 = 2;

/// A range of K, beyond which the operands read as zero.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub first: u32,
    pub len: u32,
    /// With block scales, `first` is rounded down to a scale block, and this many leading values are other groups'.
    pub lead: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// The tile's number among the launch's split tiles.
    pub tile: u32,
    pub index: u32,
    /// The number of splits of this tile, which is 1 if the tile is whole.
    pub count: u32,
}

impl Work {
    /// The tile whose first element is at `row` and `col` of the matrix with batch index `plane`.
    ///
    /// An empty range counts as its first block: if the mainloop is known to run, the accumulator needs no zeroing.
    #[inline(always)]
    pub fn new([plane, row, col]: [u32; 3], k_blocks: Range<u32>) -> Self {
        let (k_start, k_count) = (k_blocks.start, k_blocks.end.saturating_sub(k_blocks.start));
        let (groups, window) = (NO_GROUPS, Window { first: 0, len: 0, lead: 0 });
        Self { plane, row, col, k_start, k_count, packed_split: 1, groups, row_end: 0, shares_b: 1, window }
    }

    #[inline(always)]
    pub(crate) fn with_split(self, Split { tile, index, count }: Split) -> Self {
        Self { packed_split: hint::opaque(tile << 16 | index << 8 | count), ..self }
    }

    #[inline(always)]
    pub(crate) fn split(&self) -> Split {
        Split { tile: self.packed_split >> 16, index: self.packed_split >> 8 & 0xFF, count: self.packed_split & 0xFF }
    }

    #[inline(always)]
    pub(crate) fn in_row_group(self, row_end: u32, shares_b: bool) -> Self {
        Self { groups: GROUPS_ALONG_M, row_end, shares_b: shares_b.into(), ..self }
    }

    /// With groups along M, the end of this tile's group of rows.
    #[inline(always)]
    pub(crate) fn row_end(&self) -> Option<u32> {
        (self.groups == GROUPS_ALONG_M).then_some(self.row_end)
    }

    /// Whether the cluster's other blocks along M need the same tile of B.
    #[inline(always)]
    pub(crate) fn shares_b(&self) -> bool {
        self.shares_b != 0
    }

    /// With groups along K, this tile's group's range of K. The K blocks count from its start.
    #[inline(always)]
    pub(crate) fn window(&self) -> Option<Window> {
        (self.groups == GROUPS_ALONG_K).then_some(self.window)
    }

    #[inline(always)]
    pub(crate) fn in_k_group(self, group: u32, window: Window, k_blocks: Range<u32>) -> Self {
        Self {
            plane: group,
            k_start: k_blocks.start,
            k_count: k_blocks.end - k_blocks.start,
            groups: GROUPS_ALONG_K,
            window,
            ..self
        }
    }

    #[inline(always)]
    pub(crate) fn k_range(&self) -> Range<u32> {
        self.k_start..self.k_start + self.k_count
    }

    /// The tile's batch index.
    #[doc(alias = "batch", alias = "batch_index")]
    #[inline(always)]
    pub fn plane(&self) -> u32 {
        self.plane
    }

    /// The tile's first row.
    #[inline(always)]
    pub fn row(&self) -> u32 {
        self.row
    }

    /// The tile's first column.
    #[inline(always)]
    pub fn col(&self) -> u32 {
        self.col
    }

    #[inline(always)]
    pub(crate) fn stages(&self) -> u32 {
        self.k_count.max(1)
    }

    #[inline(always)]
    pub(crate) fn stage_range(&self) -> Range<u32> {
        self.k_start..self.k_start + self.stages()
    }

    /// Those of [`k_blocks`](Self::k_blocks) that a pair of operands with this K has. Under split-K there may be none.
    #[inline(always)]
    pub fn k_blocks_within(&self, depth: Depth) -> impl Iterator<Item = u32> + use<> {
        depth.clip(self.stage_range())
    }

    /// The blocks of K, one for each stage. With several pairs of operands, they are those of the pair that has the most.
    #[inline(always)]
    pub fn k_blocks(&self) -> impl Iterator<Item = u32> + use<> {
        let start = self.k_start;
        (0..self.stages()).map(move |index| start + index)
    }
}

/// A work as the vectors that a dynamic schedule posts. The first word is below 2^31.
impl Work {
    pub(crate) const VECTORS: u32 = 3;

    /// The leading vectors that matter to works with groups along `axis`.
    #[inline(always)]
    pub(crate) const fn vectors_of(axis: Option<GroupAxis>) -> u32 {
        if matches!(axis, Some(GroupAxis::K)) { 3 } else { 2 }
    }

    #[inline(always)]
    pub(crate) fn to_vectors(self) -> [[u32; 4]; Self::VECTORS as usize] {
        let Window { first, len, lead } = self.window;
        [
            [self.plane, self.row, self.col, self.k_count],
            [self.k_start, self.packed_split, self.row_end, self.shares_b],
            [first, len, lead, 0],
        ]
    }

    #[inline(always)]
    pub(crate) fn from_vectors(vectors: [[u32; 4]; Self::VECTORS as usize], axis: Option<GroupAxis>) -> Self {
        let [[plane, row, col, k_count], [k_start, packed_split, row_end, shares_b], [first, len, lead, _]] = vectors;
        let groups = match axis {
            None => NO_GROUPS,
            Some(GroupAxis::M) => GROUPS_ALONG_M,
            Some(GroupAxis::K) => GROUPS_ALONG_K,
        };
        let (window, shares_b) = (Window { first, len, lead }, if groups == GROUPS_ALONG_M { shares_b } else { 1 });
        Self { plane, row, col, k_start, k_count, packed_split, groups, row_end, shares_b, window }
    }
}

/// A tile scheduler: it says which tile and range of K a block computes next.
///
/// # Safety
///
/// Every thread of a block gets the same sequence, and no work comes twice in the grid. The blocks of a cluster get
/// neighbouring tiles with the same range of K. Coordinates are below 2^31.
pub unsafe trait Scheduler: Clone {
    /// The axis of its works' groups. With one, only a whole warp may call `next_work`, and so runs the producer.
    #[doc(hidden)]
    const GROUP_AXIS: Option<GroupAxis> = None;

    /// This block's next piece of work.
    fn next_work(&mut self) -> Option<Work>;

    /// Whether, in a dynamic schedule, a ticket decides what follows `work`.
    #[doc(hidden)]
    #[inline(always)]
    fn draws_after(&self, _work: &Work) -> bool {
        false
    }

    /// Makes the next work the one for this ticket. Tickets count from 0, and a cluster's only rise.
    #[doc(hidden)]
    #[inline(always)]
    fn skip_to(&mut self, _ticket: u32) {}

    /// After the last work, the first of the output's trailing rows that no tile covers. The consumers zero those rows.
    #[doc(hidden)]
    #[inline(always)]
    fn first_unused_row(&self) -> Option<u32> {
        None
    }
}

/// The producer's view of a schedule.
#[derive(Clone)]
pub struct Tiles<S>(pub(crate) S);

impl<S: Scheduler> Iterator for Tiles<S> {
    type Item = Work;

    #[inline(always)]
    fn next(&mut self) -> Option<Work> {
        self.0.next_work()
    }
}

/// A schedule for a producer that loads several stages at a time, and so computes their addresses only once.
pub(crate) struct Backlog<S> {
    scheduler: S,
    /// The K blocks of the current work that have not been taken yet.
    work: Work,
}

impl<S: Scheduler> Backlog<S> {
    #[inline(always)]
    pub fn of(tiles: Tiles<S>) -> Self {
        Self { scheduler: tiles.0, work: Work::new([0; 3], 0..0) }
    }

    /// Takes up to `limit` of the next K blocks, all of one work. The range is empty only at the end of the schedule.
    #[inline(always)]
    pub fn take(&mut self, limit: u32) -> (Work, Range<u32>) {
        if self.work.k_count == 0
            && let Some(work) = self.scheduler.next_work()
        {
            self.work = Work { k_count: work.stages(), ..work };
        }
        let (start, count) = (self.work.k_start, self.work.k_count.min(limit));
        (self.work.k_start, self.work.k_count) = (start + count, self.work.k_count - count);
        (self.work, start..start + count)
    }
}
