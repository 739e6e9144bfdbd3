//! Formats of block-quantised weights, each a description of its block's bytes.
//!
//! A weight is `scale * code + offset`. A format with no offset centres its codes: it subtracts half their range, or
//! with 8 bits reads them as signed. This adds ggml's Q5_1, for which a family then lists `(bf16, Q5_1)`:
//!
//! ```
//! use tilewright_dsl::weight_format::{BitField, BlockLayout, Factor, WeightFormat};
//!
//! const Q5_1: WeightFormat = WeightFormat::new(
//!     "q5_1",
//!     &BlockLayout::new(32, 24, BitField::new(8, 4, 16), Factor::at(0))
//!         .high_bits(BitField::new(4, 1, 1))
//!         .plus(Factor::at(2)),
//! );
//! assert_eq!(Q5_1.block_bytes(), 24);
//! ```

use core::fmt;

use tilewright_macros::Parameter;

/// Where a block keeps some bits of each code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Parameter)]
pub struct BitField {
    start: u32,
    bits: u32,
    log_run: u32,
    log_per_byte: u32,
}

impl BitField {
    const NONE: Self = Self { start: 0, bits: 0, log_run: 0, log_per_byte: 0 };

    /// `bits` (1, 2, 4 or 8) of each code, from byte `start` on. The first `run` codes lie in the lowest bits of `run`
    /// consecutive bytes, and the next `run` in the bits above, until those bytes are full.
    pub const fn new(start: u32, bits: u32, run: u32) -> Self {
        assert!(bits.is_power_of_two() && bits <= 8, "a field has 1, 2, 4 or 8 bits of each code");
        assert!(run.is_power_of_two(), "a field's run of bytes is a power of two");
        Self { start, bits, log_run: run.ilog2(), log_per_byte: (8 / bits).ilog2() }
    }

    /// The byte that holds code `index`'s bits, their shift in it, and their count.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn place(self, index: u32) -> [u32; 3] {
        let (turn, along) = (index >> self.log_run, index & ((1 << self.log_run) - 1));
        let byte = self.start + (turn >> self.log_per_byte << self.log_run) + along;
        [byte, (turn & ((1 << self.log_per_byte) - 1)) * self.bits, self.bits]
    }

    #[inline(always)]
    fn read(self, index: u32, byte: impl Fn(u32) -> u32) -> u32 {
        let [at, shift, bits] = self.place(index);
        (byte(at) >> shift) & ((1 << bits) - 1)
    }
}

/// How a block stores the small integers that multiply a [`Factor`] in each of its sub-blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Parameter)]
pub enum Multipliers {
    /// The whole block shares the factor.
    None,
    /// A signed byte for every 16 values.
    BytesOf16,
    /// A signed byte for every 32 values.
    BytesOf32,
    /// The eight 6-bit scales in the 12 bytes that ggml's K formats share between scales and minimums.
    PackedScales,
    /// The eight 6-bit minimums in those bytes.
    PackedMinimums,
}

/// A block's scale or offset: an `f16`, times an integer for each sub-block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Parameter)]
pub struct Factor {
    #[doc(hidden)]
    pub start: u32,
    #[doc(hidden)]
    pub multipliers: Multipliers,
    #[doc(hidden)]
    pub multipliers_start: u32,
    /// Flips the `f16`'s sign bit, or is 0.
    #[doc(hidden)]
    pub sign: u32,
}

impl Factor {
    /// The `f16` at byte `start`.
    pub const fn at(start: u32) -> Self {
        Self { start, multipliers: Multipliers::None, multipliers_start: 0, sign: 0 }
    }

    /// The same, times the `multipliers` at byte `start`.
    #[must_use]
    pub const fn times(self, multipliers: Multipliers, start: u32) -> Self {
        Self { multipliers, multipliers_start: start, ..self }
    }

    /// The bits of the `f16`, where `byte` reads the block.
    #[doc(hidden)]
    #[inline(always)]
    pub fn half(self, byte: impl Fn(u32) -> u32) -> u32 {
        (byte(self.start) | byte(self.start + 1) << 8) ^ self.sign
    }

