//! `mma.sync` in f64: a chain of fused multiply-adds along K.

use super::{Register, fragment};
use crate::numeric::directed::Directed;
use crate::numeric::narrow::Rounding;

/// Each f64 takes two registers, its low word first.
fn element(registers: &[Register], index: usize, lane: usize) -> f64 {
    f64::from_bits(u64::from(registers[2 * index + 1][lane]) << 32 | u64::from(registers[2 * index][lane]))
}

/// Turns `d` from C into D. A quad holds four values along K of one row of A, or of one column of B.
pub(super) fn accumulate(rounding: Rounding, a: &[Register], b: &[Register], d: &mut [Register]) {
    let (row_groups, depth) = (d.len() / 4, 2 * b.len());
    for (index, lane) in (0..d.len() / 2).flat_map(|index| (0..32).map(move |lane| (index, lane))) {
        let (column, row) = fragment::position(index, lane);
        let sum = (0..depth).fold(element(d, index, lane).to_bits(), |sum, k| {
            let a = element(a, k / 4 * row_groups + row / 8, 4 * (row % 8) + k % 4);
            let b = element(b, k / 4, 4 * column + k % 4);
            match Directed::new(rounding) {
                Some(directed) => directed.fused(a.to_bits(), b.to_bits(), sum),
                None => a.mul_add(b, f64::from_bits(sum)).to_bits(),
            }
        });
        (d[2 * index][lane], d[2 * index + 1][lane]) = (sum as u32, (sum >> 32) as u32);
    }
}
