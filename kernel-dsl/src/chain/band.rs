//! The accumulator of one consumer warpgroup in a chain.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::panel::Values;
use super::ring::Held;
use super::rows::{RowParts, Rows};
use super::team::Member;
use crate::element::{Float, Operand};
use crate::instruction::warp::{self, lane};
use crate::instruction::{convert, hint, memory};
use crate::narrow_float::bf16;
use crate::tensor::piece::Piece;

/// A thread's values in the widest band. Stable Rust cannot size an array by `COLS / 2`; unused ones cost nothing.
const MAX_VALUES: usize = 128;

/// A warpgroup's accumulator: 64 rows by `COLS` columns of `f32` in registers, where `COLS` is 32, 64, 128 or 256.
///
/// A warp holds 16 rows. In each 8 columns, lane `4g + t` holds columns `2t` and `2t + 1` of rows `g` and `g + 8`.
#[doc(alias = "accumulator")]
#[derive(Clone, Copy)]
pub struct Band<const COLS: u32>(pub(super) [f32; MAX_VALUES]);

/// An accumulator rounded to `E`, to be the A operand of the next GEMM.
#[derive(Clone, Copy)]
pub struct Rounded<const COLS: u32, E = bf16>(pub(super) [u32; MAX_VALUES / 2], PhantomData<E>);

#[inline(always)]
fn lane_col() -> u32 {
    hint::opaque(lane()) % 4 * 2
}

impl<const COLS: u32> Band<COLS> {
    pub(super) const LEN: usize = {
        assert!(matches!(COLS, 32 | 64 | 128 | 256), "a band has 32, 64, 128 or 256 columns");
        COLS as usize / 2
    };

    /// A zeroed accumulator.
    #[inline(always)]
    pub fn zero(_: &Member) -> Self {
        Self([0.0; MAX_VALUES])
    }

    /// The column of value `index`, counted from this lane's first.
    #[inline(always)]
    fn column(index: usize) -> u32 {
        (index / 4 * 8 + index % 2) as u32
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

    /// Replaces each value by `f(value, [row, column])`. The row counts from the top of the team's tile.
    #[inline(always)]
    pub fn map_at(self, member: &Member, mut f: impl FnMut(f32, [u32; 2]) -> f32) -> Self {
        let rows = member.rows();
        self.map_indexed(|value, index| f(value, [rows.0[index / 2 % 2], lane_col() + Self::column(index)]))
    }

    /// Masks each row: the columns outside its entry in `kept`, a start and an end, become `filler`.
    #[inline(always)]
    pub fn keep_columns(self, kept: Rows<[i32; 2]>, filler: f32) -> Self {
        // With the lane's column subtracted from the edges, each comparison is against a constant.
        let kept = kept.map(|[start, end]| [start, end].map(|edge| edge.saturating_sub(lane_col() as i32)));
        self.map_indexed(|value, index| {
            let ([start, end], col) = (kept.0[index / 2 % 2], Self::column(index) as i32);
            select_unpredictable((start <= col) & (col < end), value, filler)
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

    /// Rounds to nearest even, to be the A operand of a GEMM whose B has the type `E`.
    #[inline(always)]
    #[track_caller]
    pub fn round<E: Operand>(&self) -> Rounded<COLS, E> {
        let mut words = [0; MAX_VALUES / 2];
        for (index, word) in words[..Rounded::<COLS, E>::LEN].iter_mut().enumerate() {
            *word = if const { E::DTYPE.is_fp8() } { self.four_bytes::<E>(index) } else { self.pair::<E>(index) };
        }
        Rounded(words, PhantomData)
    }

    /// Values `2 * pair` and `2 * pair + 1`, which are neighbours in a row, rounded and packed.
    #[inline(always)]
    pub(super) fn pair<E: Float>(&self, pair: usize) -> u32 {
        let mut piece = Piece::default();
        piece.put_pair::<E>(0, self.0[2 * pair], self.0[2 * pair + 1]);
        piece.0[0]
    }

    /// Word `index` of an fp8 A operand. It has four neighbouring columns, which two other lanes hold.
    #[inline(always)]
    #[track_caller]
    fn four_bytes<E: Float>(&self, index: usize) -> u32 {
        let first = index / 2 * 4 + index % 2;
        let (own, source) = (self.pair::<E>(first) | self.pair::<E>(first + 2) << 16, lane() / 4 * 4 + lane() % 2 * 2);
        // SAFETY: only a member makes a band, so whole warps hold one.
        let (low, high) = unsafe { (warp::shuffle(own, source), warp::shuffle(own, source + 1)) };
        convert::pick_bytes(low, high, select_unpredictable(lane() % 4 < 2, 0x5410, 0x7632))
    }
}

impl<const COLS: u32, E> Rounded<COLS, E> {
    pub(super) const LEN: usize = COLS as usize * size_of::<E>() / 8;

    /// The fragment of one tensor-core instruction.
    #[inline(always)]
    pub(super) fn step(&self, step: u32) -> [u32; 4] {
        let first = 4 * step as usize;
        [self.0[first], self.0[first + 1], self.0[first + 2], self.0[first + 3]]
    }
}