    /// The multiplier of the block's value `index`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn multiplier(self, index: u32, byte: impl Fn(u32) -> u32) -> i32 {
        let at = |offset: u32| byte(self.multipliers_start + offset);
        let packed = |first: u32, shift: u32| match index / 32 {
            low @ ..4 => at(first + low) & 0x3F,
            high => (at(4 + high) >> shift) & 0xF | at(first + high - 4) >> 6 << 4,
        };
        match self.multipliers {
            Multipliers::None => 1,
            Multipliers::BytesOf16 => (at(index / 16) as i8).into(),
            Multipliers::BytesOf32 => (at(index / 32) as i8).into(),
            Multipliers::PackedScales => packed(0, 0) as i32,
            Multipliers::PackedMinimums => packed(4, 4) as i32,
        }
    }

    const fn end(self, len: u32) -> u32 {
        let end = self.multipliers_start
            + match self.multipliers {
                Multipliers::None => 0,
                Multipliers::BytesOf16 => len / 16,
                Multipliers::BytesOf32 => len / 32,
                Multipliers::PackedScales | Multipliers::PackedMinimums => 12,
            };
        if end > self.start + 2 { end } else { self.start + 2 }
    }
}

/// The bytes of one block of consecutive weights along K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Parameter)]
pub struct BlockLayout {
    log_len: u32,
    bytes: u32,
    #[doc(hidden)]
    pub codes: [BitField; 2],
    #[doc(hidden)]
    pub scale: Factor,
    #[doc(hidden)]
    pub offset: Factor,
    #[doc(hidden)]
    pub has_offset: bool,
}

impl BlockLayout {
    /// A block of `len` weights, which is 32, 64, 128 or 256, in `bytes` bytes.
    pub const fn new(len: u32, bytes: u32, codes: BitField, scale: Factor) -> Self {
        assert!(matches!(len, 32 | 64 | 128 | 256), "a block has 32, 64, 128 or 256 weights");
        Self { log_len: len.ilog2(), bytes, codes: [codes, BitField::NONE], scale, offset: scale, has_offset: false }
    }

    /// The same, with further bits above each code's first ones. A whole code has 4, 5, 6 or 8 bits.
    #[must_use]
    pub const fn high_bits(self, field: BitField) -> Self {
        Self { codes: [self.codes[0], field], ..self }
    }

    /// The same, with an offset that is added to each weight.
    #[must_use]
    pub const fn plus(self, offset: Factor) -> Self {
        Self { offset, has_offset: true, ..self }
    }

    /// The same, with an offset that is subtracted from each weight.
    #[must_use]
    pub const fn minus(self, offset: Factor) -> Self {
        self.plus(Factor { sign: 0x8000, ..offset })
    }

    /// The bits of a whole code.
    #[inline(always)]
    pub const fn bits(&self) -> u32 {
        self.codes[0].bits + self.codes[1].bits
    }

    /// The block that holds a row's value `col`, and the value's index in it.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn locate(&self, col: u32) -> [u32; 2] {
        [col >> self.log_len, col & ((1 << self.log_len) - 1)]
    }

    /// The bits of code `index`, where `byte` reads the block.
    #[doc(hidden)]
    #[inline(always)]
    pub fn code(&self, index: u32, byte: impl Fn(u32) -> u32 + Copy) -> u32 {
        let [low, high] = self.codes;
        low.read(index, byte) | if high.bits == 0 { 0 } else { high.read(index, byte) << low.bits }
    }

    const fn check(&self) {
        let (Self { bytes, codes: [low, high], scale, offset, has_offset, .. }, len) = (*self, 1 << self.log_len);
        assert!(matches!(self.bits(), 4 | 5 | 6 | 8), "a whole code has 4, 5, 6 or 8 bits");
        assert!(self.bits() < 8 || !has_offset, "8-bit codes are signed, and take no offset");
        let fits = low.place(len - 1)[0] < bytes && (high.bits == 0 || high.place(len - 1)[0] < bytes);
        assert!(fits && scale.end(len) <= bytes && offset.end(len) <= bytes, "a field lies beyond the block's end");
        let is_plain = matches!(scale.multipliers, Multipliers::None);
        assert!(is_plain || len >= 64, "a block with multipliers has at least 64 weights");
        assert!(is_plain == matches!(offset.multipliers, Multipliers::None), "give both factors multipliers, or none");
        let is_fine = matches!(scale.multipliers, Multipliers::BytesOf16);
        let is_fine = is_fine || matches!(offset.multipliers, Multipliers::BytesOf16);
        assert!(!is_fine || !has_offset, "with an offset, sub-blocks have at least 32 weights");
    }
}

