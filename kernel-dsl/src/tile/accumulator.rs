//! Sums that stay in the tensor cores.

use super::block::Consumer;
use super::exact;
use super::fragments::{Fragments, Position};
use super::operand::multiply;
use super::pipeline::{KeptStage, Release, Stage};
use super::schedule::Work;
use super::slices::Slice;
use super::task::Task;
use super::tiling::Tiling;
use crate::Operand;
use crate::instruction::SharedAddr;
use crate::instruction::wgmma::{self, Inputs, Registers};

/// A way to sum a tile's products: the engine's part for the tensor cores.
pub trait Multiplier<T: Tiling>: Sized {
    /// Sums of zero.
    fn zero(consumer: &Consumer<T>) -> Self;

    /// Adds the product of a stage's operands, and hands the stage back once it has been read.
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>);

    /// Waits for the sums. [`Task::finish`] calls it.
    fn finish(self, task: &Task<'_, T>) -> Fragments<T>;

    /// Learns what it is about to sum.
    #[doc(hidden)]
    #[inline(always)]
    fn begin(&mut self, _work: &Work) {}

    /// The stage that it has not handed back, for a portable tile to be stored through.
    #[doc(hidden)]
    #[inline(always)]
    fn kept_stage(&self) -> Option<KeptStage<T>> {
        None
    }
}

/// Sums kept by the tensor cores, with one stage's products always in flight.
///
/// 16-bit products are summed in `f32`. 8-bit ones keep only 13 fraction bits: see
/// [`PromotedAccumulator`](super::PromotedAccumulator). An `sm_80` tile widens those to `f16`, and so sums them in
/// `f32` too. It alone also takes `f32` inputs, which it multiplies without tensor cores.
#[must_use = "the last stage is handed back only by `finish`"]
pub struct Accumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    /// The first wgmma overwrites the sums, so ptxas zeroes them only where there is none.
    started: bool,
    in_flight: Release<T>,
    /// The rest serves a portable tile.
    corner: Position,
    loaded: Slice,
    last_stage: SharedAddr,
}

impl<T: Tiling> Multiplier<T> for Accumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self {
            sums: T::Sums::ZERO,
            first_row: consumer.first_row(),
            started: false,
            in_flight: Release::none(),
            corner: consumer.corner(),
            loaded: Slice::ZERO,
            last_stage: consumer.staging,
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        const { assert!(I::A::ON_TENSOR_CORES || T::SPEC.is_portable(), "f32 needs a tile with `arch: sm_80`") };
        if const { T::SPEC.is_portable() } {
            // SAFETY: the whole warp holds the accumulator, and the stage is full until it is released.
            unsafe {
                if const { I::A::ON_TENSOR_CORES } {
                    self.loaded.advance(self.sums.as_mut(), &stage, self.corner);
                } else {
                    exact::multiply::<T>(self.sums.as_mut(), stage.data, self.corner);
                    stage.release_unless_last();
                }
            }
            (self.last_stage, self.in_flight) = (stage.data, stage.release);
            return;
        }
        let band_sums = T::SPEC.cols as usize / 2;
        // SAFETY: the stage is full, and the sums are private until `finish` has waited. The wait leaves only this
        // stage's group running, so the previous stage has been read.
        unsafe {
            wgmma::fence();
            for band in 0..T::SPEC.bands() {
                let sums = &mut self.sums.as_mut()[band as usize * band_sums..];
                multiply::<T, I, T::Wide>(sums, stage.data, [self.first_row + band * wgmma::ROWS, 0], self.started);
            }
            wgmma::commit();
            wgmma::wait::<1>();
            self.in_flight.arrive_if(self.started);
        }
        self.in_flight = stage.release;
        self.started = true;
    }

    #[inline(always)]
    #[track_caller]
    fn finish(mut self, task: &Task<'_, T>) -> Fragments<T> {
        if const { T::SPEC.is_portable() } {
            return task.fragments(self.sums);
        }
        // SAFETY: the whole warpgroup holds the accumulator, and after the wait no stage is being read.
        unsafe {
            wgmma::wait::<0>();
            self.in_flight.arrive_if(self.started);
        }
        wgmma::pin(self.sums.as_mut());
        task.fragments(self.sums)
    }

    #[inline(always)]
    fn kept_stage(&self) -> Option<KeptStage<T>> {
        if const { T::SPEC.is_portable() } { Some(KeptStage::new(self.last_stage, &self.in_flight)) } else { None }
    }
}
