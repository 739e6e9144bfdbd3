//! PTX's scalar and packed types.

use super::float::Float;
use super::narrow::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Predicate,
    /// `.b` and `.u` types, which no instruction tells apart.
    Unsigned,
    Signed,
    Float(Float),
}

/// `count` elements of `bits` bits each, the first in the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    pub bits: u32,
    pub count: u32,
}

impl Type {
    pub const U32: Self = Self { class: Class::Unsigned, bits: 32, count: 1 };

    /// The type with this name, which has no dot.
    pub fn named(name: &str) -> Option<Self> {
        let (element, count) = name.strip_suffix("x2").map_or((name, 1), |element| (element, 2));
        let (class, bits) = match element {
            "pred" => (Class::Predicate, 1),
            "b8" | "u8" | "b16" | "u16" | "b32" | "u32" | "b64" | "u64" => {
                (Class::Unsigned, element[1..].parse().ok()?)
            }
            "s8" | "s16" | "s32" | "s64" => (Class::Signed, element[1..].parse().ok()?),
            "e2m1" => (Class::Float(Float::Narrow(Format::E2m1)), 4),
            "e2m3" => (Class::Float(Float::Narrow(Format::E2m3)), 8),
            "e3m2" => (Class::Float(Float::Narrow(Format::E3m2)), 8),
            "e4m3" => (Class::Float(Float::Narrow(Format::E4m3)), 8),
            "e5m2" => (Class::Float(Float::Narrow(Format::E5m2)), 8),
            "f16" => (Class::Float(Float::Narrow(Format::F16)), 16),
            "bf16" => (Class::Float(Float::Narrow(Format::Bf16)), 16),
            "tf32" => (Class::Float(Float::Narrow(Format::Tf32)), 32),
            "f32" => (Class::Float(Float::Single), 32),
            "f64" => (Class::Float(Float::Double), 64),
            _ => return None,
        };
        (count == 1 || matches!(bits, 4 | 8 | 16) || element == "f32").then_some(Self { class, bits, count })
    }

    /// An integer type with a name such as `s4`, for the instructions that pack values narrower than a register's.
    pub fn packed_integer(name: &str, allowed: &[&str]) -> Option<Self> {
        let class = if name.starts_with('s') { Class::Signed } else { Class::Unsigned };
        let bits = allowed.contains(&name).then(|| name[1..].parse().ok())??;
        Some(Self { class, bits, count: 1 })
    }

    pub fn bytes(self) -> u32 {
        (self.bits * self.count).div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn float(self) -> Option<Float> {
        if let Class::Float(float) = self.class { Some(float) } else { None }
    }

    /// A mask of one element's bits.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The first element, extended to 64 bits. A register's bits above its value are garbage, so every read extends.
    #[inline]
    pub fn extend(self, word: u64) -> u64 {
        let sign = u64::from(self.is_signed()) << (self.bits - 1);
        ((word & self.mask()) ^ sign).wrapping_sub(sign)
    }

    /// The first element of an integer type, as a number.
    #[inline]
    pub fn value(self, word: u64) -> i128 {
        if self.is_signed() { i128::from(self.extend(word) as i64) } else { i128::from(self.extend(word)) }
    }

    /// The nearest value of an integer type.
    #[inline]
    pub fn clamp(self, value: i128) -> u64 {
        let lowest = if self.is_signed() { -1 << (self.bits - 1) } else { 0 };
        value.clamp(lowest, lowest + i128::from(self.mask())) as u64
    }

    /// Applies `element` to each element of the operands, and packs the results.
    #[inline]
    pub fn each(self, operands: [u64; 4], element: impl Fn([u64; 4]) -> u64) -> u64 {
        let low = element(operands);
        if self.count == 1 {
            return low;
        }
        (low & self.mask()) | (element(operands.map(|word| word >> self.bits)) & self.mask()) << self.bits
    }
}
