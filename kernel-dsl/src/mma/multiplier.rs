//! The traits that accumulators implement.

use crate::instruction::SharedAddr;
use crate::instruction::note::AccumulatorCount;
use crate::instruction::wgmma::Inputs;
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::schedule::split_k::fix_up::PartialSums;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// An accumulator: the part of a kernel that multiplies each stage's operands and holds the result.
pub trait Multiplier<T: Tiling>: Accumulators<T, Sums = Fragments<T>> {
    /// Whether `mma` takes turns in the consumers' issue order, which the mainloop must then begin and end.
    #[doc(hidden)]
    const ISSUES_IN_TURN: bool = false;

    /// A zeroed accumulator.
    fn zero(consumer: &Consumer<T>) -> Self;

    /// Adds the product of a stage's operands, and releases the stage to the producer once it has been read.
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>);

    /// As [`mma`](Self::mma), for a `Unified` tile. At the best points it calls `wait`, and then `load` with the result.
    #[doc(hidden)]
    #[inline(always)]
    fn mma_and_load<I: Inputs, S>(&mut self, stage: Stage<T, I>, wait: impl FnOnce() -> S, load: impl FnOnce(S)) {
        load(wait());
        self.mma(stage);
    }
}

/// One accumulator, or a tuple of up to four. Only [`Task::finish`](crate::tile::Task::finish) exposes their values,
/// because before the split-K fix-up they may cover only part of K.
///
/// # Safety
///
/// Only this crate implements it: `wait` returns the values unchanged, and releases every stage but the kept one.
pub unsafe trait Accumulators<T: Tiling>: Sized {
    /// The [`Fragments`] of each accumulator.
    type Sums: PartialSums<T>;
    /// A bit for each accumulator whose registers hold `i32`s until the fix-up has merged them.
    #[doc(hidden)]
    const INTEGERS: u32 = 0;

    /// # Safety
    ///
    /// The whole warpgroup calls it, and then merges the result with the tile's other K-splits.
    #[doc(hidden)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Self::Sums;

    /// The unreleased last stage, which an `sm_80` tile uses as the staging buffer of its store.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, once, just before `wait`.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        None
    }
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),*))*) => {$(
        // SAFETY: each field meets the contract, and `kept_stage` releases all but one of the fields' kept stages.
        unsafe impl<T: Tiling, $($name: Accumulators<T>),*> Accumulators<T> for ($($name,)*) {
            type Sums = ($($name::Sums,)*);
            const INTEGERS: u32 = {
                let (mut bits, mut count) = (0, 0);
                $(count += $name::Sums::COUNT;
                bits |= $name::INTEGERS << (count - $name::Sums::COUNT);)*
                bits
            };

            #[inline(always)]
            #[track_caller]
            unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Self::Sums {
                // SAFETY: the caller's contract covers each field.
                unsafe { ($(self.$field.wait(locate),)*) }
            }

            #[inline(always)]
            #[track_caller]
            unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
                let mut kept = LastStage::none(SharedAddr(0)).keep(false)?;
                // SAFETY: the caller's contract covers each field. All of a tile's accumulators keep stages, or none.
                unsafe { $(kept = kept.or(self.$field.kept_stage()?);)* }
                Some(kept)
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
