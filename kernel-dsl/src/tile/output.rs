//! Output matrices, and the right to store a tile.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;

use super::block::{Consumer, prefetch};
use super::fragments::{Fragments, Position};
use super::pairs::takes_pairs;
use super::runs::Run;
use super::schedule::Work;
use super::tiling::Tiling;
use crate::instruction::bulk::TensorMap;
use crate::misuse::{DROPPED_CLAIM, Duty, STORED_TWICE, refuse_if};
use crate::parameter::{Deferred, Format, Kind, Parameter, Reader};

/// A matrix that tiles are stored into. Each launch chooses its strides and its float type.
pub struct Output {
    pub(super) map: TensorMap,
    pub(super) layout: Deferred,
}

// SAFETY: it reads the words of its kind.
unsafe impl Parameter for Output {
    const KIND: Kind = Kind::Output;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (map, layout) = words.output();
        if layout.is_mapped() {
            prefetch(map);
        }
        Self { map, layout }
    }
}

impl Output {
    /// A second handle, for a claim. It is private, so that an output has only one schedule.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        Self { ..*self }
    }
}

/// The right and the duty to store one tile of the output. Only a task makes one, and only once.
#[must_use = "this tile of the output is written only by `store`"]
pub struct Claim<'a, T> {
    pub(super) work: Work,
    pub(super) output: Output,
    /// A copy: behind a reference, it would be kept in local memory.
    pub(super) consumer: Consumer<T>,
    pub(super) duty: Duty<DROPPED_CLAIM>,
    /// A bit for each output whose tile it has stored.
    pub(super) stored: Cell<u64>,
    pub(super) role: PhantomData<&'a Consumer<T>>,
}

impl<T> Deref for Claim<'_, T> {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        &self.work
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// The consumer that holds it.
    #[inline(always)]
    pub fn consumer(&self) -> &Consumer<T> {
        &self.consumer
    }

    /// This warp's first element, as its registers see the output.
    #[inline(always)]
    pub(super) fn origin(&self) -> Position {
        let (corner, [row, col]) = (self.consumer.corner(), T::SPEC.turn_pair([self.row(), self.col()]));
        Position { row: row + corner.row, col: col + corner.col }
    }

    /// The rows and columns of an output, as far as this tile's group reaches.
    #[inline(always)]
    pub(super) fn bounds(&self, layout: Deferred) -> [u32; 2] {
        let [rows, cols] = layout.shape();
        [self.row_end().unwrap_or(rows), cols]
    }

    #[inline(always)]
    pub(super) fn fragments(&self, values: T::Sums) -> Fragments<T> {
        Fragments { values, origin: self.origin(), shape: T::SPEC.turn_pair(self.bounds(self.output.layout)) }
    }

    /// Rounds the values to the output's type and stores them, without what lies beyond its edges.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, values: Fragments<T>) {
        self.write(&self.output, &values, false, |_| {});
        self.duty.done();
    }

    /// Stores the same tile of another output, such as a saved pre-activation.
    #[inline(always)]
    #[track_caller]
    pub fn store_beside(&self, output: &Output, values: &Fragments<T>) {
        let bit = 1 << output.layout.number(Kind::Output);
        refuse_if::<STORED_TWICE>(self.stored.get() & bit != 0);
        self.stored.set(self.stored.get() | bit);
        self.write(output, values, false, |_| {});
    }

    /// Stores the values as `change` leaves them, a [`Run`] at a time. If `changes` is false it is not called.
    ///
    /// Unlike that of [`Fragments::map`], its code is not repeated for each value, so it may be long and have branches.
    /// It is slower, which ping-pong hides.
    #[inline(always)]
    #[track_caller]
    pub fn store_runs(self, values: Fragments<T>, changes: bool, mut change: impl FnMut(&mut Run)) {
        self.write(&self.output, &values, changes, |run| {
            if changes {
                change(run);
            }
        });
        self.duty.done();
    }

    #[inline(always)]
    #[track_caller]
    fn write(&self, output: &Output, values: &Fragments<T>, changes: bool, change: impl FnMut(&mut Run)) {
        let values = values.values.as_ref();
        if const { T::SPEC.stores_transposed() } && !changes & self.takes_transposed(output.layout) {
            self.write_transposed(output.layout, values);
        } else if const { T::SPEC.is_turned() } {
            self.write_runs(output.layout, values, change);
        } else if const { T::SPEC.is_portable() } && !changes & takes_pairs(output.layout) {
            self.write_pairs(output.layout, values);
        } else if const { T::SPEC.is_portable() } || changes | !output.layout.is_mapped() {
            self.write_runs(output.layout, values, change);
        } else if output.layout.format() == Format::F32 {
            self.store_strips::<u32>(output, values);
        } else {
            self.store_strips::<u16>(output, values);
        }
    }
}
