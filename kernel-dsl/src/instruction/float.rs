//! The `f32` instructions that Rust's operators do not reach.

// With `out`, ptxas would copy an accumulator to a new register on each iteration of a loop.
operations! {
    f32, lateout;
    /// `a * b + c` with one rounding. Written with operators, it has two.
    pub fn fma(a, b, c) = "fma.rn.f32 {}, {}, {}, {};";
    /// The square root, correctly rounded.
    pub fn sqrt(x) = "sqrt.rn.f32 {}, {};";
    /// The magnitude. ptxas folds it into the instruction that uses it, where `f32::abs` may become a mask.
    pub fn abs(x) = "abs.f32 {}, {};";
    /// `-x`. ptxas folds it into the instruction that uses it.
    pub fn negate(x) = "neg.f32 {}, {};";
    /// The larger value, or NaN if either is NaN.
    pub fn max_keeping_nan(a, b) = "max.NaN.f32 {}, {}, {};";
    /// The smaller value, or NaN if either is NaN.
    pub fn min_keeping_nan(a, b) = "min.NaN.f32 {}, {}, {};";
    /// The greatest integer that is not above `x`.
    pub fn floor(x) = "cvt.rmi.f32.f32 {}, {};";
    /// The least integer that is not below `x`.
    pub fn ceil(x) = "cvt.rpi.f32.f32 {}, {};";
    /// The integer part of `x`.
    pub fn trunc(x) = "cvt.rzi.f32.f32 {}, {};";
    /// The nearest integer, with ties to even.
    pub fn round_ties_even(x) = "cvt.rni.f32.f32 {}, {};";
    /// 2 to the `x`, within 2 ulp. Subnormal results become zero.
    pub fn exp2_approx(x) = "ex2.approx.ftz.f32 {}, {};";
    /// The logarithm to base 2, within about 2^-22.
    pub fn log2_approx(x) = "lg2.approx.ftz.f32 {}, {};";
    /// `1 / x`, within 1 ulp. Subnormals become zero.
    pub fn recip_approx(x) = "rcp.approx.ftz.f32 {}, {};";
    /// `1 / sqrt(x)`, within about 2 ulp.
    pub fn rsqrt_approx(x) = "rsqrt.approx.ftz.f32 {}, {};";
    /// The hyperbolic tangent, within a relative 2^-11.
    pub fn tanh_approx(x) = "tanh.approx.f32 {}, {};";
    /// The cosine, within about 2^-21 from -π to π.
    pub fn cos_approx(x) = "cos.approx.ftz.f32 {}, {};";
    /// The sine, within about 2^-21 from -π to π.
    pub fn sin_approx(x) = "sin.approx.ftz.f32 {}, {};";
}
