//! Rust's operators on register tiles.

use core::ops;

use super::frame::{Layout, Registers};
use super::values::{Broadcast, Values};
use crate::element::Number;

/// A type whose operators register tiles offer.
pub trait Operated: Copy + Default {
    /// Whether `/` and `%` panic on a divisor of zero, as an element beyond the edge may be.
    const DIVISION_PANICS: bool = false;
}

impl Operated for bool {}

impl<T: Number> Operated for T {
    const DIVISION_PANICS: bool = !T::DTYPE.is_float();
}

macro_rules! binary {
    ($($name:ident $method:ident $assign:ident $assigning:ident $divides:literal [$($left:ident)*];)*) => {$(
        impl<G: Layout, T: Operated + ops::$name<Output = T>, R: Broadcast<G, T>> ops::$name<R> for Values<G, T> {
            type Output = Self;

            #[inline(always)]
            #[track_caller]
            fn $method(self, other: R) -> Self {
                if $divides && T::DIVISION_PANICS {
                    Self::from_existing(self.region, |slot| T::$method(self.slots.get(slot), other.slot(slot)))
                } else {
                    self.each_with(other, T::$method)
                }
            }
        }

        impl<G: Layout, T: Operated + ops::$name<Output = T>, R: Broadcast<G, T>> ops::$assign<R> for Values<G, T> {
            #[inline(always)]
            #[track_caller]
            fn $assigning(&mut self, other: R) {
                *self = ops::$name::$method(*self, other);
            }
        }

        $(impl<G: Layout> ops::$name<Values<G, $left>> for $left {
            type Output = Values<G, $left>;

            #[inline(always)]
            #[track_caller]
            fn $method(self, other: Values<G, $left>) -> Self::Output {
                ops::$name::$method(other.each(|_| self), other)
            }
        })*
    )*};
}

binary! {
    Add add AddAssign add_assign false [f32 f64 i32 i64 u32 u64];
    Sub sub SubAssign sub_assign false [f32 f64 i32 i64 u32 u64];
    Mul mul MulAssign mul_assign false [f32 f64 i32 i64 u32 u64];
    Div div DivAssign div_assign true [f32 f64 i32 i64 u32 u64];
    Rem rem RemAssign rem_assign true [i32 i64 u32 u64];
    BitAnd bitand BitAndAssign bitand_assign false [bool i32 i64 u32 u64];
    BitOr bitor BitOrAssign bitor_assign false [bool i32 i64 u32 u64];
    BitXor bitxor BitXorAssign bitxor_assign false [bool i32 i64 u32 u64];
    Shl shl ShlAssign shl_assign false [i32 i64 u32 u64];
    Shr shr ShrAssign shr_assign false [i32 i64 u32 u64];
}

macro_rules! unary {
    ($($name:ident $method:ident;)*) => {$(
        impl<G: Layout, T: Operated + ops::$name<Output = T>> ops::$name for Values<G, T> {
            type Output = Self;

            #[inline(always)]
            #[track_caller]
            fn $method(self) -> Self {
                self.each(T::$method)
            }
        }
    )*};
}

unary! {
    Neg neg;
    Not not;
}
