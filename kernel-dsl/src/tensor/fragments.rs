//! A tile's accumulator values, as they are distributed over the registers of its consumer threads.

use core::hint::select_unpredictable;

use super::layout::Position;
use super::tiling::Tiling;
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, wgmma};

/// A lane's share of a vector that lies along a tile's rows or columns.
pub(crate) type VectorShare = [u32; 8];

/// This thread's part of a tile of `f32` values.
///
/// A warp holds 16 rows of each band of the tile: their whole width on `sm_90a`, and maybe half on `sm_80`. In each 8
/// columns, lane `4g + t` holds columns `2t` and `2t + 1` of rows `g` and `g + 8`. Quantised weights transpose this.
pub struct Fragments<T: Tiling> {
    pub(crate) values: T::Sums,
    /// The position of the warp's first element in the output, in the accumulator's orientation.
    pub(crate) origin: Position,
    /// The whole output's shape, in the accumulator's orientation.
    pub(crate) shape: [u32; 2],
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
        let band_values = T::LAYOUT.warp_cols() / 2;
        let (band, index) = (index as u32 / band_values, index as u32 % band_values);
        let (row, col) = (self.origin.row + lane() / 4, self.origin.col + lane() % 4 * 2);
        // SAFETY: coordinates are below 2^31. Without overflow, the compiler can fold the steps into address offsets.
        T::LAYOUT.orient(unsafe {
            Position {
                row: row.unchecked_add(band * T::LAYOUT.band_rows() + index / 2 % 2 * 8),
                col: col.unchecked_add(index / 4 * 8 + index % 2),
            }
        })
    }

    /// The whole output's rows and columns.
    #[inline(always)]
    pub(crate) fn shape(&self) -> [u32; 2] {
        T::LAYOUT.orient_pair(self.shape)
    }

    /// Multiplies each value by `factor`.
    #[inline(always)]
    pub fn scaled(mut self, factor: f32) -> Self {
        for value in self.values.as_mut() {
            *value *= factor;
        }
        self
    }

    /// Replaces each value by `f(value, position)`. `f` also sees out-of-bounds values, which are never stored.
    #[inline(always)]
    pub fn map(mut self, mut f: impl FnMut(f32, Position) -> f32) -> Self {
        let band_values = T::LAYOUT.warp_cols() as usize / 2;
        // A few columns at a time, so that what `f` loads for a column serves every band, and dies soon after.
        let step = if self.values.as_ref().len() > 160 { 8 } else { 32 };
        for first in (0..band_values.div_ceil(step)).map(|group| group * step) {
            // The branch also keeps ptxas from working on all groups at once, which would run out of registers.
            if self.origin.col + 2 * first as u32 >= self.shape[1] {
                continue;
            }
            for band in 0..T::LAYOUT.bands() as usize {
                let group = band * band_values + first..band * band_values + band_values.min(first + step);
                for index in group.clone() {
                    self.values.as_mut()[index] = f(self.values.as_ref()[index], self.position(index));
                }
                wgmma::pin(&mut self.values.as_mut()[group]);
            }
        }
        self
    }

    /// Combines two tiles elementwise with `f`.
    #[inline(always)]
    pub fn zip(mut self, other: Self, mut f: impl FnMut(f32, f32) -> f32) -> Self {
        for index in 0..self.values.as_ref().len() {
            self.values.as_mut()[index] = f(self.values.as_ref()[index], other.values.as_ref()[index]);
        }
        self
    }

    /// Replaces each value by `f(value, half)`, where `fetch` loads one word of two halves for each pair of columns.
    ///
    /// Many loads are in flight at once, so a large tile waits for memory only twice.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "LLVM does not always unroll a slice's iterator here")]
    pub(crate) fn map_pairs(mut self, fetch: impl Fn(Position) -> u32, f: impl Fn(f32, u16) -> f32) -> Self {
        const WORDS: usize = 32;
        let (bands, band_pairs) = (T::LAYOUT.bands() as usize, T::LAYOUT.warp_cols() as usize / 4);
        let step = (WORDS / bands).min(band_pairs) & !1;
        for first in (0..band_pairs.div_ceil(step)).map(|group| group * step) {
            if self.origin.col + 4 * first as u32 >= self.shape[1] {
                continue;
            }
            // Loops of a fixed length unroll, though the last group may be shorter.
            let exists = |word: usize| word / step < bands && first + word % step < band_pairs;
            let value = |word: usize| 2 * (word / step * band_pairs + first + word % step);
            let mut words = [0; WORDS];
            for index in 0..WORDS {
                if exists(index) {
                    words[index] = fetch(self.position(value(index)));
                }
            }
            // ptxas would otherwise wait for each word before it loads the next.
            hint::end_block(self.origin.col);
            for index in 0..WORDS {
                if exists(index) {
                    let (pair, word) = (&mut self.values.as_mut()[value(index)..][..2], hint::opaque(words[index]));
                    (pair[0], pair[1]) = (f(pair[0], word as u16), f(pair[1], (word >> 16) as u16));
                    wgmma::pin(pair);
                }
            }
        }
        self
    }

    /// Loads this lane's share of a vector, by calling `fetch` with indices of the accumulator's columns or rows.
    #[inline(always)]
    pub(crate) fn fetch_vector(&self, is_by_column: bool, fetch: impl Fn(u32) -> u32) -> VectorShare {
        let (mut share, lane) = (VectorShare::default(), hint::opaque(lane()));
        let (groups, rows) = (T::LAYOUT.warp_cols().div_ceil(warp::LANES), 2 * T::LAYOUT.bands());
        for index in 0..groups.max(rows) {
            let (group, line) = (index.min(groups - 1), index.min(rows - 1));
            let col = self.origin.col + group * warp::LANES + lane;
            let row = self.origin.row + lane / 4 + line / 2 * T::LAYOUT.band_rows() + line % 2 * 8;
            share[index as usize] = fetch(select_unpredictable(is_by_column, col, row));
        }
        share
    }

    /// Replaces each value by `f(value, word, row)`: its column's word in `share`, and its row's index in a row share.
    #[inline(always)]
    pub(crate) fn map_columns(mut self, share: VectorShare, f: impl Fn(f32, u32, usize) -> f32) -> Self {
        let (band_values, first) = (T::LAYOUT.warp_cols() as usize / 2, hint::opaque(lane()) % 4 * 2);
        for column in 0..band_values / 2 {
            let (upper, col) = (column / 2 * 4 + column % 2, (column / 2 * 8 + column % 2) as u32);
            // SAFETY: whole warps hold fragments.
            let word = unsafe { warp::shuffle(share[(col / warp::LANES) as usize], first + col % warp::LANES) };
            for row in 0..2 * T::LAYOUT.bands() as usize {
                let index = upper + row / 2 * band_values + row % 2 * 2;
                let value = &mut self.values.as_mut()[index..=index];
                value[0] = f(value[0], word, row);
                wgmma::pin(value);
            }
        }
        self
    }

    /// Replaces each value by `f(value, word)`, with its row's word in `share`.
    #[inline(always)]
    pub(crate) fn map_rows(mut self, share: VectorShare, f: impl Fn(f32, u32) -> f32) -> Self {
        let band_values = T::LAYOUT.warp_cols() as usize / 2;
        for (row, &word) in share[..2 * T::LAYOUT.bands() as usize].iter().enumerate() {
            let first = row / 2 * band_values + row % 2 * 2;
            for column in 0..band_values / 2 {
                let index = first + column / 2 * 4 + column % 2;
                let value = &mut self.values.as_mut()[index..=index];
                value[0] = f(value[0], word);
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
            if (at.row < self.shape()[0]) & (at.col < self.shape()[1]) {
                state = f(state, self.values.as_ref()[index], at);
            }
        }
        state
    }
}
