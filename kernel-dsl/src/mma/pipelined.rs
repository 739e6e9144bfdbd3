//! The accumulator of a family's `mma.sync` tiles.

use super::ffma;
use super::mma_sync::Slice;
use super::multiplier::{Accumulators, Multiplier};
use crate::element::Multiplicand;
use crate::instruction::wgmma::{Inputs, Registers};
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

/// An `mma.sync` accumulator, software-pipelined across stages: a stage's last slice is multiplied while the next one's
/// first is loaded. It must get all of a task's stages from one pipeline, in order, as only the engine ensures.
pub struct PipelinedAccumulator<T: Tiling> {
    sums: T::Sums,
    corner: Position,
    loaded: Slice,
    last: LastStage<T>,
}

impl<T: Tiling> Multiplier<T> for PipelinedAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self {
            sums: T::Sums::ZERO,
            corner: consumer.corner(),
            loaded: Slice::ZERO,
            last: LastStage::none(consumer.staging),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        self.mma_and_load(stage, || {}, |()| {});
    }

    #[inline(always)]
    #[track_caller]
    fn mma_and_load<I: Inputs, S>(&mut self, stage: Stage<T, I>, wait: impl FnOnce() -> S, load: impl FnOnce(S)) {
        // SAFETY: the whole warp holds the accumulator, and the stage is full until it is released.
        unsafe {
            if const { I::A::ON_TENSOR_CORES } {
                self.loaded.advance(self.sums.as_mut(), &stage, self.corner, wait, load);
            } else {
                load(wait());
                ffma::multiply::<T>(self.sums.as_mut(), stage.data, self.corner);
                stage.release_unless_last();
            }
        }
        self.last.replace(stage);
    }
}

// SAFETY: the accumulator holds only its task's last stage, which `kept_stage` returns.
unsafe impl<T: Tiling> Accumulators<T> for PipelinedAccumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        locate(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        self.last.keep(true)
    }
}
