//! The arithmetic that register tiles do on each [`Number`] type.

use crate::element::{DType, Element, Number};
use crate::instruction::float;

macro_rules! numbers {
    ($($type:ident $least:ident $greatest:ident $plus:expr, $larger:expr, $smaller:expr;)*) => {$(
        impl Number for $type {
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                $larger(self, other)
            }
            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                $smaller(self, other)
            }
            #[inline(always)]
            fn cast<U: Number>(self) -> U {
                U::from_word(match U::DTYPE {
                    DType::F32 => (self as f32).to_word(),
                    DType::F64 => (self as f64).to_word(),
                    DType::I32 => (self as i32).to_word(),
                    DType::I64 => (self as i64).to_word(),
                    DType::U32 => (self as u32).to_word(),
                    _ => self as u64,
                })
            }
        }
    )*};
}

numbers! {
    f32 NEG_INFINITY INFINITY core::ops::Add::add, float::max_keeping_nan, float::min_keeping_nan;
    f64 NEG_INFINITY INFINITY core::ops::Add::add,
        |a: f64, b| if (a > b) | a.is_nan() { a } else { b }, |a: f64, b| if (a < b) | a.is_nan() { a } else { b };
    i32 MIN MAX i32::wrapping_add, Ord::max, Ord::min;
    i64 MIN MAX i64::wrapping_add, Ord::max, Ord::min;
    u32 MIN MAX u32::wrapping_add, Ord::max, Ord::min;
    u64 MIN MAX u64::wrapping_add, Ord::max, Ord::min;
}