/// A format of quantised weights: ggml's (GGUF's), or [one of your own](self).
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WeightFormat {
    name: &'static str,
    layout: &'static BlockLayout,
}

const K_SCALE: Factor = Factor::at(0).times(Multipliers::PackedScales, 4);
const K_MINIMUM: Factor = Factor::at(2).times(Multipliers::PackedMinimums, 4);

impl WeightFormat {
    /// 32 weights with 4-bit codes and a scale.
    pub const Q4_0: Self = Self::new("q4_0", &BlockLayout::new(32, 18, BitField::new(2, 4, 16), Factor::at(0)));
    /// 32 weights with 4-bit codes, a scale and a minimum.
    pub const Q4_1: Self =
        Self::new("q4_1", &BlockLayout::new(32, 20, BitField::new(4, 4, 16), Factor::at(0)).plus(Factor::at(2)));
    /// 32 weights with 5-bit codes and a scale.
    pub const Q5_0: Self = Self::new(
        "q5_0",
        &BlockLayout::new(32, 22, BitField::new(6, 4, 16), Factor::at(0)).high_bits(BitField::new(2, 1, 1)),
    );
    /// 32 weights with 8-bit codes and a scale.
    pub const Q8_0: Self = Self::new("q8_0", &BlockLayout::new(32, 34, BitField::new(2, 8, 1), Factor::at(0)));
    /// 256 weights with 4-bit codes, and a 6-bit scale and minimum for every 32.
    pub const Q4_K: Self =
        Self::new("q4_k", &BlockLayout::new(256, 144, BitField::new(16, 4, 32), K_SCALE).minus(K_MINIMUM));
    /// As [`Q4_K`](Self::Q4_K), with 5-bit codes.
    pub const Q5_K: Self = Self::new(
        "q5_k",
        &BlockLayout::new(256, 176, BitField::new(48, 4, 32), K_SCALE)
            .high_bits(BitField::new(16, 1, 32))
            .minus(K_MINIMUM),
    );
    /// 256 weights with 6-bit codes, and an 8-bit scale for every 16.
    pub const Q6_K: Self = Self::new(
        "q6_k",
        &BlockLayout::new(256, 210, BitField::new(0, 4, 64), Factor::at(208).times(Multipliers::BytesOf16, 192))
            .high_bits(BitField::new(128, 2, 32)),
    );
    /// The formats that have stock kernels.
    pub const ALL: [Self; 7] = [Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q8_0, Self::Q4_K, Self::Q5_K, Self::Q6_K];

    /// A format with this block. A layout that the kernels cannot decode panics, and so in a constant does not compile.
    pub const fn new(name: &'static str, layout: &'static BlockLayout) -> Self {
        layout.check();
        Self { name, layout }
    }

    /// The description of a block.
    pub const fn layout(self) -> &'static BlockLayout {
        self.layout
    }

    /// The number of weights in a block.
    pub const fn block_len(self) -> usize {
        1 << self.layout.log_len
    }

    /// The size of a block.
    pub const fn block_bytes(self) -> usize {
        self.layout.bytes as usize
    }

    /// Bytes per weight in a file, including its share of the scales.
    #[doc(hidden)]
    pub const fn value_bytes(self) -> f64 {
        self.block_bytes() as f64 / self.block_len() as f64
    }

    /// The format's name, such as `q4_k`. A family's `inputs` know the stock formats by it.
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
