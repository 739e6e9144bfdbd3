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
}

impl DType {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::E4M3 | Self::E5M2 | Self::U8 => 1,
            Self::F16 | Self::BF16 | Self::U16 => 2,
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
        }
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
pub trait Element: Copy + Default + Send + Sync + 'static + sealed::Sealed {
    /// This type as a value.
    const DTYPE: DType;
    /// The bits, in the low end of a word.
    fn to_word(self) -> u64;
    /// The value whose bits are in the low end of `word`.
    fn from_word(word: u64) -> Self;
}

/// An element type that converts to `f32` exactly.
pub trait Float: Element {
    /// Rounds to nearest even. The 8-bit types saturate, and keep NaN.
    fn from_f32(value: f32) -> Self;
    /// The same value as an `f32`.
    fn to_f32(self) -> f32;
}

/// An element type that tiles multiply.
#[diagnostic::on_unimplemented(
    message = "tiles do not multiply `{Self}`",
    label = "use f32, tf32, f16, bf16, e4m3 or e5m2"
)]
pub trait Operand: Float {
    /// Whether tensor cores multiply this type. They have no full-precision `f32` mode.
    const ON_TENSOR_CORES: bool = true;
}

macro_rules! element {
    ($($type:ident $dtype:ident |$value:ident| $to:expr, |$word:ident| $from:expr;)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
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
        }
    )*};
}
pub(crate) use element;

element! {
    u8 U8 |value| value.into(), |word| word as u8;
    u16 U16 |value| value.into(), |word| word as u16;
    u32 U32 |value| value.into(), |word| word as u32;
    u64 U64 |value| value, |word| word;
    i32 I32 |value| (value as u32).into(), |word| word as i32;
    i64 I64 |value| value as u64, |word| word as i64;
    f32 F32 |value| value.to_bits().into(), |word| f32::from_bits(word as u32);
    f64 F64 |value| value.to_bits(), |word| f64::from_bits(word);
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

impl Operand for f32 {
    const ON_TENSOR_CORES: bool = false;
}
