//! Forward-mode differentiation of a score function, so that its author writes no backward pass.

use core::f32::consts::LOG2_E;
use core::ops::{Add, Div, Mul, Neg, Sub};

use crate::instruction::float::{self, fma, recip_approx};
use crate::math;

/// An attention score, together with its derivative by the scaled product of its query and key: a dual number.
///
/// It has the arithmetic operators, with another `Score` or an `f32` on either side.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub(super) value: f32,
    pub(super) derivative: f32,
}

impl Score {
    /// The score of a key that gets no weight. It hides single keys inside the range of a `mask`.
    pub const HIDDEN: Self = Self { value: f32::NEG_INFINITY, derivative: 0.0 };

    /// The score as a number, to compare or to compute on. No gradient flows through it.
    #[inline(always)]
    pub fn value(self) -> f32 {
        self.value
    }

    /// Any function of the score, given that function's value and its derivative at [`value`](Self::value).
    #[inline(always)]
    pub fn apply(self, value: f32, derivative: f32) -> Self {
        Self { value, derivative: self.derivative * derivative }
    }

    /// The hyperbolic tangent, within an absolute 2^-22.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        let tanh = fma(-2.0, recip_approx(1.0 + math::exp2(2.0 * LOG2_E * self.value)), 1.0);
        self.apply(tanh, fma(-tanh, tanh, 1.0))
    }

    /// The hyperbolic tangent in one instruction, within a relative 2^-11.
    #[inline(always)]
    pub fn tanh_approx(self) -> Self {
        let tanh = float::tanh_approx(self.value);
        self.apply(tanh, fma(-tanh, tanh, 1.0))
    }

    /// `1 / (1 + e^-x)`.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let sigmoid = math::sigmoid(self.value);
        self.apply(sigmoid, sigmoid * (1.0 - sigmoid))
    }

    /// e to the score.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let exp = math::exp(self.value);
        self.apply(exp, exp)
    }

    /// The natural logarithm.
    #[inline(always)]
    pub fn ln(self) -> Self {
        self.apply(math::ln(self.value), recip_approx(self.value))
    }

    /// The magnitude.
    #[inline(always)]
    pub fn abs(self) -> Self {
        if self.value < 0.0 { -self } else { self }
    }

    /// The larger of the score and `least`, keeping NaN.
    #[inline(always)]
    pub fn max(self, least: f32) -> Self {
        if self.value < least { least.into() } else { self }
    }

    /// The smaller of the score and `most`, keeping NaN.
    #[inline(always)]
    pub fn min(self, most: f32) -> Self {
        if self.value > most { most.into() } else { self }
    }

    #[inline(always)]
    fn recip(self) -> Self {
        let inverse = recip_approx(self.value);
        self.apply(inverse, -inverse * inverse)
    }
}

/// A constant, whose derivative is zero.
impl From<f32> for Score {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self { value, derivative: 0.0 }
    }
}

impl Neg for Score {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { value: -self.value, derivative: -self.derivative }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident: $left:ty, $b:ident: $right:ty| $result:expr;)*) => {$(
        impl $trait<$right> for $left {
            type Output = Score;

            #[inline(always)]
            #[allow(clippy::suspicious_arithmetic_impl, reason = "the rules of differentiation mix the operators")]
            fn $method(self, $b: $right) -> Score {
                let $a = self;
                $result
            }
        }
    )*};
}

operators! {
    Add add |a: Score, b: Score| Score { value: a.value + b.value, derivative: a.derivative + b.derivative };
    Add add |a: Score, b: f32| Score { value: a.value + b, ..a };
    Add add |a: f32, b: Score| b + a;
    Sub sub |a: Score, b: Score| a + -b;
    Sub sub |a: Score, b: f32| a + -b;
    Sub sub |a: f32, b: Score| a + -b;
    Mul mul |a: Score, b: Score| Score { value: a.value * b.value, derivative: fma(a.derivative, b.value, a.value * b.derivative) };
    Mul mul |a: Score, b: f32| a.apply(a.value * b, b);
    Mul mul |a: f32, b: Score| b * a;
    Div div |a: Score, b: Score| a * b.recip();
    Div div |a: Score, b: f32| a * recip_approx(b);
    Div div |a: f32, b: Score| a * b.recip();
}
