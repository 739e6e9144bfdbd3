//! The accumulator of a family's portable tiles.

use super::block::Consumer;
use super::exact;
use super::fragments::{Fragments, Position};
use super::multiplier::{Accumulators, Multiplier};
use super::pipeline::{KeptStage, Release, Stage};
use super::slices::Slice;
use super::task::Task;
use super::tiling::Tiling;
use crate::Operand;
use crate::instruction::SharedAddr;
use crate::instruction::wgmma::{Inputs, Registers};

/// Sums of `mma.sync`, software-pipelined across stages: a stage's last slice is multiplied while the next stage's first is
/// loaded. So it must get all of a task's stages from one pipeline, in order, which only the engine promises.
pub(crate) struct PipelinedAccumulator<T: Tiling> {
    sums: T::Sums,
    corner: Position,
    loaded: Slice,
    last_stage: SharedAddr,
    last_release: Release<T>,
}

impl<T: Tiling> Multiplier<T> for PipelinedAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self {
            sums: T::Sums::ZERO,
            corner: consumer.corner(),
            loaded: Slice::ZERO,
            last_stage: consumer.staging,
            last_release: Release::none(),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        // SAFETY: the whole warp holds the accumulator, and the stage is full until it is released.
        unsafe {
            if const { I::A::ON_TENSOR_CORES } {
                self.loaded.advance(self.sums.as_mut(), &stage, self.corner);
            } else {
                exact::multiply::<T>(self.sums.as_mut(), stage.data, self.corner);
                stage.release_unless_last();
            }
        }
        (self.last_stage, self.last_release) = (stage.data, stage.release);
        stage.duty.done();
    }
}

// SAFETY: it holds only its task's last stage.
unsafe impl<T: Tiling> Accumulators<T> for PipelinedAccumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    unsafe fn wait(self, task: &Task<'_, T>) -> Fragments<T> {
        task.fragments(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        Some(KeptStage::new(self.last_stage, &self.last_release, true))
    }
}
