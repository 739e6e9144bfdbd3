//! Blackwell's block-scaled product of 64 e2m1 values, two to a byte.
//!
//! Every 16 products are summed exactly, and multiplied by their two scales. Those four terms and the accumulator are then
//! added as in [`arithmetic`](super::arithmetic). A term is aligned by the sum of its scales' exponents alone, even if it is zero.

use super::arithmetic::{Accumulator, Generation};
use super::fast_path::Column;
use super::scales::{ScaleCount, ScaleType, Scales};
use super::{Line, WARP_ROWS};

const ALIGNED_BITS: i32 = 35;
const TERM_LEN: usize = 16;
const TERMS: usize = 4;
/// Twice the value of each code.
const DOUBLED: [i16; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// A row of A or a column of B: for each term, twice its values, and its scale with that scale's exponent.
pub(super) struct Decoded([([i16; TERM_LEN], f64, i32); TERMS]);

impl Decoded {
    pub fn new(line: &Line, scales: Scales, (ty, count): (ScaleType, ScaleCount), negate: bool) -> Self {
        Self(std::array::from_fn(|term| {
            let code = |k: usize| usize::from(line[(TERM_LEN * term + k) / 2] >> (k % 2 * 4) & 0xF);
            let (scale, exponent) = ty.decode(scales[term * count / TERMS]);
            (std::array::from_fn(|k| DOUBLED[code(k)]), scale * if negate { -0.5 } else { 0.5 }, exponent)
        }))
    }
}

pub(super) fn accumulate(rows: &[Decoded; WARP_ROWS], column: &Decoded, d: &mut Column) {
    for (row, c) in rows.iter().zip(d) {
        let terms: [_; TERMS] = std::array::from_fn(|term| {
            let ((a, a_scale, a_exponent), (b, b_scale, b_exponent)) = (&row.0[term], &column.0[term]);
            let sum = a.iter().zip(b).fold(0i16, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)));
            (f64::from(sum) * a_scale * b_scale, a_exponent + b_exponent)
        });
        *c = Accumulator::F32.add(Generation::Blackwell, ALIGNED_BITS, terms.into_iter(), *c);
    }
}
