//! The block scales of one stage, as a thread holds them.

use crate::instruction::warp::lane;
use crate::instruction::{SharedAddr, float, memory};
use crate::load::block_scales::{col_scales_offset, scale_cols};
use crate::tensor::tiling::Tiling;

/// The most bands that a warp has, and the most runs of columns with one `Square` scale.
const MOST: usize = 16;

/// The scales of a thread's part of the accumulator.
#[derive(Clone, Copy)]
pub(super) struct Factors {
    /// The scales of the thread's two rows in each band.
    rows: [[f32; 2]; MOST],
    /// With `Square` scales, the scale of each run of the warp's columns.
    runs: [f32; MOST],
    /// With `Line` scales, the address of those of the thread's first two columns. There are no registers for them all.
    lines: SharedAddr,
}

/// The columns of a run.
#[inline(always)]
const fn run_cols<T: Tiling>() -> u32 {
    1 << (scale_cols::<T>() | T::LAYOUT.warp_cols()).trailing_zeros()
}

impl Factors {
    pub const NONE: Self = Self { rows: [[0.0; 2]; MOST], runs: [0.0; MOST], lines: SharedAddr(0) };

    /// `row_scales` is the offset in the stage of the scale of the thread's first row, and `col` the warp's first column.
    ///
    /// # Safety
    ///
    /// The caller may read the stage.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<T: Tiling>(stage: SharedAddr, row_scales: u32, col: u32) -> Self {
        let cols = stage + col_scales_offset::<T>();
        let mut factors = Self { lines: cols + 4 * (col + lane() % 4 * 2), ..Self::NONE };
        // SAFETY: the caller may read the stage.
        unsafe {
            for band in 0..T::LAYOUT.bands() {
                let upper = stage + row_scales + 4 * band * T::LAYOUT.band_rows();
                factors.rows[band as usize] = [memory::load_shared(upper), memory::load_shared(upper + 4 * 8)];
            }
            for run in 0..if scale_cols::<T>() > 1 { T::LAYOUT.warp_cols() / run_cols::<T>() } else { 0 } {
                let number = (col + run * run_cols::<T>()) / scale_cols::<T>();
                factors.runs[run as usize] = memory::load_shared(cols + 4 * number);
            }
        }
        factors
    }

    /// Adds to `sums` the scaled `partial` sums of one band, which start at the warp's column `first_col`.
    ///
    /// # Safety
    ///
    /// With `Line` scales, the caller may still read the stage.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn promote<T: Tiling>(&self, [band, first_col]: [u32; 2], sums: &mut [f32], partial: &[f32]) {
        for eighth in 0..partial.len() / 4 {
            let col = first_col + 8 * eighth as u32;
            let cols = if const { scale_cols::<T>() > 1 } {
                [self.runs[(col / run_cols::<T>()) as usize]; 2]
            } else {
                // SAFETY: the caller may still read the stage.
                unsafe { memory::load_shared_pair(self.lines + 4 * col) }
            };
            for word in 0..4 {
                let (at, scale) = (4 * eighth + word, self.rows[band as usize][word / 2] * cols[word % 2]);
                sums[at] = float::fma(partial[at], scale, sums[at]);
            }
        }
    }
}
