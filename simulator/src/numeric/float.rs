//! Float arithmetic in every PTX type and rounding mode.
//!
//! Operands are widened to f64. An operation gives the nearest f64 and the side on which the exact result lies, which
//! is enough to round once, in any direction, to any type. The exceptions are f64 products and quotients, whose error
//! can underflow: [`crate::numeric::directed`] rounds those.

use super::narrow::{CANONICAL_NAN, Cvt, Format, Rounding, power_of_two};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    Narrow(Format),
    Single,
    Double,
}

/// A result before rounding. Only the sign of `excess`, the exact result less `nearest`, matters; NaN counts as zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unrounded {
    nearest: f64,
    excess: f64,
}

fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl Unrounded {
    pub fn exact(nearest: f64) -> Self {
        Self { nearest, excess: 0.0 }
    }

    /// An infinity made of finite operands is an overflow: the exact result lies nearer to zero.
    fn of(nearest: f64, excess: f64, operands: &[f64]) -> Self {
        let overflowed = nearest.is_infinite() && operands.iter().all(|operand| operand.is_finite());
        Self { nearest, excess: if overflowed { -nearest } else { excess } }
    }

    pub fn integer(value: i128) -> Self {
        let nearest = value as f64;
        Self { nearest, excess: (value - nearest as i128) as f64 }
    }

    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        let (sum, excess) = two_sum(a, b);
        // Rounding down, terms that cancel give -0.
        Self::of(if sum == 0.0 && rounding == Rounding::Down { -(-a - b) } else { sum }, excess, &[a, b])
    }

    pub fn product(a: f64, b: f64) -> Self {
        let product = a * b;
        let vanished = product == 0.0 && a != 0.0 && b != 0.0;
        Self::of(product, if vanished { product.signum() } else { a.mul_add(b, -product) }, &[a, b])
    }

    /// Boldo and Muller's exact error of a fused multiply-add.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        let (nearest, product) = (a.mul_add(b, c), a * b);
        let (low_sum, low_error) = two_sum(c, a.mul_add(b, -product));
        let (high_sum, high_error) = two_sum(product, low_sum);
        let nearest = if nearest == 0.0 && rounding == Rounding::Down { -(-a).mul_add(b, -c) } else { nearest };
        Self::of(nearest, (high_sum - nearest) + high_error + low_error, &[a, b, c])
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let quotient = a / b;
        if b == 0.0 {
            return Self::exact(quotient);
        }
        Self::of(quotient, (-quotient).mul_add(b, a) * b.signum(), &[a, b])
    }

    pub fn root(a: f64) -> Self {
        let nearest = a.sqrt();
        // Scaling up keeps the residual of a small operand from underflowing.
        let scale = if a < 1.0 { power_of_two(128) } else { 1.0 };
        Self { nearest, excess: (-nearest * scale).mul_add(nearest * scale, a * scale * scale) }
    }

    /// Rounds to odd: picks, of the two f64s around the exact result, the one whose last bit is 1. Rounding that f64 to
    /// a narrower type gives the same bits as rounding the exact result.
    fn to_odd(self) -> f64 {
        match self.nearest {
            odd if odd.to_bits() & 1 == 1 => odd,
            even if self.excess > 0.0 => even.next_up(),
            even if self.excess < 0.0 => even.next_down(),
            exact => exact,
        }
    }
}

/// Whether a directed rounding gives the value after the nearest one (1), the one before it (-1), or that one (0).
fn adjustment(rounding: Rounding, is_negative: bool, excess: f64) -> i8 {
    let inward = rounding == Rounding::TowardZero;
    let up = rounding == Rounding::Up || (inward && is_negative);
    let down = rounding == Rounding::Down || (inward && !is_negative);
    i8::from(up && excess > 0.0) - i8::from(down && excess < 0.0)
}

/// The bits of an f32 result.
#[inline]
pub(crate) fn single_bits(value: f32) -> u64 {
    u64::from(if value.is_nan() { CANONICAL_NAN } else { value.to_bits() })
}

