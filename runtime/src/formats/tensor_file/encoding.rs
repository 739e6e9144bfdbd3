//! The types of the numbers in a file.

use std::fmt;
use tilewright_dsl::DType;
use tilewright_dsl::descriptor::WeightFormat;

use crate::rounding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Float(DType),
    /// A signed integer of this many bytes. `Unsigned` holds its size in the same way.
    Signed(usize),
    Unsigned(usize),
    Bool,
    /// Block-quantised weights, which are read as their decoded `f32` values.
    Blocks(WeightFormat),
}

impl Encoding {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            _ if dtype.is_float() => Self::Float(dtype),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Self::Signed(dtype.bytes()),
            _ => Self::Unsigned(dtype.bytes()),
        }
    }
    pub fn bytes(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.bytes(),
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
            Self::Bool => 1,
            Self::Blocks(_) => size_of::<f32>(),
        }
    }

    /// Rounds the element in `word` to `target`. Returns the rounded bits, and the value before rounding.
    pub fn round(self, word: u64, target: DType) -> (u64, f64) {
        let integer = |value: i128| (rounding::round_integer(target, value), value as f64);
        let (rounded, value) = match self {
            Self::Float(dtype) => {
                let value = rounding::widen(dtype, word);
                (rounding::round(target, value), value)
            }
            Self::Blocks(_) => return Self::Float(DType::F32).round(word, target),
            Self::Signed(bytes) => integer(((word << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)).into()),
            Self::Unsigned(_) => integer(word.into()),
            Self::Bool => integer((word != 0).into()),
        };
        (rounded.expect("inputs are rounded to float types"), value)
    }
}

/// Counts the values that are beyond the range of the float type that they are rounded to.
pub struct Losses {
    dtype: DType,
    /// The largest finite value of `dtype`. An fp8 type saturates at it, and the other types overflow to infinity.
    largest: f64,
    too_large: usize,
    too_small: usize,
}

impl Losses {
    pub fn new(dtype: DType) -> Self {
        let top = rounding::round(dtype, f64::INFINITY).expect("inputs are rounded to float types");
        Self { dtype, largest: rounding::widen(dtype, top - u64::from(!dtype.is_fp8())), too_large: 0, too_small: 0 }
    }

    /// Counts `value` if it overflowed or underflowed. `rounded` holds the bits that it was rounded to.
    pub fn count(&mut self, value: f64, rounded: u64) {
        let sign = 1 << (8 * self.dtype.bytes() - 1);
        self.too_large += usize::from(value.abs() > self.largest && (value.is_finite() || self.dtype.is_fp8()));
        self.too_small += usize::from(value != 0.0 && rounded & !sign == 0);
    }

    pub fn notes(&self, file: &impl fmt::Display) -> Vec<String> {
        let Self { dtype, too_large, too_small, .. } = *self;
        let fate = if dtype.is_fp8() { "saturate" } else { "may become infinite" };
        let notes = [
            (too_large, format!("exceed the range of {dtype}, and {fate}")),
            (too_small, format!("are too small for {dtype}, and underflow to zero")),
        ];
        let notes = notes.into_iter().filter(|(count, _)| *count > 0);
        notes.map(|(count, what)| format!("{count} value(s) of {file} {what}")).collect()
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(dtype) => dtype.fmt(f),
            Self::Signed(bytes) => write!(f, "i{}", 8 * bytes),
            Self::Unsigned(bytes) => write!(f, "u{}", 8 * bytes),
            Self::Blocks(format) => format.fmt(f),
            Self::Bool => f.write_str("bool"),
        }
    }
}
