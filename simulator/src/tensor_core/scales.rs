//! The block scales that Blackwell's tensor cores apply.

use super::arithmetic::exponent;
use crate::numeric::narrow::{Format, power_of_two};

/// The block scales that one instruction takes for a line: 1, 2 or 4.
pub(crate) type ScaleCount = usize;

/// The block scales of one line, from the first that the instruction takes.
pub(crate) type Scales = [u8; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScaleType {
    Ue8m0,
    /// e4m3, whose sign bit is ignored.
    Ue4m3,
}

impl ScaleType {
    /// A scale's value and its exponent.
    pub(super) fn decode(self, byte: u8) -> (f64, i32) {
        match self {
            Self::Ue8m0 if byte == u8::MAX => (f64::NAN, 0),
            Self::Ue8m0 => (power_of_two(i32::from(byte) - 127), i32::from(byte) - 127),
            Self::Ue4m3 => {
                let value = Format::E4m3.widen((byte & 0x7F).into());
                (value.into(), exponent(value, Format::E4m3.min_exponent()))
            }
        }
    }
}
