//! Which tile, and which range of K, a block takes next.

use core::marker::PhantomData;
use core::ops::Range;

use super::block::{Block, Consumer, place_in_cluster};
use super::output::Output;
use super::partition::Partition;
use super::task::Task;
use super::tiling::Tiling;
use crate::instruction::{hint, special, system};
use crate::misuse::{SECOND_SCHEDULE, refuse_if};

/// One tile of the output, and the blocks of K to sum for it.
#[derive(Clone, Copy)]
pub struct Work {
    plane: u32,
    row: u32,
    col: u32,
    k_start: u32,
    k_count: u32,
    /// See [`Self::part`]. The largest tiles have no registers to spare for three numbers.
    packed_part: u32,
    /// Which of the fields below count. An enum or a `bool` would also encode an `Option<Work>`, and then not fold away.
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
pub(super) struct Window {
    pub first: u32,
    pub len: u32,
    /// With block scales it starts where a block does, and so many first values belong to other groups.
    pub lead: u32,
}

impl Work {
    /// The tile whose first element is at `row` and `col` of the matrix `plane` of a batch.
    ///
    /// An empty range counts as its first block: a loop that is known to run spares its accumulator the zeroing.
    #[inline(always)]
    pub fn new([plane, row, col]: [u32; 3], k_blocks: Range<u32>) -> Self {
        let (k_start, k_count) = (k_blocks.start, k_blocks.end.saturating_sub(k_blocks.start));
        let (groups, window) = (NO_GROUPS, Window { first: 0, len: 0, lead: 0 });
        Self { plane, row, col, k_start, k_count, packed_part: 1, groups, row_end: 0, shares_b: 1, window }
    }

    #[inline(always)]
    pub(super) fn as_part(self, [cut, part, parts]: [u32; 3]) -> Self {
        Self { packed_part: hint::opaque(cut << 16 | part << 8 | parts), ..self }
    }

    /// Which of the launch's cut tiles it belongs to, which of that one's parts it is, and their number, which may be 1.
    #[inline(always)]
    pub(super) fn part(&self) -> [u32; 3] {
        [self.packed_part >> 16, self.packed_part >> 8 & 0xFF, self.packed_part & 0xFF]
    }

    #[inline(always)]
    pub(super) fn above(self, row_end: u32, shares_b: bool) -> Self {
        Self { groups: GROUPS_ALONG_M, row_end, shares_b: shares_b.into(), ..self }
    }

    /// Where its group's rows end, if groups share out M.
    #[inline(always)]
    pub(super) fn row_end(&self) -> Option<u32> {
        (self.groups == GROUPS_ALONG_M).then_some(self.row_end)
    }

    /// Whether the blocks beside it along M in its cluster need the same tile of B.
    #[inline(always)]
    pub(super) fn shares_b(&self) -> bool {
        self.shares_b != 0
    }

    /// Its group's part of K, if groups share that out. Its blocks count from there.
    #[inline(always)]
    pub(super) fn window(&self) -> Option<Window> {
        (self.groups == GROUPS_ALONG_K).then_some(self.window)
    }

    #[inline(always)]
    pub(super) fn within(self, window: Window, k_blocks: Range<u32>) -> Self {
        Self { k_start: k_blocks.start, k_count: k_blocks.end - k_blocks.start, groups: GROUPS_ALONG_K, window, ..self }
    }

    #[inline(always)]
    pub(super) fn k_range(&self) -> Range<u32> {
        self.k_start..self.k_start + self.k_count
    }

    /// The tile's matrix in a batch.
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
    pub(super) fn stages(&self) -> u32 {
        self.k_count.max(1)
    }

    /// The blocks of K, one for each stage.
    #[inline(always)]
    pub fn k_blocks(&self) -> impl Iterator<Item = u32> + use<> {
        let start = self.k_start;
        (0..self.stages()).map(move |index| start + index)
    }
}

/// An order of work: the engine's part that says what comes next.
///
/// # Safety
///
/// Every thread of a block gets the same sequence, and no work comes twice in the grid. The blocks of a cluster get
/// neighbouring tiles with the same range of K. Coordinates are below 2^31.
pub unsafe trait Scheduler: Clone {
    /// Whether only a whole warp may ask for work. The engine's producer then is one.
    #[doc(hidden)]
    const IS_COLLECTIVE: bool = false;

    /// This block's next piece of work.
    fn next_work(&mut self) -> Option<Work>;

