//! The numbers in a case's tensors.

use std::f64::consts::TAU;

use crate::{DType, rounding};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    /// From -2 to 2. Up to K = 2048 even fast 8-bit sums of these are exact, so one wrong term shows.
    Integers,
    Normal,
    /// Positive values. Nothing cancels, so a missing K step is large compared with the error bound.
    OneSigned,
    /// Normal, with about three NaNs or infinities.
    NonFinite,
}

/// A SplitMix64 sequence.
pub(super) struct Values(pub u64);

impl Values {
    /// A uniform value in (0, 1].
    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (((bits ^ bits >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.uniform() * bound as f64).ceil() as usize - 1
    }

    /// The numbers below `count`, shuffled.
    pub fn permutation(&mut self, count: usize) -> Vec<u64> {
        let mut all: Vec<u64> = (0..count as u64).collect();
        (1..count).for_each(|index| all.swap(index, self.below(index + 1)));
        all
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos()
    }

    /// The bits of `count` values of a float type, or of `i8`, whose patterns but `Integers` are spread over its range.
    pub fn floats(&mut self, dtype: DType, pattern: Pattern, count: usize) -> Vec<u64> {
        let mut next = || match pattern {
            Pattern::Integers => self.below(5) as f64 - 2.0,
            Pattern::OneSigned => self.normal().abs(),
            Pattern::NonFinite if self.below(count) < 3 => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][self.below(3)],
            Pattern::Normal | Pattern::NonFinite => self.normal(),
        };
        let spread = if pattern == Pattern::Integers { 1.0 } else { 64.0 };
        let word = |value: f64| rounding::round(dtype, value).unwrap_or(u64::from((value * spread) as i8 as u8));
        (0..count).map(|_| word(next())).collect()
    }

    /// Bytes of two fp4 values each. They use every code that the pattern allows.
    pub fn fp4_pairs(&mut self, pattern: Pattern, count: usize) -> Vec<u64> {
        let mut code = || match pattern {
            Pattern::Integers => [0, 2, 4, 10, 12][self.below(5)],
            Pattern::OneSigned => self.below(8) as u64,
            Pattern::Normal | Pattern::NonFinite => self.below(16) as u64,
        };
        (0..count).map(|_| code() | code() << 4).collect()
    }

    /// The bits of a small positive number of any type. It is never 1, which could hide that it was ignored.
    pub fn scalar(&mut self, dtype: DType) -> u64 {
        rounding::round(dtype, [0.25, 0.75, 1.5, 3.0][self.below(4)]).unwrap_or_else(|| 2 + self.below(3) as u64)
    }
}
