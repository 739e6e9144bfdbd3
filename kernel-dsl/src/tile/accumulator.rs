//! Sums that stay in the tensor cores.

use super::block::Consumer;
use super::exact;
use super::fragments::{Fragments, Position};
use super::multiplier::{Accumulators, Multiplier};
use super::operand::multiply;
use super::pipeline::{KeptStage, Release, Stage};
use super::slices::{Slice, shrinkage};
use super::task::Task;
use super::tiling::{K_BLOCK_BYTES, Tiling};
use crate::instruction::SharedAddr;
use crate::instruction::wgmma::{self, Inputs, Registers};
use crate::misuse::{DROPPED_ACCUMULATOR, Duty};
use crate::{Element, Operand};

/// Sums kept by the tensor cores. On `sm_90a`, one stage's products are always in flight.
///
/// 16-bit products are summed in `f32`. 8-bit ones keep only 13 fraction bits: see
/// [`PromotedAccumulator`](super::PromotedAccumulator). An `sm_80` tile widens those to `f16`, and so sums them in
/// `f32` too. It alone also takes `f32` inputs, which it multiplies without tensor cores.
#[must_use = "the last stage is handed back only by `Task::finish`"]
pub struct Accumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    /// Whether it has yet to hand back its last stage. The first wgmma overwrites the sums, so ptxas zeroes them only where
    /// there is none.
    holds_a_stage: bool,
    last_release: Release<T>,
    duty: Duty<DROPPED_ACCUMULATOR>,
    /// The rest serves a portable tile.
    corner: Position,
    last_stage: SharedAddr,
    /// By how much the sums are too small.
    shrinkage: f32,
}

impl<T: Tiling> Accumulator<T> {
    /// It carries no operands over to the next stage, which may be another pipeline's, or go to another accumulator.
    #[inline(always)]
    #[track_caller]
    fn multiply_by_warps<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let factor = const { shrinkage(I::A::DTYPE) * shrinkage(I::B::DTYPE) };
        if factor != self.shrinkage {
            self.sums.as_mut().iter_mut().for_each(|sum| *sum *= self.shrinkage / factor);
            self.shrinkage = factor;
        }
        // SAFETY: the whole warp holds the accumulator, and a stage is full until it is released.
        unsafe {
            self.last_release.arrive_if(self.holds_a_stage);
            if const { I::A::ON_TENSOR_CORES } {
                for step in 0..K_BLOCK_BYTES / wgmma::DEPTH_BYTES {
                    Slice::load::<T, I>(stage.data, self.corner, step)
                        .multiply::<T, I>(self.sums.as_mut(), 0..T::SPEC.bands());
                }
            } else {
                exact::multiply::<T>(self.sums.as_mut(), stage.data, self.corner);
            }
            stage.release_unless_last();
        }
        (self.last_stage, self.holds_a_stage) = (stage.data, stage.left == 0);
    }

    #[inline(always)]
    #[track_caller]
    fn multiply_by_warpgroup<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let band_sums = T::SPEC.cols as usize / 2;
        // SAFETY: the stage is full, and the sums are private until `finish` has waited. The wait leaves only this
        // stage's group running, so the previous stage has been read.
        unsafe {
            wgmma::fence();
            for band in 0..T::SPEC.bands() {
                let sums = &mut self.sums.as_mut()[band as usize * band_sums..];
                multiply::<T, I, T::Wide>(
                    sums,
                    stage.data,
                    [self.first_row + band * wgmma::ROWS, 0],
                    self.holds_a_stage,
                );
            }
            wgmma::commit();
            wgmma::wait::<1>();
            self.last_release.arrive_if(self.holds_a_stage);
        }
        self.holds_a_stage = true;
    }
}

impl<T: Tiling> Multiplier<T> for Accumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self {
            sums: T::Sums::ZERO,
            first_row: consumer.first_row(),
            holds_a_stage: false,
            last_release: Release::none(),
            duty: Duty,
            corner: consumer.corner(),
            last_stage: consumer.staging,
            shrinkage: 1.0,
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        const { assert!(I::A::ON_TENSOR_CORES || T::SPEC.is_portable(), "f32 needs a tile with `arch: sm_80`") };
        if const { T::SPEC.is_portable() } {
            self.multiply_by_warps(&stage);
        } else {
            self.multiply_by_warpgroup(&stage);
        }
        self.last_release = stage.release;
        stage.duty.done();
    }
}

// SAFETY: it holds at most one stage, which it hands back or reports as kept.
unsafe impl<T: Tiling> Accumulators<T> for Accumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(mut self, task: &Task<'_, T>) -> Fragments<T> {
        self.duty.done();
        if const { T::SPEC.is_portable() } {
            return task.fragments(self.sums).scaled(self.shrinkage);
        }
        // SAFETY: the whole warpgroup holds the accumulator, and after the wait no stage is being read.
        unsafe {
            wgmma::wait::<0>();
            self.last_release.arrive_if(self.holds_a_stage);
        }
        wgmma::pin(self.sums.as_mut());
        task.fragments(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        T::SPEC.is_portable().then(|| KeptStage::new(self.last_stage, &self.last_release, self.holds_a_stage))
    }
}