    /// Once the work has run out: the first of the output's last rows that no work of the grid covers, which become zero.
    #[doc(hidden)]
    #[inline(always)]
    fn first_spare_row(&self) -> Option<u32> {
        None
    }
}

/// The order that the launch chose: each block stays and takes tile after tile, and the last few may be cut along K.
pub struct Persistent<T> {
    partition: Partition,
    passed: [u32; 2],
    tiling: PhantomData<T>,
}

impl<T> Clone for Persistent<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

// SAFETY: a partition deals each piece once, and the runtime launches the grid that it names.
unsafe impl<T: Tiling> Scheduler for Persistent<T> {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let piece = self.partition.take(special::block_idx_x() / T::SPEC.cluster_blocks(), &mut self.passed)?;
        let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
        let (row, col) = ((piece.place[0] * along_m + m) * T::SPEC.rows, (piece.place[1] * along_n + n) * T::SPEC.cols);
        Some(Work::new([piece.plane, row, col], piece.k_blocks).as_part([piece.cut, piece.part, piece.parts]))
    }
}

/// The producer's view of a schedule.
#[derive(Clone)]
pub struct Tiles<S>(S);

impl<S: Scheduler> Iterator for Tiles<S> {
    type Item = Work;

    #[inline(always)]
    fn next(&mut self) -> Option<Work> {
        self.0.next_work()
    }
}

/// The same, for a producer that loads a run of stages at a time, and so works out their addresses only once.
pub(crate) struct Backlog<S> {
    scheduler: S,
    /// What is left of the work in hand.
    work: Work,
}

impl<S: Scheduler> Backlog<S> {
    #[inline(always)]
    pub fn of(tiles: Tiles<S>) -> Self {
        Self { scheduler: tiles.0, work: Work::new([0; 3], 0..0) }
    }

    /// Up to `most` of the next stages, all of one work, by their blocks of K. There are none only at the end.
    #[inline(always)]
    pub fn take(&mut self, most: u32) -> (Work, Range<u32>) {
        if self.work.k_count == 0
            && let Some(work) = self.scheduler.next_work()
        {
            self.work = Work { k_count: work.stages(), ..work };
        }
        let (start, count) = (self.work.k_start, self.work.k_count.min(most));
        (self.work.k_start, self.work.k_count) = (start + count, self.work.k_count - count);
        (self.work, start..start + count)
    }
}

/// The consumers' view of a schedule. It owns the output.
pub struct Tasks<S>(S, Output);

/// The end of a consumer's tasks. One that stopped early would leave tiles unwritten, and arrival counters that are not zero
/// for the stream's next launch.
struct End {
    is_reached: bool,
}

impl End {
    #[inline(always)]
    fn reach_if(&mut self, is_reached: bool) {
        self.is_reached = is_reached;
    }
}

impl Drop for End {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(!self.is_reached); // A consumer must take all its tasks: a block has many tiles.
    }
}

impl<S: Scheduler> Tasks<S> {
    /// This consumer's tasks, in the producer's order: all of them, or in ping-pong every other one. The kernel traps if
    /// the consumer stops before their end.
    #[inline(always)]
    #[track_caller]
    pub fn of<T: Tiling>(self, consumer: &Consumer<T>) -> impl Iterator<Item = Task<'_, T>> {
        let (mut tasks, mut end) = (self.all_of(consumer), End { is_reached: false });
        core::iter::from_fn(move || {
            let task = tasks.next();
            end.reach_if(task.is_none());
            task
        })
    }

    /// The same with no check, for the engine, whose largest tiles have no register to spare.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn all_of<T: Tiling>(self, consumer: &Consumer<T>) -> impl Iterator<Item = Task<'_, T>> {
        let (Self(mut scheduler, output), consumer) = (self, consumer.alias());
        let mut taken = 0;
        core::iter::from_fn(move || {
            let follows_the_other = T::SPEC.ping_pong && (taken > 0 || consumer.index() > 0);
            let mut next_work = || {
                let work = scheduler.next_work();
                if let (None, Some(first)) = (work, scheduler.first_spare_row()) {
                    output.zero_rows(first, &consumer);
                }
                work
            };
            let skipped = if follows_the_other { next_work()?.stages() } else { 0 };
            let task = Task::new(next_work()?, [taken, skipped], &output, &consumer);
            taken += 1;
            Some(task)
        })
    }
}

impl<T: Tiling> Block<T> {
    /// Deals out the tiles of `output`, in the order that the launch chose. A kernel has one schedule.
    #[inline(always)]
    #[track_caller]
    pub fn schedule(&mut self, output: Output) -> (Tiles<Persistent<T>>, Tasks<Persistent<T>>) {
        self.schedule_by(self.persistent(), output)
    }

    /// Deals out the tiles of `output` in the order of `scheduler`.
    #[inline(always)]
    #[track_caller]
    pub fn schedule_by<S: Scheduler>(&mut self, scheduler: S, output: Output) -> (Tiles<S>, Tasks<S>) {
        refuse_if::<SECOND_SCHEDULE>(self.is_scheduled);
        self.is_scheduled = true;
        (Tiles(scheduler.clone()), Tasks(scheduler, output))
    }

    /// The order that the launch chose.
    #[inline(always)]
    pub fn persistent(&self) -> Persistent<T> {
        Persistent { partition: self.partition, passed: [0; 2], tiling: PhantomData }
    }
}
