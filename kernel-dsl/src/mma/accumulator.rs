//! The accumulator that the tensor cores add into directly, without promotion.

use super::ffma;
use super::map_a::Mapping;
use super::mma_sync::{multiply_slices, widening_factor};
use super::multiplier::{Accumulators, Multiplier};
use super::warpgroup::start_wgmmas;
use crate::element::{Element, Float, Multiplicand};
use crate::instruction::wgmma::{self, Inputs, Registers};
use crate::load::operand::{Lhs, OperandTile, Operands};
use crate::misuse::{DROPPED_ACCUMULATOR, Duty};
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

/// An accumulator that the tensor cores add into directly. On `sm_90a`, one stage's wgmmas are always in flight.
///
/// 16-bit inputs accumulate in `f32`. On `sm_90a`, fp8 inputs keep only 13 fraction bits: see
/// [`PromotedAccumulator`](super::promoted::PromotedAccumulator). An `sm_80` tile widens fp8 to `f16`, and so
/// accumulates it in `f32`. Only an `sm_80` tile takes `f32` inputs, which it multiplies without tensor cores.
#[must_use = "the last stage is handed back only by `Task::finish`"]
pub struct Accumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    /// Whether `last` is still to be released. If not, wgmma overwrites the registers, so ptxas need not zero them.
    holds_a_stage: bool,
    last: LastStage<T>,
    duty: Duty<DROPPED_ACCUMULATOR>,
    /// This warp's first element in the tile.
    corner: Position,
    /// On `sm_80`, the [`widening_factor`] by which the accumulator has yet to be multiplied.
    pending_factor: f32,
}

impl<T: Tiling> Accumulator<T> {
    /// As [`mma`](Multiplier::mma), with each element of a 16-bit A replaced by `function(value, position)`, rounded.
    ///
    /// `a` is the tile that the stage was loaded from, such as `x.tile(&task, k)`. A position is an element's row and
    /// column in A. `function` also sees rows beyond A, as zeros, and their results are never stored.
    #[inline(always)]
    #[track_caller]
    pub fn mma_map_a<E: Float, L, B, S>(
        &mut self,
        stage: Stage<T, Operands<Lhs<E, L>, B>>,
        a: OperandTile<Lhs<E, L>, S>,
        function: impl Fn(f32, Position) -> f32,
    ) where
        Operands<Lhs<E, L>, B>: Inputs<A = E>,
    {
        const { assert!(size_of::<E>() == 2, "`mma_map_a` takes an A of f16 or bf16") };
        let mapping = Mapping { function, origin: a.corner, corner: self.corner, k: a.depth.len };
        // SAFETY: the whole warpgroup holds the accumulator, and the stage is full until it is released.
        unsafe {
            if const { T::SPEC.uses_mma_sync() } {
                self.multiply_by_warps(&stage, |sums| {
                    mapping.multiply_by_warps::<T, Operands<Lhs<E, L>, B>>(sums, stage.data);
                });
            } else {
                wgmma::wait::<0>();
                wgmma::pin(self.sums.as_mut());
                self.last.release.arrive_if(self.holds_a_stage);
                mapping.multiply_by_warpgroup::<T, Operands<Lhs<E, L>, B>>(self.sums.as_mut(), stage.data);
                // A's loads are synchronous, and the wait has reconverged the warp after them.
                self.holds_a_stage = true;
            }
        }
        self.last.replace(stage);
    }

    /// Adds the product of a stage of any type. The sums of `i8` are `i32`s in the registers' bits.
    #[inline(always)]
    #[track_caller]
    pub(super) fn multiply<I: Inputs>(&mut self, stage: Stage<T, I>) {
        const { assert!(I::A::ON_TENSOR_CORES || T::SPEC.uses_mma_sync(), "f32 needs a tile with `arch: sm_80`") };
        if const { T::SPEC.uses_mma_sync() } {
            let corner = self.corner;
            // SAFETY: the whole warp holds the accumulator, and a stage is full until it is released.
            self.multiply_by_warps(
                &stage,
                #[inline(always)]
                |sums| unsafe {
                    if const { I::A::ON_TENSOR_CORES } {
                        multiply_slices::<T, I>(sums, stage.data, corner);
                    } else {
                        ffma::multiply::<T>(sums, stage.data, corner);
                    }
                },
            );
        } else {
            self.multiply_by_warpgroup(&stage);
        }
        self.last.replace(stage);
    }

    /// Waits for the registers. On `sm_80` they still lack `pending_factor`.
    ///
    /// # Safety
    ///
    /// As for [`Accumulators::wait`].
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn into_registers(mut self) -> T::Sums {
        self.duty.done();
        if const { !T::SPEC.uses_mma_sync() } {
            // SAFETY: the whole warpgroup holds the accumulator, and after the wait no stage is being read.
            unsafe {
                wgmma::wait::<0>();
                self.last.release.arrive_if(self.holds_a_stage);
            }
            wgmma::pin(self.sums.as_mut());
        }
        self.sums
    }

    /// Has `multiply` add a whole stage, with no software pipelining, as the next may come from another pipeline.
    #[inline(always)]
    #[track_caller]
    fn multiply_by_warps<I: Inputs>(&mut self, stage: &Stage<T, I>, multiply: impl FnOnce(&mut [f32])) {
        let factor = const { widening_factor::<I>() };
        if factor != self.pending_factor {
            self.sums.as_mut().iter_mut().for_each(|sum| *sum *= self.pending_factor / factor);
            self.pending_factor = factor;
        }
        // SAFETY: the whole warp holds the accumulator, and a stage is full until it is released.
        unsafe {
            self.last.release.arrive_if(self.holds_a_stage);
            multiply(self.sums.as_mut());
            stage.release_unless_last();
        }
        self.holds_a_stage = stage.left == 0;
    }

    #[inline(always)]
    #[track_caller]
    fn multiply_by_warpgroup<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let band_sums = T::SPEC.cols as usize / 2;
        // SAFETY: the stage is full, and nothing reads the accumulator until `finish` has waited. The wait leaves only
        // this stage's wgmma group running, so the previous stage has been read.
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
        const { assert!(I::A::DTYPE.is_float(), "i8 needs an `IntegerAccumulator`") };
        self.multiply(stage);
    }
}

// SAFETY: the accumulator holds at most one stage, which `wait` releases or `kept_stage` returns.
unsafe impl<T: Tiling> Accumulators<T> for Accumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        let factor = self.pending_factor;
        // SAFETY: the caller's contract is the same.
        let sums = locate(unsafe { self.into_registers() });
        if const { T::SPEC.uses_mma_sync() } { sums.scaled(factor) } else { sums }
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        self.last.keep(self.holds_a_stage)
    }
}