impl Float {
    /// The value in the low bits of `word`.
    #[inline]
    pub fn value(self, word: u64) -> f64 {
        match self {
            Self::Narrow(format) => format.widen(word as u32).into(),
            Self::Single => f32::from_bits(word as u32).into(),
            Self::Double => f64::from_bits(word),
        }
    }

    /// The sign bit, and the bits of the smallest normal value. `None` for tf32 and fp8, which `.ftz` leaves alone.
    #[inline]
    fn sign_and_min_normal(self) -> Option<(u64, u64)> {
        match self {
            Self::Narrow(Format::F16) => Some((1 << 15, 1 << 10)),
            Self::Narrow(Format::Bf16) => Some((1 << 15, 1 << 7)),
            Self::Narrow(_) => None,
            Self::Single => Some((1 << 31, 1 << 23)),
            Self::Double => Some((1 << 63, 1 << 52)),
        }
    }

    /// With `flush`, a subnormal of this type becomes a zero of its sign.
    #[inline]
    pub fn flushed(self, word: u64, flush: bool) -> u64 {
        let Some((sign, min_normal)) = self.sign_and_min_normal().filter(|_| flush) else { return word };
        if word & (sign - 1) < min_normal { word & sign } else { word }
    }

    #[inline]
    pub fn round(self, result: Unrounded, cvt: Cvt) -> u64 {
        match self {
            Self::Narrow(format) => format.narrow_f64(result.to_odd(), cvt).into(),
            Self::Single => {
                let odd = result.to_odd();
                let nearest = odd as f32;
                single_bits(match adjustment(cvt.rounding, odd.is_sign_negative(), odd - f64::from(nearest)) {
                    0 => nearest,
                    1 => nearest.next_up(),
                    _ => nearest.next_down(),
                })
            }
            Self::Double => {
                let Unrounded { nearest, excess } = result;
                f64::to_bits(match adjustment(cvt.rounding, nearest.is_sign_negative(), excess) {
                    0 => nearest,
                    1 => nearest.next_up(),
                    _ => nearest.next_down(),
                })
            }
        }
    }

    /// With `flush`, a tiny result becomes a zero of its sign. It is tiny if, rounded as though the exponent had no
    /// lower limit, it is below the smallest normal value.
    #[inline]
    pub fn round_flushing(self, result: Unrounded, cvt: Cvt, flush: bool) -> u64 {
        let rounded = self.round(result, cvt);
        let Some((sign, min_normal)) = self.sign_and_min_normal().filter(|_| flush) else { return rounded };
        // One binade up, the result is rounded at full precision.
        let doubled = || self.round(Unrounded { nearest: 2.0 * result.nearest, ..result }, cvt) & !sign;
        let magnitude = rounded & !sign;
        let is_tiny = magnitude < min_normal || (magnitude == min_normal && doubled() < 2 * min_normal);
        if is_tiny { rounded & sign } else { rounded }
    }

    /// What `cvt` makes of an f64 NaN: it is quiet, and keeps its sign and the top of its payload.
    pub fn nan_from_double(self, word: u64) -> u64 {
        let Some((sign, min_normal)) = self.sign_and_min_normal() else { return self.nearest(f64::NAN) };
        let quiet_nan = sign - min_normal / 2;
        let payload = (word & ((1 << 52) - 1)) >> (52 - min_normal.ilog2());
        ((word >> 63) * sign) | quiet_nan | payload
    }

    /// Rounds to nearest even.
    #[inline]
    pub fn nearest(self, value: f64) -> u64 {
        self.round(Unrounded::exact(value), Cvt::default())
    }

    /// `.sat`: clamps to [0, 1], and makes NaN zero.
    #[inline]
    pub fn saturated(self, word: u64) -> u64 {
        match self.value(word) {
            value if value > 1.0 => self.nearest(1.0),
            value if value > 0.0 => word,
            _ => 0,
        }
    }
}

/// The lesser or the greater value, with -0 below +0. A single NaN is ignored.
#[inline]
pub(crate) fn extreme(a: f64, b: f64, greater: bool) -> f64 {
    if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_gt() == greater) { a } else { b }
}
