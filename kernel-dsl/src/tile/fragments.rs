//! A tile's values, spread over the registers of its consumer threads.

use super::block::lane;
use super::tiling::Tiling;
use crate::instruction::wgmma;

/// The place of an element in the whole output.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Position {
    /// Its row.
    pub row: u32,
    /// Its column.
    pub col: u32,
}

/// This thread's part of a tile of `f32` values.
///
/// A warp holds 16 rows of each band of the tile: their whole width on `sm_90a`, and maybe half on `sm_80`. Of each 8
/// columns of those, lane `4g + t` holds columns `2t` and `2t + 1` of rows `g` and `g + 8`.
pub struct Fragments<T: Tiling> {
    pub(super) values: T::Sums,
    /// The warp's first element.
    pub(super) origin: Position,
    /// The whole output's.
    pub(super) shape: [u32; 2],
}

impl<T: Tiling> Clone for Fragments<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T: Tiling> Fragments<T> {
    #[inline(always)]
    fn position(&self, index: usize) -> Position {
        let band_values = T::SPEC.warp_cols() / 2;
        let (band, index) = (index as u32 / band_values, index as u32 % band_values);
        let (row, col) = (self.origin.row + lane() / 4, self.origin.col + lane() % 4 * 2);
        // SAFETY: coordinates are below 2^31. Knowing so, the compiler makes the steps into offsets from one address.
        unsafe {
            Position {
                row: row.unchecked_add(band * T::SPEC.band_rows() + index / 2 % 2 * 8),
                col: col.unchecked_add(index / 4 * 8 + index % 2),
            }
        }
    }

    /// The whole output's rows and columns.
    #[inline(always)]
    pub(crate) fn shape(&self) -> [u32; 2] {
        self.shape
    }

    /// Multiplies each value by `factor`.
    #[inline(always)]
    pub fn scaled(mut self, factor: f32) -> Self {
        for value in self.values.as_mut() {
            *value *= factor;
        }
        self
    }

    /// Replaces each value. `f` also sees some beyond the output's edge, which are never stored.
    #[inline(always)]
    pub fn map(mut self, mut f: impl FnMut(f32, Position) -> f32) -> Self {
        let band_values = T::SPEC.warp_cols() as usize / 2;
        // A few columns at a time, so that what `f` loads for a column serves every band, and dies soon after.
        let step = if self.values.as_ref().len() > 160 { 8 } else { 32 };
        for first in (0..band_values.div_ceil(step)).map(|group| group * step) {
            // The branch also keeps ptxas from working on all groups at once, which would run out of registers.
            if self.origin.col + 2 * first as u32 >= self.shape[1] {
                continue;
            }
            for band in 0..T::SPEC.bands() as usize {
                let group = band * band_values + first..band * band_values + band_values.min(first + step);
                for index in group.clone() {
                    self.values.as_mut()[index] = f(self.values.as_ref()[index], self.position(index));
                }
                wgmma::pin(&mut self.values.as_mut()[group]);
            }
        }
        self
    }

    /// As [`map`](Self::map), with what `fetch` gave for the value's column. It is asked once for each.
    #[inline(always)]
    pub(crate) fn map_columns(mut self, fetch: impl Fn(u32) -> f32, f: impl Fn(f32, f32) -> f32) -> Self {
        const STEP: usize = 32;
        let band_values = T::SPEC.warp_cols() as usize / 2;
        for first in (0..band_values.div_ceil(STEP)).map(|group| group * STEP) {
            if self.origin.col + 2 * first as u32 >= self.shape[1] {
                continue;
            }
            for column in 0..STEP.min(band_values - first) / 2 {
                let upper = first + column / 2 * 4 + column % 2;
                let fetched = fetch(self.position(upper).col);
                for row in 0..2 * T::SPEC.bands() as usize {
                    let index = upper + row / 2 * band_values + row % 2 * 2;
                    let value = &mut self.values.as_mut()[index..=index];
                    value[0] = f(value[0], fetched);
                    wgmma::pin(value);
                }
            }
        }
        self
    }

    /// The same for rows.
    #[inline(always)]
    pub(crate) fn map_rows(mut self, fetch: impl Fn(u32) -> f32, f: impl Fn(f32, f32) -> f32) -> Self {
        let band_values = T::SPEC.warp_cols() as usize / 2;
        for row in 0..2 * T::SPEC.bands() as usize {
            let first = row / 2 * band_values + row % 2 * 2;
            let fetched = fetch(self.position(first).row);
            for column in 0..band_values / 2 {
                let index = first + column / 2 * 4 + column % 2;
                let value = &mut self.values.as_mut()[index..=index];
                value[0] = f(value[0], fetched);
                wgmma::pin(value);
            }
        }
        self
    }

    /// Folds this thread's values that lie inside the output.
    #[inline(always)]
    pub fn fold<S>(&self, mut state: S, mut f: impl FnMut(S, f32, Position) -> S) -> S {
        for index in 0..self.values.as_ref().len() {
            let at = self.position(index);
            if (at.row < self.shape[0]) & (at.col < self.shape[1]) {
                state = f(state, self.values.as_ref()[index], at);
            }
        }
        state
    }
}
