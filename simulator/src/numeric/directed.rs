//! f64 arithmetic that rounds toward zero, down or up.
//!
//! The host only rounds to nearest, and the error of an f64 product or quotient can be too small for an f64, so these
//! modes are done in software.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use super::narrow::Rounding;

/// A directed rounding mode: `.rz`, `.rm` or `.rp`.
#[derive(Clone, Copy)]
pub(crate) struct Directed(Round);

fn soft(bits: u64) -> Double {
    Double::from_bits(bits.into())
}

/// Operands and results are the bits of f64s.
impl Directed {
    pub fn new(rounding: Rounding) -> Option<Self> {
        match rounding {
            Rounding::TowardZero => Some(Self(Round::TowardZero)),
            Rounding::Down => Some(Self(Round::TowardNegative)),
            Rounding::Up => Some(Self(Round::TowardPositive)),
            Rounding::NearestEven | Rounding::NearestAway => None,
        }
    }

    pub fn product(self, a: u64, b: u64) -> u64 {
        soft(a).mul_r(soft(b), self.0).value.to_bits() as u64
    }

    pub fn quotient(self, a: u64, b: u64) -> u64 {
        soft(a).div_r(soft(b), self.0).value.to_bits() as u64
    }

    pub fn fused(self, a: u64, b: u64, c: u64) -> u64 {
        soft(a).mul_add_r(soft(b), soft(c), self.0).value.to_bits() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_modes_bracket_the_nearest_result_on_edge_cases() {
        let (tiny, huge) = (f64::MIN_POSITIVE, f64::MAX);
        let edges = [0.0, 5e-324, tiny / 2.0, tiny.next_down(), tiny, 1e-160, 1f64.next_down(), 1.0, 1.1, 1e160, huge];
        let edges: Vec<_> = edges.into_iter().chain([f64::INFINITY]).flat_map(|edge| [edge, -edge]).collect();
        let check = |nearest: f64, operation: &dyn Fn(Directed) -> u64| {
            let modes = [Round::TowardNegative, Round::TowardPositive, Round::TowardZero];
            let [down, up, inward] = modes.map(|mode| f64::from_bits(operation(Directed(mode))));
            if nearest.is_nan() {
                return down.is_nan() && up.is_nan() && inward.is_nan();
            }
            (up == down || up == down.next_up())
                && [down, up].map(f64::to_bits).contains(&nearest.to_bits())
                && inward.to_bits() == down.abs().min(up.abs()).copysign(nearest).to_bits()
        };
        for (a, b) in edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))) {
            let (x, y) = (a.to_bits(), b.to_bits());
            assert!(check(a * b, &|mode| mode.product(x, y)), "{a:e} * {b:e}");
            assert!(check(a / b, &|mode| mode.quotient(x, y)), "{a:e} / {b:e}");
            for &c in &edges {
                assert!(check(a.mul_add(b, c), &|mode| mode.fused(x, y, c.to_bits())), "{a:e} * {b:e} + {c:e}");
            }
        }
    }
}
