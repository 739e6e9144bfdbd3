//! Sums to which each stage's product is added times its scales.

use super::trim::trim;
use crate::Element;
use crate::instruction::wgmma::{self, DEPTH_BYTES, Inputs, Registers, Wgmma};
use crate::instruction::{SharedAddr, float, memory, warp};
use crate::tile::block::lane;
use crate::tile::operand::multiply;
use crate::tile::pipeline::{KeptStage, Release};
use crate::tile::slices::{Slice, shrinkage};
use crate::tile::tiling::K_BLOCK_BYTES;
use crate::tile::{Consumer, Fragments, Multiplier, Position, Stage, Task, Tiling, Work};

/// A [`PromotedAccumulator`](crate::tile::PromotedAccumulator) whose additions multiply too, on either architecture.
pub struct ScaledAccumulator<T: Tiling> {
    sums: T::Sums,
    first_row: u32,
    corner: Position,
    /// With groups along K, this one's values, counted from the next stage's first. Otherwise `trims` is 0.
    kept: [i32; 2],
    trims: u32,
    /// A portable tile is stored through its last stage.
    last_stage: SharedAddr,
    in_flight: Release<T>,
}

/// The scales of this thread's two rows in a band.
#[inline(always)]
#[track_caller]
unsafe fn row_scales<T: Tiling>(stage: SharedAddr, first_row: u32) -> [f32; 2] {
    let at = stage + (T::SPEC.operand_bytes() + 4 * (first_row + lane() / 4));
    // SAFETY: the caller may read the stage.
    unsafe { [memory::load_shared(at), memory::load_shared(at + 32)] }
}

/// Adds the `partial` sums of a band's columns from `first_col` on, times their scales.
#[inline(always)]
#[track_caller]
unsafe fn promote<T: Tiling>(sums: &mut [f32], partial: &[f32], stage: SharedAddr, rows: [f32; 2], first_col: u32) {
    let (at, step) = (stage + (T::SPEC.operand_bytes() + 4 * T::SPEC.rows), T::SPEC.scale_cols());
    let (mut of_cols, mut of_square) = ([0.0; 4], [0.0; 2]);
    for eighth in 0..partial.len() / 4 {
        let col = first_col + 8 * eighth as u32;
        // SAFETY: the caller may read the stage.
        unsafe {
            if step == 1 && eighth % 2 == 0 {
                of_cols = memory::load_shared_vector(at + 4 * (col + lane() % 4 * 4));
            } else if step > 1 && (eighth == 0 || col.is_multiple_of(step)) {
                let scale: f32 = memory::load_shared(at + 4 * (col / step));
                of_square = [rows[0] * scale, rows[1] * scale];
            }
        }
        for word in 0..4 {
            let scale =
                if step == 1 { rows[word / 2] * of_cols[eighth % 2 * 2 + word % 2] } else { of_square[word / 2] };
            sums[4 * eighth + word] = float::fma(partial[4 * eighth + word], scale, sums[4 * eighth + word]);
        }
    }
}

impl<T: Tiling> ScaledAccumulator<T> {
    #[inline(always)]
    #[track_caller]
    unsafe fn by_warpgroup<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let (width, across) = (T::Narrow::COLS, T::SPEC.cols / T::Narrow::COLS);
        for piece in 0..T::SPEC.bands() * across {
            let [row, col] = [piece / across * wgmma::ROWS, piece % across * width];
            let sums = &mut self.sums.as_mut()[(piece * width / 2) as usize..][..width as usize / 2];
            let mut partial = <T::Narrow as Wgmma>::Registers::ZERO;
            // SAFETY: the stage is full, and the partial sums are read only after the wait.
            unsafe {
                wgmma::fence();
                multiply::<T, I, T::Narrow>(partial.as_mut(), stage.data, [self.first_row + row, col], false);
                wgmma::commit();
                let rows = row_scales::<T>(stage.data, self.corner.row + row);
                wgmma::wait::<0>();
                wgmma::pin(partial.as_mut());
                promote::<T>(sums, partial.as_ref(), stage.data, rows, col);
            }
            // The additions must end here, or two partial products would be alive at once.
            wgmma::pin(sums);
        }
        // SAFETY: the whole warp is done with the stage.
        unsafe {
            warp::sync();
            stage.release.arrive_if(true);
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn by_warp<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let (mut partial, band_sums) = (T::Sums::ZERO, T::SPEC.warp_cols() as usize / 2);
        let factor = const { shrinkage(I::A::DTYPE) * shrinkage(I::B::DTYPE) };
        // SAFETY: the whole warp is here, and the stage is full until it is released.
        unsafe {
            for step in 0..K_BLOCK_BYTES / DEPTH_BYTES {
                Slice::load::<T, I>(stage.data, self.corner, step)
                    .multiply::<T, I>(partial.as_mut(), 0..T::SPEC.bands());
            }
            partial.as_mut().iter_mut().for_each(|sum| *sum *= factor);
            for band in 0..T::SPEC.bands() {
                let (rows, first) = (
                    row_scales::<T>(stage.data, self.corner.row + band * T::SPEC.band_rows()),
                    band as usize * band_sums,
                );
                let (sums, partial) = (&mut self.sums.as_mut()[first..], &partial.as_ref()[first..][..band_sums]);
                promote::<T>(sums, partial, stage.data, rows, self.corner.col);
            }
            stage.release_unless_last();
        }
    }
}

impl<T: Tiling> Multiplier<T> for ScaledAccumulator<T> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let (first_row, corner, last_stage) = (consumer.first_row(), consumer.corner(), consumer.staging);
        Self { sums: T::Sums::ZERO, first_row, corner, kept: [0; 2], trims: 0, last_stage, in_flight: Release::none() }
    }

    #[inline(always)]
    fn begin(&mut self, work: &Work) {
        if let Some(window) = work.window() {
            let done = work.k_range().start * K_BLOCK_BYTES;
            (self.kept, self.trims) = ([window.lead, window.len].map(|at| at.wrapping_sub(done) as i32), 1);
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
        (self.last_stage, self.in_flight) = (stage.data, stage.release);
    }

    #[inline(always)]
    fn finish(self, task: &Task<'_, T>) -> Fragments<T> {
        task.fragments(self.sums)
    }

    #[inline(always)]
    fn kept_stage(&self) -> Option<KeptStage<T>> {
        if const { T::SPEC.is_portable() } { Some(KeptStage::new(self.last_stage, &self.in_flight)) } else { None }
    }
}
