//! Relaxed atomics on global memory, with the whole GPU as their scope.

use crate::element::{DType, Number};

/// One predicated `atom`, whose result is 0 where the condition does not hold. ptxas makes an unused one a `red`.
macro_rules! atom {
    ($operation:literal, $class:ident $type:ty, $condition:expr, $at:expr, $($value:expr),+) => {{
        let mut before: $type = 0;
        asm_if!(
            $condition,
            concat!("atom.relaxed.gpu.global.", $operation),
            inout($class) before,
            in(reg64) $at,
            $(in($class) $value.to_word() as $type),+
        );
        T::from_word(before.into())
    }};
}

/// Declares `max` or `min`. Floats order as signed integers if they are positive, and reversed as unsigned if not.
macro_rules! extreme {
    ($(#[$doc:meta])* $name:ident: $s32:literal $u32:literal $s64:literal $u64:literal, $reversed32:literal $reversed64:literal) => {
        instructions! {
            $(#[$doc])*
            pub unsafe fn $name<T: Number>(condition: bool, at: *mut T, value: T) -> T {
                let is_negative = value.to_word() >> (8 * size_of::<T>() - 1) != 0;
                let (if_positive, if_negative) = (condition & !is_negative, condition & is_negative);
                let either = |a: T, b: T| T::from_word(a.to_word() | b.to_word());
                located!(match T::DTYPE {
                    DType::I32 => atom!($s32, reg32 u32, condition, at, value),
                    DType::U32 => atom!($u32, reg32 u32, condition, at, value),
                    DType::I64 => atom!($s64, reg64 u64, condition, at, value),
                    DType::U64 => atom!($u64, reg64 u64, condition, at, value),
                    DType::F32 => either(
                        atom!($s32, reg32 u32, if_positive, at, value),
                        atom!($reversed32, reg32 u32, if_negative, at, value),
                    ),
                    _ => either(
                        atom!($s64, reg64 u64, if_positive, at, value),
                        atom!($reversed64, reg64 u64, if_negative, at, value),
                    ),
                })
            }
        }
    };
}

extreme! {
    /// `atom.max` if `condition` holds: returns the value before. Floats compare as `total_cmp` does.
    max_if: "max.s32 {}, [{}], {};" "max.u32 {}, [{}], {};" "max.s64 {}, [{}], {};" "max.u64 {}, [{}], {};",
    "min.u32 {}, [{}], {};" "min.u64 {}, [{}], {};"
}

extreme! {
    /// `atom.min` if `condition` holds: returns the value before. Floats compare as `total_cmp` does.
    min_if: "min.s32 {}, [{}], {};" "min.u32 {}, [{}], {};" "min.s64 {}, [{}], {};" "min.u64 {}, [{}], {};",
    "max.u32 {}, [{}], {};" "max.u64 {}, [{}], {};"
}

instructions! {
    /// `atom.add` if `condition` holds: returns the value before. In `f32` it flushes subnormals to zero.
    pub unsafe fn add_if<T: Number>(condition: bool, at: *mut T, value: T) -> T {
        located!(match T::DTYPE {
            DType::F32 => atom!("add.f32 {}, [{}], {};", reg32 u32, condition, at, value),
            DType::F64 => atom!("add.f64 {}, [{}], {};", reg64 u64, condition, at, value),
            DType::I32 | DType::U32 => atom!("add.u32 {}, [{}], {};", reg32 u32, condition, at, value),
            _ => atom!("add.u64 {}, [{}], {};", reg64 u64, condition, at, value),
        })
    }

    /// `atom.cas`: stores `new` if the bits at `at` are those of `current`, and returns the value before.
    pub unsafe fn compare_and_swap<T: Number>(at: *mut T, current: T, new: T) -> T {
        located!(match size_of::<T>() {
            4 => atom!("cas.b32 {}, [{}], {}, {};", reg32 u32, true, at, current, new),
            _ => atom!("cas.b64 {}, [{}], {}, {};", reg64 u64, true, at, current, new),
        })
    }
}
