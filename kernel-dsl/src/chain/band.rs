//! The accumulator of one consumer warpgroup in a chain.

use core::hint::select_unpredictable;

use super::panel::Values;
use super::ring::Held;
use super::rows::{RowParts, Rows};
use super::team::Member;
use crate::instruction::warp::{self, lane};
use crate::instruction::{convert, memory, vector};
use crate::narrow_float::bf16;

/// A thread's values in the widest band. Stable Rust cannot size an array by `COLS / 2`; unused ones cost nothing.
const MAX_VALUES: usize = 64;

/// A warpgroup's accumulator: 64 rows by `COLS` columns of `f32` in registers, where `COLS` is 64 or 128.
///
/// A warp holds 16 rows. In each 8 columns, lane `4g + t` holds columns `2t` and `2t + 1` of rows `g` and `g + 8`.
#[doc(alias = "accumulator")]
#[derive(Clone, Copy)]
pub struct Band<const COLS: u32>(pub(super) [f32; MAX_VALUES]);

/// An accumulator rounded to `bf16`, to be the A operand of the next GEMM.
#[derive(Clone, Copy)]
pub struct Rounded<const COLS: u32>(pub(super) [u32; MAX_VALUES / 2]);

#[inline(always)]
fn lane_col() -> u32 {
    lane() % 4 * 2
}

impl<const COLS: u32> Band<COLS> {
    pub(super) const LEN: usize = {
        assert!(matches!(COLS, 64 | 128), "a band has 64 or 128 columns");
        COLS as usize / 2
    };

    /// A zeroed accumulator.
    #[inline(always)]
    pub fn zero(_: &Member) -> Self {
        Self([0.0; MAX_VALUES])
    }

    #[inline(always)]
    fn map_indexed(mut self, mut f: impl FnMut(f32, usize) -> f32) -> Self {
        for index in 0..Self::LEN {
            self.0[index] = f(self.0[index], index);
        }
        self
    }

    /// Replaces each value by `f(value)`.
    #[inline(always)]
    pub fn map(self, mut f: impl FnMut(f32) -> f32) -> Self {
        self.map_indexed(|value, _| f(value))
    }

    /// Combines two bands elementwise with `f`.
    #[inline(always)]
    pub fn zip(self, other: Self, mut f: impl FnMut(f32, f32) -> f32) -> Self {
        self.map_indexed(|value, index| f(value, other.0[index]))
    }

    /// Replaces each value by `f(value, r)`, where `r` is its row's entry in `rows`.
    #[inline(always)]
    pub fn map_rows<T: Copy>(self, rows: Rows<T>, mut f: impl FnMut(f32, T) -> f32) -> Self {
        self.map_indexed(|value, index| f(value, rows.0[index / 2 % 2]))
    }

    /// Replaces each value by `f(value, values[PART * COLS + column])`.
    #[inline(always)]
    #[track_caller]
    pub fn map_columns<const PART: u32, const LEN: u32>(
        mut self,
        values: &Held<Values<LEN>>,
        mut f: impl FnMut(f32, f32) -> f32,
    ) -> Self {
        const { assert!(PART < LEN / COLS, "`map_columns` needs `LEN` to be at least `(PART + 1) * COLS`") };
        for group in 0..Self::LEN / 4 {
            let col = PART * COLS + 8 * group as u32 + lane_col();
            // SAFETY: the stage is full, and holds this column.
            let pair = unsafe { memory::load_shared_pair(values.data + 4 * col) };
            for index in 4 * group..4 * group + 4 {
                self.0[index] = f(self.0[index], pair[index % 2]);
            }
        }
        self
    }

    /// Masks each row: the columns after its entry in `last` become `filler`.
    #[inline(always)]
    pub fn fill_after(self, last: Rows<i32>, filler: f32) -> Self {
        self.fill(last, filler, |col, last| col > last)
    }

    /// Masks each row: the columns before its entry in `first` become `filler`.
    #[inline(always)]
    pub fn fill_before(self, first: Rows<i32>, filler: f32) -> Self {
        self.fill(first, filler, |col, first| col < first)
    }

    #[inline(always)]
    fn fill(self, edges: Rows<i32>, filler: f32, is_filled: impl Fn(i32, i32) -> bool) -> Self {
        // With the lane's column subtracted from the edges, each comparison is against a constant.
        let edges = edges.map(|edge| edge.saturating_sub(lane_col() as i32));
        self.map_indexed(|value, index| {
            select_unpredictable(is_filled((index / 4 * 8 + index % 2) as i32, edges.0[index / 2 % 2]), filler, value)
        })
    }

    /// Reduces each row, as a fixed tree with no initial value. `combine` must be associative and commutative: for a
    /// sum of squares, [`map`](Self::map) first.
    #[inline(always)]
    #[track_caller]
    pub fn fold_rows(&self, combine: impl Fn(f32, f32) -> f32) -> Rows {
        self.fold_parts(&combine).merge(combine)
    }

    /// Reduces only this thread's values of each row, so that many bands need one [`RowParts::merge`].
    #[inline(always)]
    pub fn fold_parts(&self, combine: impl Fn(f32, f32) -> f32) -> RowParts {
        // Four independent dependency chains hide the latency of `combine`.
        let mut chains = [self.0[0], self.0[1], self.0[2], self.0[3]];
        for index in 4..Self::LEN {
            chains[index % 4] = combine(chains[index % 4], self.0[index]);
        }
        RowParts(Rows([combine(chains[0], chains[1]), combine(chains[2], chains[3])]))
    }

    /// Rounds to nearest even.
    #[inline(always)]
    pub fn round(&self) -> Rounded<COLS> {
        let mut words = [0; MAX_VALUES / 2];
        for (index, word) in words[..Self::LEN / 2].iter_mut().enumerate() {
            *word = convert::pack_bf16(self.0[2 * index], self.0[2 * index + 1]);
        }
        Rounded(words)
    }

    /// Stores this member's rows of the team's tile as `bf16`, omitting the tile's rows from `rows` on.
    ///
    /// # Safety
    ///
    /// `first` points to `rows` valid rows of `COLS` elements, `pitch` elements apart. Each row is 8-byte aligned, and
    /// no other block accesses it.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store(&self, member: &Member, first: *mut bf16, pitch: u32, rows: u32) {
        let (words, is_odd) = (self.round().0, lane() % 2 == 1);
        // Neighbouring lanes swap halves of 16 columns, so that four lanes fill a sector of memory.
        let col = lane() % 2 * 8 + lane() % 4 / 2 * 4;
        for half in 0..2 {
            let row = member.rows().0[half];
            let to = first as u64 + 2 * (u64::from(row) * u64::from(pitch) + u64::from(col));
            for step in 0..Self::LEN / 8 {
                let (left, right) = (words[4 * step + half], words[4 * step + 2 + half]);
                // SAFETY: whole warps hold bands, and the caller guarantees that the rows below `rows` are writable.
                unsafe {
                    let got = warp::shuffle_xor(select_unpredictable(is_odd, left, right), 1);
                    let pair = [select_unpredictable(is_odd, got, left), select_unpredictable(is_odd, right, got)];
                    vector::store_two_if(row < rows, to + 32 * step as u64, pair);
                }
            }
        }
    }
}
