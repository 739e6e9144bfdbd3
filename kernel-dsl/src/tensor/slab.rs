//! How quantised weights lie in memory: in the order in which a warpgroup's threads feed them to the tensor cores.
//!
//! A *slab* is 64 weight rows by 64 values of K. A *band* is all slabs of the same rows, along K. Each of 128 threads
//! holds 16 *pairs* of neighbouring codes, and a shift and a mask turn any pair into one register of an A fragment.
//! A slab has three parts, and in each word of them the two 16-bit halves belong together:
//!
//! 1. The low four bits of each code, or all eight, as 16-byte vectors for each thread.
//! 2. The fifth and sixth bits, if there are any, as one or two words for each thread.
//! 3. The factors, as two or four words for each thread's two rows. With no multipliers these are the scales of the
//!    slab's two runs of 32 values, and then any offsets. Otherwise they are the scale, the offset, and two words of
//!    multipliers, a byte for each sub-block: the scale's, and then the offset's.

use tilewright_macros::Parameter;

use super::tiling::Tiling;
use crate::instruction::convert;
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::weight_format::{BlockLayout, Multipliers, WeightFormat};

const VECTOR_WORDS: u32 = 4;
/// A multiplier is stored with this added, as an unsigned byte.
const MULTIPLIER_BIAS: i32 = 128;
/// The least `f32` whose last fraction bit is worth 1. Putting a byte there converts it at the full rate.
const F32_INTEGERS: f32 = (1 << 23) as f32;

/// The layout of a slab in one format.
#[derive(Clone, Copy, Parameter)]
pub struct Slab {
    /// The bits in one code.
    pub bits: u32,
    /// Whether a weight has an offset.
    pub has_offset: bool,
    has_multipliers: bool,
    /// Whether the scale changes every 16 values, and not every 32.
    pub has_fine_scales: bool,
}

impl Slab {
    /// A slab's rows, and also its values along K.
    pub const SIDE: u32 = 64;
    /// K is zero-padded to a positive multiple of this, the depth of the deepest stage.
    pub const PADDED_K: u32 = 256;
    /// The A-fragment registers that a thread decodes from one slab.
    pub const PAIRS: u32 = 16;

    /// The slab for a format's blocks.
    #[inline(always)]
    pub const fn of(block: &BlockLayout) -> Self {
        Self {
            bits: block.bits(),
            has_offset: block.has_offset,
            has_multipliers: !matches!(block.scale.multipliers, Multipliers::None),
            has_fine_scales: matches!(block.scale.multipliers, Multipliers::BytesOf16),
        }
    }

    /// The bits of each code that are in the first part.
    #[inline(always)]
    pub const fn low_bits(self) -> u32 {
        if self.bits == 8 { 8 } else { 4 }
    }

    /// The bits of each code that are in the second part, and so a thread's words there.
    #[inline(always)]
    pub const fn high_bits(self) -> u32 {
        self.bits - self.low_bits()
    }

    /// The words of factors for two rows.
    #[inline(always)]
    pub const fn factor_words(self) -> u32 {
        if self.has_offset || self.has_multipliers { 4 } else { 2 }
    }

    /// What is subtracted from an unsigned code to centre it.
    #[inline(always)]
    pub const fn middle(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The size of a slab.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        4 * self.first_factor(WARPGROUP_THREADS)
    }

    /// The row and the first K index of a thread's pair.
    #[inline(always)]
    pub const fn place(thread: u32, pair: u32) -> [u32; 2] {
        [thread / 32 * 16 + pair % 2 * 8 + thread % 32 / 4, pair / 2 * 8 + thread % 4 * 2]
    }

    /// The inverse of [`place`](Self::place): the thread and the pair that hold a row's value.
    #[inline(always)]
    pub const fn holder(row: u32, col: u32) -> [u32; 2] {
        [row / 16 * 32 + row % 8 * 4 + col / 2 % 4, col / 8 * 2 + row / 8 % 2]
    }

