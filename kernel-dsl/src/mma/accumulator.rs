//! Sums that stay in the tensor cores.

use super::ffma;
use super::mma_sync::{multiply_slices, widening_factor};
use super::multiplier::{Accumulators, Multiplier};
use super::warpgroup::start_wgmmas;
use crate::element::Operand;
use crate::instruction::wgmma::{self, Inputs, Registers};
use crate::misuse::{DROPPED_ACCUMULATOR, Duty};
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

/// Sums kept by the tensor cores. On `sm_90a`, one stage's products are always in flight.
///
/// 16-bit products are summed in `f32`. 8-bit ones keep only 13 fraction bits: see
/// [`PromotedAccumulator`](super::PromotedAccumulator). An `sm_80` tile widens those to `f16`, and so sums them in
/// `f32` too. It alone also takes `f32` inputs, which it multiplies without tensor cores.
#[must_use = "the last stage is handed back only by `Task::finish`"]
pub struct Accumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    /// Whether `last` has yet to be released. While this is false, wgmma overwrites the registers, so ptxas need not zero them.
    holds_a_stage: bool,
    last: LastStage<T>,
    duty: Duty<DROPPED_ACCUMULATOR>,
    /// The rest serves a portable tile.
    corner: Position,
    /// By how much the sums are too small.
    pending_factor: f32,
}

impl<T: Tiling> Accumulator<T> {
    /// It carries no operands over to the next stage, which may be another pipeline's, or go to another accumulator.
    #[inline(always)]
    #[track_caller]
    fn multiply_by_warps<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let factor = const { widening_factor::<I>() };
        if factor != self.pending_factor {
            self.sums.as_mut().iter_mut().for_each(|sum| *sum *= self.pending_factor / factor);
            self.pending_factor = factor;
        }
        // SAFETY: the whole warp holds the accumulator, and a stage is full until it is released.
        unsafe {
            self.last.release.arrive_if(self.holds_a_stage);
            if const { I::A::ON_TENSOR_CORES } {
                multiply_slices::<T, I>(self.sums.as_mut(), stage.data, self.corner);
            } else {
                ffma::multiply::<T>(self.sums.as_mut(), stage.data, self.corner);
            }
            stage.release_unless_last();
        }
        self.holds_a_stage = stage.left == 0;
    }

    #[inline(always)]
    #[track_caller]
    fn multiply_by_warpgroup<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let band_sums = T::SPEC.cols as usize / 2;
        // SAFETY: the stage is full, and the sums are private until `finish` has waited. The wait leaves only this
        // stage's group running, so the previous stage has been read.
        unsafe {
            wgmma::fence();
            for band in 0..T::LAYOUT.bands() {
                let sums = &mut self.sums.as_mut()[band as usize * band_sums..];
                start_wgmmas::<T, I, T::Wide>(
                    sums,
                    stage.data,
                    [self.first_row + band * wgmma::ROWS, 0],
                    self.holds_a_stage,
                );
            }
            wgmma::commit();
            wgmma::wait::<1>();
            self.last.release.arrive_if(self.holds_a_stage);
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
            last: LastStage::none(consumer.staging),
            duty: Duty,
            corner: consumer.corner(),
            pending_factor: 1.0,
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
        self.last.replace(stage);
    }
}

// SAFETY: it holds at most one stage, which it hands back or reports as kept.
unsafe impl<T: Tiling> Accumulators<T> for Accumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(mut self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        self.duty.done();
        if const { T::SPEC.is_portable() } {
            return locate(self.sums).scaled(self.pending_factor);
        }
        // SAFETY: the whole warpgroup holds the accumulator, and after the wait no stage is being read.
        unsafe {
            wgmma::wait::<0>();
            self.last.release.arrive_if(self.holds_a_stage);
        }
        wgmma::pin(self.sums.as_mut());
        locate(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        self.last.keep(self.holds_a_stage)
    }
}
