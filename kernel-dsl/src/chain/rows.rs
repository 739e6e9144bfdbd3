//! A value for each row of a band.

use super::team::Member;
use crate::instruction::mma;
use crate::instruction::warp::{self, lane};

/// A value for each of the two rows of a band that a thread has a part of. Four threads share those rows.
#[derive(Clone, Copy)]
pub struct Rows<T = f32>(pub(super) [T; 2]);

impl<T: Copy> Rows<T> {
    /// The same value for both.
    #[inline(always)]
    pub fn all(value: T) -> Self {
        Self([value; 2])
    }

    /// `f` of each.
    #[inline(always)]
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Rows<U> {
        Rows([f(self.0[0]), f(self.0[1])])
    }

    /// `f` of each and the other's value for the same row.
    #[inline(always)]
    pub fn zip<U: Copy, V>(self, other: Rows<U>, mut f: impl FnMut(T, U) -> V) -> Rows<V> {
        Rows([f(self.0[0], other.0[0]), f(self.0[1], other.0[1])])
    }
}

/// A thread's part of a fold along each of its rows. The part can be read only once it is merged with the other three threads'.
#[derive(Clone, Copy)]
pub struct RowParts(pub(super) Rows);

impl RowParts {
    /// The start of a fold. All four parts of a row get `identity`: 0 for a sum, or minus infinity for a maximum.
    #[inline(always)]
    pub fn new(_: &Member, identity: f32) -> Self {
        Self(Rows::all(identity))
    }

    /// Multiplies each part by its row's factor.
    #[inline(always)]
    pub fn scaled(self, factors: Rows) -> Self {
        Self(self.0.zip(factors, |part, factor| part * factor))
    }

    /// Combines each part with the other's part of the same row.
    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl FnMut(f32, f32) -> f32) -> Self {
        Self(self.0.zip(other.0, combine))
    }

    /// Combines the parts of the four threads of each row. If `combine` commutes, all four get the same bits.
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
    /// This thread's rows, among the team's.
    #[inline(always)]
    pub fn rows(&self) -> Rows<u32> {
        let upper = self.warp * mma::ROWS + lane() / 4;
        Rows([upper, upper + 8])
    }

    /// Whether this is the first of the four threads that share its rows.
    #[inline(always)]
    pub fn leads_rows(&self) -> bool {
        lane().is_multiple_of(4)
    }
}
