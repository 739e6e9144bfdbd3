//! A value for each row of a band.

use super::team::Member;
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, mma};

/// A value for each of the two accumulator rows in which this thread holds columns. Four threads share each row.
#[derive(Clone, Copy)]
pub struct Rows<T = f32>(pub(super) [T; 2]);

impl<T: Copy> Rows<T> {
    /// The same value for both rows.
    #[inline(always)]
    pub fn all(value: T) -> Self {
        Self([value; 2])
    }

    /// Applies `f` to each row's value.
    #[inline(always)]
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Rows<U> {
        Rows([f(self.0[0]), f(self.0[1])])
    }

    /// Combines each row's value with that row's value in `other`.
    #[inline(always)]
    pub fn zip<U: Copy, V>(self, other: Rows<U>, mut f: impl FnMut(T, U) -> V) -> Rows<V> {
        Rows([f(self.0[0], other.0[0]), f(self.0[1], other.0[1])])
    }
}

/// One thread's partial reduction of its two rows. It is readable only once merged with the other three threads'.
#[derive(Clone, Copy)]
pub struct RowParts(pub(super) Rows);

impl RowParts {
    /// Starts a reduction, with `identity` in all four threads of a row: 0 for a sum, or minus infinity for a maximum.
    #[inline(always)]
    pub fn new(_: &Member, identity: f32) -> Self {
        Self(Rows::all(identity))
    }

    /// Multiplies each partial result by its row's factor.
    #[inline(always)]
    pub fn scaled(self, factors: Rows) -> Self {
        Self(self.0.zip(factors, |part, factor| part * factor))
    }

    /// Combines two partial reductions, row by row.
    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl FnMut(f32, f32) -> f32) -> Self {
        Self(self.0.zip(other.0, combine))
    }

    /// Completes the reduction across the four threads of each row. If `combine` commutes, all get the same bits.
    #[inline(always)]
    #[track_caller]
    pub fn merge(mut self, combine: impl Fn(f32, f32) -> f32) -> Rows {
        for step in 0..2 {
            for value in &mut self.0.0 {
                // SAFETY: only a member makes parts, so whole warps hold them.
                *value = combine(*value, f32::from_bits(unsafe { warp::shuffle_xor(value.to_bits(), 1 << step) }));
            }
        }
        self.0
    }
}

impl Member {
    /// The indices of this thread's two rows in the team's tile.
    #[inline(always)]
    pub fn rows(&self) -> Rows<u32> {
        let upper = self.warp * mma::ROWS + hint::opaque(lane()) / 4;
        Rows([upper, upper + 8])
    }

    /// Whether this is the first of the four threads that share its rows.
    #[inline(always)]
    pub fn leads_rows(&self) -> bool {
        lane().is_multiple_of(4)
    }
}
