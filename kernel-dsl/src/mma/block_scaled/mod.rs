//! The accumulator for block-scaled fp8.

mod trim;

use self::trim::trim;
use super::mma_sync::{multiply_slices, widening_factor};
use super::multiplier::{Accumulators, Multiplier};
use super::warpgroup::start_wgmmas;
use crate::instruction::warp::{self, lane};
use crate::instruction::wgmma::{self, Inputs, Registers, Wgmma};
use crate::instruction::{SharedAddr, float, memory};
use crate::load::block_scales::scale_cols;
use crate::load::tma::operand_bytes;
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::schedule::work::Work;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// An accumulator that multiplies each stage's partial sums by their block scales as it promotes them.
pub(crate) struct ScaledAccumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    corner: Position,
    /// With groups along K, the group's range of K, relative to the next stage's start. Without them `trims` is 0.
    kept: [i32; 2],
    trims: u32,
    last: LastStage<T>,
}

/// The scales for the accumulator columns of one instruction, as far as they fit in registers.
struct Factors {
    /// The scales of this thread's two rows. With `Square` scales, each `step` columns' scale is multiplied in.
    rows: [[f32; 2]; 16],
    step: u32,
    /// With `Line` scales, the address of this thread's scales of the first 16 columns.
    cols: SharedAddr,
}

impl Factors {
    #[inline(always)]
    #[track_caller]
    unsafe fn load<T: Tiling>(stage: SharedAddr, first: Position, width: u32) -> Self {
        let at = stage + operand_bytes::<T>();
        let scale_cols = scale_cols::<T>();
        let (of_row, cols) = (at + 4 * (first.row + lane() / 4), at + 4 * T::SPEC.rows);
        let step = if scale_cols > 1 { 1 << (scale_cols | width).trailing_zeros() } else { width };
        // SAFETY: the caller may read the stage.
        unsafe {
            let mut rows = [[memory::load_shared(of_row), memory::load_shared(of_row + 32)]; 16];
            for run in (0..width / step).filter(|_| scale_cols > 1) {
                let scale: f32 = memory::load_shared(cols + 4 * ((first.col + run * step) / scale_cols));
                rows[run as usize] = rows[run as usize].map(|of_row: f32| of_row * scale);
            }
            Self { rows, step, cols: cols + 4 * (first.col + lane() % 4 * 4) }
        }
    }

    /// Adds the `partial` sums times their scales to `sums`. With `Line` scales, the stage must still be readable.
    #[inline(always)]
    #[track_caller]
    unsafe fn promote<T: Tiling>(&self, sums: &mut [f32], partial: &[f32]) {
        for sixteenth in 0..partial.len() / 8 {
            let (col, has_squares) = (16 * sixteenth as u32, scale_cols::<T>() > 1);
            // SAFETY: the caller may still read the stage.
            let cols = if has_squares { [1.0; 4] } else { unsafe { memory::load_shared_vector(self.cols + 4 * col) } };
            for word in 0..8 {
                let (at, of_row) = (8 * sixteenth + word, self.rows[(col / self.step) as usize][word / 2 % 2]);
                let scale = if has_squares { of_row } else { of_row * cols[word / 4 * 2 + word % 2] };
                sums[at] = float::fma(partial[at], scale, sums[at]);
            }
        }
    }
}

impl<T: Tiling> ScaledAccumulator<T> {
    /// A zeroed accumulator that ignores the values of K outside the group of `work`.
    #[inline(always)]
    pub(crate) fn for_work(consumer: &Consumer<T>, work: &Work) -> Self {
        let mut sums = Self::zero(consumer);
        if let Some(window) = work.window() {
            let done = work.k_range().start * K_BLOCK_BYTES;
            sums.kept = [window.lead, window.len].map(|at| at.wrapping_sub(done) as i32);
            sums.trims = 1;
        }
        sums
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn by_warpgroup<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let (width, across) = (T::Narrow::COLS, T::SPEC.cols / T::Narrow::COLS);
        for piece in 0..T::LAYOUT.bands() * across {
            let [row, col] = [piece / across * wgmma::ROWS, piece % across * width];
            let sums = &mut self.sums.as_mut()[(piece * width / 2) as usize..][..width as usize / 2];
            let mut partial = <T::Narrow as Wgmma>::Registers::ZERO;
            // SAFETY: the stage is full, and the partial sums are read only after the wait.
            unsafe {
                wgmma::fence();
                start_wgmmas::<T, I, T::Narrow>(partial.as_mut(), stage.data, [self.first_row + row, col], false);
                wgmma::commit();
                let factors = Factors::load::<T>(stage.data, Position { row: self.corner.row + row, col }, width);
                wgmma::wait::<0>();
                wgmma::pin(partial.as_mut());
                let release = |is_due: bool| {
                    if is_due && piece + 1 == T::LAYOUT.bands() * across {
                        warp::sync();
                        stage.release.arrive_if(true);
                    }
                };
                release(scale_cols::<T>() > 1);
                factors.promote::<T>(sums, partial.as_ref());
                release(scale_cols::<T>() == 1);
            }
            // The additions must end here, or two partial products would be alive at once.
            wgmma::pin(sums);
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn by_warp<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let (mut partial, band_sums) = (T::Sums::ZERO, T::LAYOUT.warp_cols() as usize / 2);
        let factor = const { widening_factor::<I>() };
        // SAFETY: the whole warp is here, and the stage is full until it is released.
        unsafe {
            multiply_slices::<T, I>(partial.as_mut(), stage.data, self.corner);
            partial.as_mut().iter_mut().for_each(|sum| *sum *= factor);
            for band in 0..T::LAYOUT.bands() {
                let corner = Position { row: self.corner.row + band * T::LAYOUT.band_rows(), col: self.corner.col };
                let (factors, first) =
                    (Factors::load::<T>(stage.data, corner, T::LAYOUT.warp_cols()), band as usize * band_sums);
                factors.promote::<T>(&mut self.sums.as_mut()[first..], &partial.as_ref()[first..][..band_sums]);
            }
            stage.release_unless_last();
        }
    }
}

impl<T: Tiling> Multiplier<T> for ScaledAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let last = LastStage::none(consumer.staging);
        Self {
            sums: T::Sums::ZERO,
            first_row: consumer.first_row(),
            corner: consumer.corner(),
            kept: [0; 2],
            trims: 0,
            last,
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        let ([start, end], depth) = (self.kept, K_BLOCK_BYTES as i32);
        self.kept = [start - depth, end - depth];
        // SAFETY: the tile's consumers all have this stage, and agree on the branch.
        unsafe {
            if self.trims != 0 && (start > 0) | (end < depth) {
                trim::<T>(stage.data, start..end);
            }
            if const { T::SPEC.is_portable() } { self.by_warp(&stage) } else { self.by_warpgroup(&stage) }
        }
        self.last.replace(stage);
    }
}

// SAFETY: `mma` has released every stage that `kept_stage` does not return.
unsafe impl<T: Tiling> Accumulators<T> for ScaledAccumulator<T> {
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
