//! The fp8 accumulator with promotion to `f32`.

use super::multiplier::{Accumulators, Multiplier};
use super::warpgroup::start_wgmmas;
use crate::instruction::wgmma::{self, Inputs, Registers, Wgmma};
use crate::pipeline::block::Consumer;
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// An accumulator that adds each stage's fp8 partial sums into `f32` registers, so the error does not grow with K.
///
/// While one consumer adds, the other keeps the tensor cores busy.
pub struct PromotedAccumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
}

/// Holds for a tile that has registers for a wgmma's partial sums beside its accumulator.
#[diagnostic::on_unimplemented(
    message = "this tile leaves no registers for promoted accumulation",
    label = "use a smaller tile, more consumers, or `Accumulator`, which is all that an `sm_80` tile needs"
)]
pub trait Fits {}

impl Fits for [(); 1] {}

impl<T: Tiling<Promotion: Fits>> Multiplier<T> for PromotedAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self { sums: T::Sums::ZERO, first_row: consumer.first_row() }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        const { assert!(<I::A as crate::Multiplicand>::ON_TENSOR_CORES, "f32 needs a tile with `arch: sm_80`") };
        const { assert!(<I::A as crate::Element>::DTYPE.is_float(), "i8 needs an `IntegerAccumulator`") };
        let width = T::Narrow::COLS;
        let across = T::SPEC.cols / width;
        let pieces = T::LAYOUT.bands() * across;
        for piece in 0..pieces {
            let at = [self.first_row + piece / across * wgmma::ROWS, piece % across * width];
            let mut partial = <T::Narrow as Wgmma>::Registers::ZERO;
            // SAFETY: the stage is full, and the partial sums are read only after the wait.
            unsafe {
                wgmma::fence();
                start_wgmmas::<T, I, T::Narrow>(partial.as_mut(), stage.data, at, false);
                wgmma::commit();
                wgmma::wait::<0>();
                if piece == pieces - 1 {
                    stage.release.arrive_if(true);
                }
            }
            wgmma::pin(partial.as_mut());
            let sums = &mut self.sums.as_mut()[(piece * width / 2) as usize..][..width as usize / 2];
            for (sum, term) in sums.iter_mut().zip(partial.as_ref()) {
                *sum += term;
            }
            // The additions must end here, or two partial products would be alive at once.
            wgmma::pin(sums);
        }
        stage.duty.done();
    }
}

// SAFETY: `mma` has released every stage that `kept_stage` does not return.
unsafe impl<T: Tiling<Promotion: Fits>> Accumulators<T> for PromotedAccumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        locate(self.sums)
    }
}
