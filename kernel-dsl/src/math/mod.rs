//! Functions of `f32` for kernels. `core` has no `exp` or `tanh`, so these stand on the GPU's approximate instructions.
//!
//! With the prelude in scope they are methods too, as on the host: see [`FloatMethods`]. A kernel crate can depend on
//! `libm` for the others, and for `f64`.

mod elementary;
mod methods;

use core::f32::consts::LOG2_E;

pub use self::elementary::{
    cos, erf, exp, exp_m1, exp2, ln, ln_1p, log2, log10, powf, powi, round, rsqrt, sin, tan, tanh,
};
pub use self::methods::FloatMethods;
pub(crate) use self::methods::for_each_unary;
use crate::instruction::float;
pub use crate::instruction::float::{ceil, floor, fma, round_ties_even, sqrt, trunc};

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    gate(-LOG2_E * x)
}

/// `1 / (1 + 2^exponent)`: the sigmoid of `-exponent * ln(2)`.
#[inline(always)]
fn gate(exponent: f32) -> f32 {
    float::recip_approx(1.0 + float::exp2_approx(exponent))
}

/// `max(x, 0)`, keeping NaN.
#[inline(always)]
pub fn relu(x: f32) -> f32 {
    float::max_keeping_nan(x, 0.0)
}

/// `x * sigmoid(x)`.
#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x * gate(-LOG2_E * x)
}

/// The derivative of [`silu`].
#[doc(alias = "silu_derivative", alias = "dsilu")]
#[inline(always)]
pub fn silu_slope(x: f32) -> f32 {
    let sigmoid = gate(-LOG2_E * x);
    fma(x * sigmoid, 1.0 - sigmoid, sigmoid)
}

const GELU_LINEAR: f64 = 0.797_884_560_802_865_4;
const GELU_CUBIC: f64 = 0.044_715 * GELU_LINEAR;

/// (1 + tanh(u)) / 2 is sigmoid(2u), and the exponential is far more exact than `tanh.approx`.
#[inline(always)]
fn gelu_gate(x: f32) -> f32 {
    const SCALE: f64 = -2.0 * core::f64::consts::LOG2_E;
    gate(x * fma(x * x, (SCALE * GELU_CUBIC) as f32, (SCALE * GELU_LINEAR) as f32))
}

/// GELU in its tanh form, as GPT-2 and cuBLASLt have it.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    x * gelu_gate(x)
}

/// The derivative of [`gelu`].
#[doc(alias = "gelu_derivative", alias = "dgelu")]
#[inline(always)]
pub fn gelu_slope(x: f32) -> f32 {
    // The sigmoid saturates long before the cap of 1e4, which keeps an overflowing square from giving 0 * inf.
    let (sigmoid, inner) = (gelu_gate(x), fma((x * x).min(1e4), (6.0 * GELU_CUBIC) as f32, (2.0 * GELU_LINEAR) as f32));
    fma(x * (sigmoid * (1.0 - sigmoid)), inner, sigmoid)
}

/// The same functions in `f64`, for a `reference:` clause.
#[cfg(not(target_arch = "nvptx64"))]
pub mod exact {
    /// `max(x, 0)`, keeping NaN.
    pub fn relu(x: f64) -> f64 {
        if x < 0.0 { 0.0 } else { x }
    }

    /// `1 / (1 + e^-x)`.
    pub fn sigmoid(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }

    /// The error function, to about 1e-15.
    pub fn erf(x: f64) -> f64 {
        // This series has only positive terms, and beyond 6 the function is 1 to the last bit.
        let near = x.clamp(-6.0, 6.0);
        let terms =
            (0..160).scan(near, |term, n| Some(core::mem::replace(term, *term * near * near / (f64::from(n) + 1.5))));
        core::f64::consts::FRAC_2_SQRT_PI * (-near * near).exp() * terms.sum::<f64>()
    }

    /// `x * sigmoid(x)`.
    pub fn silu(x: f64) -> f64 {
        x / (1.0 + (-x).exp())
    }

    /// GELU in its tanh form.
    pub fn gelu(x: f64) -> f64 {
        0.5 * x * (1.0 + (super::GELU_LINEAR * x + super::GELU_CUBIC * x.powi(3)).tanh())
    }

    /// The derivative of [`gelu`].
    pub fn gelu_slope(x: f64) -> f64 {
        let tanh = (super::GELU_LINEAR * x + super::GELU_CUBIC * x.powi(3)).tanh();
        0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * (super::GELU_LINEAR + 3.0 * super::GELU_CUBIC * x * x))
    }
}