    /// The word that has the low bits of a thread's pair, and their shift within each half.
    #[inline(always)]
    pub const fn low_place(self, thread: u32, pair: u32) -> [u32; 2] {
        let (own, shift) = (pair * self.low_bits() / 16, pair * self.low_bits() % 16);
        [(own / VECTOR_WORDS * WARPGROUP_THREADS + thread) * VECTOR_WORDS + own % VECTOR_WORDS, shift]
    }

    /// The same for the high bits.
    #[inline(always)]
    pub const fn high_place(self, thread: u32, pair: u32) -> [u32; 2] {
        let first = WARPGROUP_THREADS * self.low_bits() + thread * self.high_bits();
        [first + pair * self.high_bits() / 16, pair * self.high_bits() % 16]
    }

    /// The first word of factors for a thread's two rows.
    #[inline(always)]
    pub const fn first_factor(self, thread: u32) -> u32 {
        WARPGROUP_THREADS * self.bits + thread / 4 * self.factor_words()
    }

    /// One row's half of factor word `word`. `block_at` takes a K index in the slab, and gives a reader of the block that
    /// holds that value of the row, and the value's index in the block.
    #[inline(always)]
    pub fn encode_factor<Bytes: Fn(u32) -> u32 + Copy>(
        self,
        block: &BlockLayout,
        word: u32,
        block_at: impl Fn(u32) -> (Bytes, u32),
    ) -> u32 {
        let is_offset = self.has_offset && if self.has_multipliers { word % 2 == 1 } else { word >= 2 };
        let factor = if is_offset { block.offset } else { block.scale };
        if !self.has_multipliers || word < 2 {
            return factor.half(block_at(word % 2 * 32).0);
        }
        let multiplier = |second: u32| {
            let (bytes, index) = block_at(if self.has_fine_scales { word % 2 * 32 + second * 16 } else { second * 32 });
            (factor.multiplier(index, bytes) + MULTIPLIER_BIAS) as u32
        };
        multiplier(0) | multiplier(1) << 8
    }

    /// The scale, or else the offset, at K index `col` of a thread's upper (0) or lower (1) `row`, exactly. `word` reads
    /// that thread's factors.
    #[inline(always)]
    pub fn factor(self, is_offset: bool, row: u32, col: u32, word: impl Fn(u32) -> u32) -> f32 {
        let half = |index: u32| convert::widen_f16((word(index) >> (16 * row)) as u16);
        if !self.has_multipliers {
            return half(2 * u32::from(is_offset) + col / 32);
        }
        let (index, second) =
            if self.has_fine_scales { (col / 32, col / 16 % 2) } else { (u32::from(is_offset), col / 32) };
        let biased = convert::pick_bytes(word(2 + index), F32_INTEGERS.to_bits(), 0x7650 + 2 * row + second);
        half(u32::from(is_offset)) * (f32::from_bits(biased) - (F32_INTEGERS + MULTIPLIER_BIAS as f32))
    }
}

#[inline(always)]
pub(crate) const fn slab<T: Tiling>() -> Slab {
    Slab::of(match T::SPEC.weights {
        Some(format) => format.layout(),
        None => WeightFormat::Q4_0.layout(),
    })
}

/// The slabs along K in one stage of such a tile.
#[inline(always)]
pub(crate) const fn stage_slabs<T: Tiling>() -> u32 {
    T::SPEC.depth / Slab::SIDE
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_slab_has_one_place_for_each_bit_of_each_code() {
        for slab in WeightFormat::ALL.map(|format| Slab::of(format.layout())) {
            let mut bits = HashSet::new();
            for (thread, pair) in (0..128 * Slab::PAIRS).map(|index| (index % 128, index / 128)) {
                let [row, col] = Slab::place(thread, pair);
                assert!(row < 64 && col < 64 && Slab::holder(row, col + 1) == [thread, pair]);
                let ([low, shift], [high, up]) = (slab.low_place(thread, pair), slab.high_place(thread, pair));
                bits.extend((0..slab.low_bits()).map(|bit| 16 * low + shift + bit));
                bits.extend((0..slab.high_bits()).map(|bit| 16 * high + up + bit));
            }
            assert_eq!(bits, (0..16 * slab.first_factor(0)).collect());
        }
    }
}
