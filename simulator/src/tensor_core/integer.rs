//! MMA on integers and on single bits, which is exact.

use super::{Line, Register, WARP_ROWS, fragment};
use crate::numeric::types::Type;

/// How a pair of elements becomes a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Product,
    And,
    Xor,
}

/// The types of a multiply-add into s32. `a` and `b` have the same width: 8, 4 or 1 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntegerPath {
    pub a: Type,
    pub b: Type,
    pub term: Term,
    /// The sum is clamped instead of wrapped.
    pub satfinite: bool,
}

impl IntegerPath {
    /// `c` plus the dot product of `a` and `b`.
    pub(super) fn dot(self, a: &Line, b: &Line, c: u32) -> u32 {
        let of_bytes = |(&a, &b): (&u8, &u8)| match self.term {
            Term::And => (a & b).count_ones().into(),
            Term::Xor => (a ^ b).count_ones().into(),
            Term::Product => {
                let element = |ty: Type, byte: u8, shift: u32| ty.extend((byte >> shift).into()) as i64;
                let shifts = (0..8).step_by(self.a.bits as usize);
                shifts.map(|shift| element(self.a, a, shift) * element(self.b, b, shift)).sum::<i64>()
            }
        };
        let sum = i64::from(c as i32) + a.iter().zip(b).map(of_bytes).sum::<i64>();
        (if self.satfinite { sum.clamp(i32::MIN.into(), i32::MAX.into()) } else { sum }) as u32
    }

    /// Adds the products with eight columns to the four registers of `d`, or to two for eight rows.
    pub(super) fn accumulate(self, rows: &[Line; WARP_ROWS], columns: &[Line; 8], d: &mut [Register]) {
        for (index, register) in d.iter_mut().enumerate() {
            for (lane, word) in register.iter_mut().enumerate() {
                let (column, row) = fragment::position(index, lane);
                *word = self.dot(&rows[row], &columns[column], *word);
            }
        }
    }
}
