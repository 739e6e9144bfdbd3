//! The element types of tensors.

use core::fmt;

/// An element type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The top half of an `f32`.
    BF16,
    /// 8-bit float with no infinity, up to 448.
    E4M3,
    /// 8-bit float, up to 57,344.
    E5M2,
    /// IEEE double precision.
    F64,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
}

impl DType {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::E4M3 | Self::E5M2 | Self::U8 | Self::I8 => 1,
            Self::F16 | Self::BF16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::F64 | Self::U64 | Self::I64 => 8,
        }
    }

    /// The name of the Rust type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::E4M3 => "e4m3",
            Self::E5M2 => "e5m2",
            Self::F64 => "f64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::I8 => "i8",
            Self::I16 => "i16",
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::E4M3 | Self::E5M2 | Self::F64)
    }

    /// Whether this is one of the 8-bit floats.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A type that a tensor can hold. It has no padding, and every bit pattern is a value.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    label = "use a float, or an integer of 8, 16, 32 or 64 bits"
)]
pub trait Element: Copy + Default + Send + Sync + 'static + sealed::Sealed {
    /// The type that holds this one in registers: `f32` for the narrower floats, `u32` or `i32` for the narrower
    /// integers, and otherwise the type itself.
    type Wide: Number;
    /// This type as a value.
    const DTYPE: DType;
    /// The bits, in the low end of a word.
    fn to_word(self) -> u64;
    /// The value whose bits are in the low end of `word`.
    fn from_word(word: u64) -> Self;
    /// The same value in the [`Wide`](Self::Wide) type.
    fn to_wide(self) -> Self::Wide;
    /// Rounds a float to nearest even, and keeps the low bits of an integer.
    fn from_wide(value: Self::Wide) -> Self;
}

/// A type that register tiles compute in: `f32`, `f64`, `i32`, `i64`, `u32` or `u64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a type that registers compute in",
    label = "use f32, f64, i32, i64, u32 or u64"
)]
pub trait Number: Element + PartialOrd {
    /// The least value, which is minus infinity for a float.
    const LEAST: Self;
    /// The greatest value, which is infinity for a float.
    const GREATEST: Self;
    /// The sum, which wraps for an integer.
    fn plus(self, other: Self) -> Self;
    /// The larger value, or NaN if either is NaN.
    fn larger(self, other: Self) -> Self;
    /// The smaller value, or NaN if either is NaN.
    fn smaller(self, other: Self) -> Self;
    /// Converts as `as` does.
    fn cast<U: Number>(self) -> U;
}

/// An element type that converts to `f32` exactly.
pub trait Float: Element<Wide = f32> {
    /// Rounds to nearest even. The 8-bit types saturate, and keep NaN.
    fn from_f32(value: f32) -> Self;
    /// The same value as an `f32`.
    fn to_f32(self) -> f32;
}

/// An element type that tiles multiply: an [`Operand`], or `i8`.
#[diagnostic::on_unimplemented(
    message = "tiles do not multiply `{Self}`",
    label = "use f32, tf32, f16, bf16, e4m3, e5m2 or i8"
)]
pub trait Multiplicand: Element {
    /// Whether tensor cores multiply this type. They have no full-precision `f32` mode.
    const ON_TENSOR_CORES: bool = true;
}

/// A float type that tiles multiply.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a float type that tiles multiply",
    label = "use f32, tf32, f16, bf16, e4m3 or e5m2"
)]
pub trait Operand: Multiplicand + Float {}

impl<T: Multiplicand + Float> Operand for T {}

impl Multiplicand for i8 {}

macro_rules! element {
    ($($type:ident $dtype:ident |$value:ident| $to:expr, |$word:ident| $from:expr, $wide:ident $widen:expr, $narrow:expr;)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            type Wide = $wide;
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $value = self;
                $to
            }
            #[inline(always)]
            fn from_word($word: u64) -> Self {
                $from
            }
            #[inline(always)]
            fn to_wide(self) -> $wide {
                $widen(self)
            }
            #[inline(always)]
            fn from_wide(value: $wide) -> Self {
                $narrow(value)
            }
        }
    )*};
}
pub(crate) use element;

macro_rules! integers {
    ($($type:ident $dtype:ident $unsigned:ident $wide:ident;)*) => {
        element! {$(
            $type $dtype |value| (value as $unsigned).into(), |word| word as $type, $wide $wide::from, |wide| wide as $type;
        )*}
    };
}

integers! {
    u8 U8 u8 u32;
    u16 U16 u16 u32;
    u32 U32 u32 u32;
    u64 U64 u64 u64;
    i8 I8 u8 i32;
    i16 I16 u16 i32;
    i32 I32 u32 i32;
    i64 I64 u64 i64;
}

element! {
    f32 F32 |value| value.to_bits().into(), |word| f32::from_bits(word as u32), f32 f32::from, f32::from;
    f64 F64 |value| value.to_bits(), |word| f64::from_bits(word), f64 f64::from, f64::from;
}

impl Float for f32 {
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }
}

impl Multiplicand for f32 {
    const ON_TENSOR_CORES: bool = false;
}
