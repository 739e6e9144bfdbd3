//! The accumulator for block-scaled fp8.

mod factors;
mod trim;

use self::factors::Factors;
use self::trim::trim;
use super::mma_sync::{multiply_slices, widening_factor};
use super::multiplier::{Accumulators, Multiplier};
use super::warpgroup::start_wgmmas;
use crate::instruction::hint;
use crate::instruction::warp::{self, lane};
use crate::instruction::wgmma::{self, Inputs, Registers, Wgmma};
use crate::load::block_scales::{row_scales_offset, scale_cols};
use crate::pipeline::block::Consumer;
use crate::pipeline::issue_order::IssueOrder;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::schedule::work::Work;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// An accumulator that multiplies each stage's partial sums by their block scales as it promotes them.
///
/// On `sm_90a` it multiplies a stage in *pieces*, each one wgmma wide, whose partial sums share one set of registers.
pub(crate) struct ScaledAccumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    corner: Position,
    /// The offset in a stage of the scale of this thread's first row.
    row_scales: u32,
    /// With groups along K, the group's range of K, relative to the next stage's start. Without them `trims` is 0.
    kept: [i32; 2],
    trims: u32,
    last: LastStage<T>,
    /// On `sm_90a`, once there is a last stage: the partial sums of the piece in flight, and that stage's scales.
    holds_a_stage: bool,
    partial: <T::Narrow as Wgmma>::Registers,
    factors: Factors,
    order: IssueOrder,
}

impl<T: Tiling> ScaledAccumulator<T> {
    const PIECES: u32 = T::LAYOUT.bands() * T::SPEC.cols / T::Narrow::COLS;

    /// Whether a stage's last piece stays in flight, so that the wait for the next stage and the loads of its scales hide
    /// behind it. Three consumers hide those behind each other's wgmmas, and have no registers for two stages' scales.
    const DEFERS: bool = !T::SPEC.is_portable() && T::SPEC.consumers < 3;

    /// A zeroed accumulator that ignores the values of K outside the group of `work`.
    #[inline(always)]
    pub(crate) fn for_work(consumer: &Consumer<T>, work: &Work) -> Self {
        let mut sums = Self::zero(consumer);
        sums.row_scales = row_scales_offset::<T>(work) + 4 * (sums.corner.row + lane() / 4);
        if let Some(window) = work.window() {
            let done = work.k_range().start * K_BLOCK_BYTES;
            sums.kept = [window.lead, window.len].map(|at| at.wrapping_sub(done) as i32);
            sums.trims = 1;
        }
        sums
    }

    /// The band and the first column of a piece.
    #[inline(always)]
    fn place(piece: u32) -> [u32; 2] {
        let across = T::SPEC.cols / T::Narrow::COLS;
        [piece / across, piece % across * T::Narrow::COLS]
    }

    /// Waits for the wgmmas of `piece`, and adds its scaled partial sums. The last piece releases its stage.
    #[inline(always)]
    #[track_caller]
    unsafe fn promote(&mut self, piece: u32) {
        let len = T::Narrow::COLS as usize / 2;
        let sums = &mut self.sums.as_mut()[piece as usize * len..][..len];
        // SAFETY: the whole warpgroup is here, and the stage is released only after its last read.
        unsafe {
            let release = |is_due: bool| {
                if is_due && piece + 1 == Self::PIECES {
                    warp::sync();
                    self.last.release.arrive_if(true);
                }
            };
            wgmma::wait::<0>();
            wgmma::pin(self.partial.as_mut());
            release(scale_cols::<T>() > 1);
            self.factors.promote::<T>(Self::place(piece), sums, self.partial.as_ref());
            release(scale_cols::<T>() == 1);
        }
        // The additions must end here, or two pieces' partial sums would be alive at once.
        wgmma::pin(sums);
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn by_warpgroup<I: Inputs>(&mut self, stage: Stage<T, I>) {
        let data = stage.data;
        // SAFETY: the stage is full, and the partial sums are read only after the wait in `promote`. Every consumer
        // takes one turn for each piece.
        unsafe {
            let factors = Factors::load::<T>(data, self.row_scales, 0);
            if Self::DEFERS && hint::opaque(self.holds_a_stage.into()) != 0 {
                self.promote(Self::PIECES - 1);
            }
            (self.factors, self.holds_a_stage) = (factors, true);
            self.last.replace(stage);
            for piece in 0..Self::PIECES {
                if piece > 0 {
                    self.promote(piece - 1);
                }
                let [band, col] = Self::place(piece);
                self.order.wait();
                wgmma::fence();
                let at = [self.first_row + band * wgmma::ROWS, col];
                start_wgmmas::<T, I, T::Narrow>(self.partial.as_mut(), data, at, false);
                wgmma::commit();
                self.order.pass();
            }
            if !Self::DEFERS {
                self.promote(Self::PIECES - 1);
            }
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn by_warp<I: Inputs>(&mut self, stage: Stage<T, I>) {
        let (mut partial, band_sums) = (T::Sums::ZERO, T::LAYOUT.warp_cols() as usize / 2);
        let factor = const { widening_factor::<I>() };
        // SAFETY: the whole warp is here, and the stage is full until it is released.
        unsafe {
            multiply_slices::<T, I>(partial.as_mut(), stage.data, self.corner);
            partial.as_mut().iter_mut().for_each(|sum| *sum *= factor);
            let factors = Factors::load::<T>(stage.data, self.row_scales, self.corner.col);
            for band in 0..T::LAYOUT.bands() {
                let first = band as usize * band_sums;
                factors.promote::<T>(
                    [band, 0],
                    &mut self.sums.as_mut()[first..],
                    &partial.as_ref()[first..][..band_sums],
                );
            }
            stage.release_unless_last();
        }
        self.last.replace(stage);
    }
}

impl<T: Tiling> Multiplier<T> for ScaledAccumulator<T> {
    const ISSUES_IN_TURN: bool = true;

    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let last = LastStage::none(consumer.staging);
        Self {
            sums: T::Sums::ZERO,
            first_row: consumer.first_row(),
            corner: consumer.corner(),
            row_scales: 0,
            kept: [0; 2],
            trims: 0,
            last,
            holds_a_stage: false,
            partial: Registers::ZERO,
            factors: Factors::NONE,
            order: consumer.issue_order(),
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
            if const { T::SPEC.is_portable() } { self.by_warp(stage) } else { self.by_warpgroup(stage) }
        }
    }
}

// SAFETY: the accumulator holds at most one stage, which `wait` releases or `kept_stage` returns.
unsafe impl<T: Tiling> Accumulators<T> for ScaledAccumulator<T> {
    type Sums = Fragments<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(mut self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        if Self::DEFERS {
            // SAFETY: the whole warpgroup holds the accumulator, and every task has a stage.
            unsafe { self.promote(Self::PIECES - 1) };
        }
        locate(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        self.last.keep(true)
    }
}
