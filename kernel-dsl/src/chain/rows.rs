//! A value for each row of a band.

use crate::instruction::warp;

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

impl Rows {
    /// Combines the values of the four threads of each row. If `combine` commutes, all four get the same bits.
    #[inline(always)]
    #[track_caller]
    pub fn across(mut self, combine: impl Fn(f32, f32) -> f32) -> Self {
        for step in 0..2 {
            for value in &mut self.0 {
                // SAFETY: whole warps hold rows.
                *value = combine(*value, f32::from_bits(unsafe { warp::shuffle_xor(value.to_bits(), 1 << step) }));
            }
        }
        self
    }
}
