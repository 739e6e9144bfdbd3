//! The right to store a tile.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;

use crate::misuse::{DROPPED_CLAIM, Duty};
use crate::parameter::Deferred;
use crate::pipeline::block::Consumer;
use crate::schedule::work::Work;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// The right and the obligation to store one tile of the output. Only a task makes one, and only once.
#[must_use = "this tile of the output is written only by `store`"]
pub struct Claim<'a, T> {
    pub(crate) work: Work,
    pub(crate) output: Output,
    /// A copy, because behind a reference the consumer would be kept in local memory.
    pub(crate) consumer: Consumer<T>,
    pub(crate) duty: Duty<DROPPED_CLAIM>,
    /// A bit for each output that `store_beside` has written.
    pub(crate) stored: Cell<u64>,
    pub(crate) role: PhantomData<&'a Consumer<T>>,
}

impl<T> Deref for Claim<'_, T> {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        &self.work
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// The consumer that holds the claim.
    #[inline(always)]
    pub fn consumer(&self) -> &Consumer<T> {
        &self.consumer
    }

    /// The position in the output of this warp's first element, in the accumulator's orientation.
    #[inline(always)]
    pub(crate) fn origin(&self) -> Position {
        let (corner, [row, col]) = (self.consumer.corner(), T::LAYOUT.orient_pair([self.row(), self.col()]));
        Position { row: row + corner.row, col: col + corner.col }
    }

    /// The rows and columns of an output. With groups along M, the rows end where this tile's group ends.
    #[inline(always)]
    pub(crate) fn bounds(&self, layout: Deferred) -> [u32; 2] {
        let [rows, cols] = layout.shape();
        [self.row_end().unwrap_or(rows), cols]
    }

    #[inline(always)]
    pub(crate) fn fragments(&self, values: T::Sums) -> Fragments<T> {
        Fragments { values, origin: self.origin(), shape: T::LAYOUT.orient_pair(self.bounds(self.output.layout)) }
    }
}
