//! The functions of `math` as methods.

/// Calls a macro with the name of each function of one `f32`.
macro_rules! for_each_unary {
    ($apply:ident) => {
        $apply!(
            sqrt rsqrt exp exp2 exp_m1 ln ln_1p log2 log10 sin cos tan tanh erf floor ceil round round_ties_even trunc
            sigmoid relu silu gelu
        );
    };
}
pub(crate) use for_each_unary;

macro_rules! methods {
    ($($name:ident)*) => {
        /// The methods that `std` gives an `f32` and `core` does not, and the activations. The prelude has this trait, so
        /// `x.exp()` compiles on the device as it does on the host.
        pub trait FloatMethods: Sized {
            $(
                #[doc = concat!("See [`math::", stringify!($name), "`](super::", stringify!($name), ").")]
                fn $name(self) -> Self;
            )*
            /// `self * factor + term`, with one rounding.
            fn mul_add(self, factor: Self, term: Self) -> Self;
            /// See [`math::powf`](super::powf).
            fn powf(self, power: Self) -> Self;
            /// See [`math::powi`](super::powi).
            fn powi(self, power: i32) -> Self;
            /// The fractional part, with the sign of `self`.
            fn fract(self) -> Self;
            /// The sine and the cosine.
            fn sin_cos(self) -> (Self, Self);
        }

        impl FloatMethods for f32 {
            $(
                #[inline(always)]
                fn $name(self) -> Self {
                    super::$name(self)
                }
            )*
            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                super::fma(self, factor, term)
            }
            #[inline(always)]
            fn powf(self, power: Self) -> Self {
                super::powf(self, power)
            }
            #[inline(always)]
            fn powi(self, power: i32) -> Self {
                super::powi(self, power)
            }
            #[inline(always)]
            fn fract(self) -> Self {
                self - super::trunc(self)
            }
            #[inline(always)]
            fn sin_cos(self) -> (Self, Self) {
                (super::sin(self), super::cos(self))
            }
        }
    };
}

for_each_unary!(methods);
