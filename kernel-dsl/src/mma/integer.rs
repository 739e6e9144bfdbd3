//! The accumulator of `i8` inputs.

use super::accumulator::Accumulator;
use super::multiplier::{Accumulators, Multiplier};
use crate::element::Element;
use crate::instruction::wgmma::Inputs;
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::KeptStage;
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// An accumulator that sums the products of `i8` inputs exactly, in `i32`, split-K included.
///
/// `Task::finish` then rounds each sum to `f32`, once. A sum wraps if it overflows, which needs a K of at least 2^17.
#[must_use = "the last stage is handed back only by `Task::finish`"]
pub struct IntegerAccumulator<T: Tiling>(Accumulator<T>);

impl<T: Tiling> Multiplier<T> for IntegerAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self(Accumulator::zero(consumer))
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        const { assert!(!I::A::DTYPE.is_float(), "an `IntegerAccumulator` takes only i8: use `Accumulator`") };
        self.0.multiply(stage);
    }
}

// SAFETY: it holds only what its `Accumulator` holds, whose registers are passed on bit for bit.
unsafe impl<T: Tiling> Accumulators<T> for IntegerAccumulator<T> {
    type Sums = Fragments<T>;
    const INTEGERS: u32 = 1;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        // SAFETY: the caller's contract is the same.
        locate(unsafe { self.0.into_registers() })
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.0.kept_stage() }
    }
}
