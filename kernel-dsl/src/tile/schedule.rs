//! Which tile, and which range of K, a block takes next.

use core::marker::PhantomData;
use core::ops::Range;

use super::block::{Block, Consumer, place_in_cluster};
use super::operand::{Layout, Lhs, Rhs};
use super::output::{Claim, Output};
use super::tiling::Tiling;
use crate::Operand;
use crate::instruction::special;

/// One tile of the output, and the blocks of K to sum for it.
#[derive(Clone, Copy)]
pub struct Work {
    row: u32,
    col: u32,
    k_start: u32,
    k_end: u32,
}

impl Work {
    /// The tile whose first element is at `row` and `col`.
    #[inline(always)]
    pub fn new(row: u32, col: u32, k_blocks: Range<u32>) -> Self {
        Self { row, col, k_start: k_blocks.start, k_end: k_blocks.end }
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

    /// The blocks of K, one for each stage.
    #[inline(always)]
    pub fn k_blocks(&self) -> Range<u32> {
        self.k_start..self.k_end
    }
}

/// An order of work: the engine's part that says what comes next.
///
/// # Safety
///
/// Every thread of a block gets the same sequence, and no tile comes twice in the grid. The blocks of a cluster get
/// neighbouring tiles with the same range of K.
pub unsafe trait Scheduler: Clone {
    /// This block's next piece of work.
    fn next_work(&mut self) -> Option<Work>;
}

/// Cluster `c` takes tiles `c`, `c + clusters` and so on. Tiles are numbered down bands of rows that are walked
/// back and forth, so that those in flight cover a near square and share their operands in L2.
pub struct Persistent<T> {
    next: u32,
    /// The output's extent, in the tiles of whole clusters.
    down: u32,
    across: u32,
    k_blocks: u32,
    tiling: PhantomData<T>,
}

/// With 132 SMs, the square of 128x256 tiles in flight is about this many rows high.
const BAND_ROWS: u32 = 2048;

impl<T: Tiling> Persistent<T> {
    const CLUSTER_ROWS: u32 = T::SPEC.rows * T::SPEC.cluster[0];
    const CLUSTER_COLS: u32 = T::SPEC.cols * T::SPEC.cluster[1];

    /// The schedule for the product of `a` and `b`.
    #[inline(always)]
    pub fn new<A: Operand, B: Operand>(a: &Lhs<A, impl Layout>, b: &Rhs<B, impl Layout>) -> Self {
        Self {
            next: special::block_idx_x() / T::SPEC.cluster_blocks(),
            down: a.rows().div_ceil(Self::CLUSTER_ROWS),
            across: b.cols().div_ceil(Self::CLUSTER_COLS),
            k_blocks: a.k_blocks(),
            tiling: PhantomData,
        }
    }
}

impl<T> Clone for Persistent<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

// SAFETY: tile numbers map one to one onto cluster tiles, and the runtime launches a grid of one dimension.
unsafe impl<T: Tiling> Scheduler for Persistent<T> {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let tile = self.next;
        if tile >= self.down * self.across {
            return None;
        }
        self.next += special::grid_dim_x() / T::SPEC.cluster_blocks();

        let full_height = BAND_ROWS / Self::CLUSTER_ROWS;
        let band = tile / (full_height * self.across).max(1);
        let in_band = tile - band * full_height * self.across;
        let height = (self.down - band * full_height).clamp(1, full_height);
        let (step, down) = (in_band / height, band * full_height + in_band % height);
        let across = if band.is_multiple_of(2) { step } else { self.across - 1 - step };

        let [m, n] = place_in_cluster::<T>();
        let row = down * Self::CLUSTER_ROWS + m * T::SPEC.rows;
        Some(Work::new(row, across * Self::CLUSTER_COLS + n * T::SPEC.cols, 0..self.k_blocks))
    }
}

/// The producer's view of a schedule.
pub struct Tiles<S>(S);

impl<S: Scheduler> Iterator for Tiles<S> {
    type Item = Work;

    #[inline(always)]
    fn next(&mut self) -> Option<Work> {
        self.0.next_work()
    }
}

/// The consumers' view of a schedule. It owns the output.
pub struct Claims<S>(S, Output);

impl<S: Scheduler> Claims<S> {
    /// A claim on each tile, in the producer's order.
    #[inline(always)]
    pub fn of<T: Tiling>(self, consumer: &Consumer<T>) -> impl Iterator<Item = Claim<'_, T>> {
        let (Self(mut scheduler, output), consumer) = (self, consumer.alias());
        core::iter::from_fn(move || {
            let work = scheduler.next_work()?;
            Some(Claim { work, output: output.alias(), consumer: consumer.alias(), role: PhantomData })
        })
    }
}

impl<T: Tiling> Block<T> {
    /// Deals out the tiles of `output` in the order of `scheduler`.
    #[inline(always)]
    pub fn schedule<S: Scheduler>(&self, scheduler: S, output: Output) -> (Tiles<S>, Claims<S>) {
        (Tiles(scheduler.clone()), Claims(scheduler, output))
    }
}
