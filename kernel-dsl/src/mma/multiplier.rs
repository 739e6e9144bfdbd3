//! What a task needs of the ways to sum a tile.

use crate::instruction::SharedAddr;
use crate::instruction::wgmma::Inputs;
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::schedule::split_k::fix_up::PartialSums;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// A way to sum a tile's products: the engine's part for the tensor cores.
pub trait Multiplier<T: Tiling>: Accumulators<T, Sums = Fragments<T>> {
    /// Sums of zero.
    fn zero(consumer: &Consumer<T>) -> Self;

    /// Adds the product of a stage's operands, and hands the stage back once it has been read.
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>);
}

/// What [`Task::finish`] takes: one accumulator, or a tuple of up to four. Nothing else gives their sums, which until
/// then may cover only a part of K.
///
/// # Safety
///
/// Only this crate implements it: `wait` gives the sums untouched, and hands back every stage but the one that is kept.
pub unsafe trait Accumulators<T: Tiling>: Sized {
    /// The [`Fragments`] of each.
    type Sums: PartialSums<T>;

    /// # Safety
    ///
    /// The whole warpgroup calls it, and then merges the sums with those of the tile's other parts.
    #[doc(hidden)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Self::Sums;

    /// The stage that it has not handed back, for a portable tile to be stored through.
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
        // SAFETY: each field keeps the promise, and all but one of their stages are handed back.
        unsafe impl<T: Tiling, $($name: Accumulators<T>),*> Accumulators<T> for ($($name,)*) {
            type Sums = ($($name::Sums,)*);

            #[inline(always)]
            #[track_caller]
            unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Self::Sums {
                // SAFETY: the caller's promise.
                unsafe { ($(self.$field.wait(locate),)*) }
            }

            #[inline(always)]
            #[track_caller]
            unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
                let mut kept = LastStage::none(SharedAddr(0)).keep(false)?;
                // SAFETY: the caller's promise. Either all of a tile's accumulators keep stages, or none does.
                unsafe { $(kept = kept.or(self.$field.kept_stage()?);)* }
                Some(kept)
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
