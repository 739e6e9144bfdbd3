//! Dequantises a thread's codes from a stage into A fragments.

use crate::descriptor::WeightFormat;
use crate::element::{DType, Multiplicand};
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, convert, memory, pair};
use crate::tensor::slab::{Slab, slab};
use crate::tensor::tiling::Tiling;

const BOTH_HALVES: u32 = 0x0001_0001;
/// The least values whose last fraction bit is worth 1. A code is decoded by OR-ing it in and subtracting an offset.
const F16_1024: u32 = 0x6400 * BOTH_HALVES;
const BF16_128: u32 = 0x4300 * BOTH_HALVES;
const F16_ONE: u32 = 0x3C00 * BOTH_HALVES;
const BF16_ONE: u32 = 0x3F80 * BOTH_HALVES;
const SIGNS: u32 = 0x8000 * BOTH_HALVES;

/// A quantisation block's A fragments: four registers for each of its two K steps.
pub(crate) type BlockPairs = [[u32; 4]; 2];

#[derive(Clone, Copy)]
pub(crate) struct Codes {
    words: [[u32; 4]; 2],
    scales: [u32; 2],
}

impl Codes {
    pub const ZERO: Self = Self { words: [[0; 4]; 2], scales: [0; 2] };

    /// # Safety
    ///
    /// A slab has landed at `start`. `thread` counts within a warpgroup.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<T: Tiling>(start: SharedAddr, thread: u32) -> Self {
        let (slab, mut codes) = (const { slab::<T>() }, Self::ZERO);
        // SAFETY: the caller guarantees that the slab has landed, and each load lies inside it.
        unsafe {
            for vector in 0..slab.bits() / 4 {
                let at = start + 16 * thread + 16 * WARPGROUP_THREADS * vector;
                codes.words[vector as usize] = memory::load_shared_vector(at).map(f32::to_bits);
            }
            codes.scales = memory::load_shared_pair(start + thread / 4 * 8 + 4 * slab.code_words()).map(f32::to_bits);
        }
        codes
    }

    /// The scales of a block's upper and lower row.
    #[inline(always)]
    pub fn scales(&self, block: u32) -> [f32; 2] {
        let both = self.scales[block as usize];
        [convert::widen_f16(both as u16), convert::widen_f16((both >> 16) as u16)]
    }

    /// A block's codes as the integers that they stand for, exactly.
    #[inline(always)]
    pub fn integers<T: Tiling, X: Multiplicand>(&self, block: u32) -> BlockPairs {
        let (slab, mut pairs) = (const { slab::<T>() }, [[0; 4]; 2]);
        for index in 0..Slab::PAIRS / 2 {
            let pair = block * Slab::PAIRS / 2 + index;
            let (word, code) = ((pair / slab.word_pairs()) as usize, pair % slab.word_pairs());
            pairs[index as usize / 4][index as usize % 4] = decode::<X>(slab.0, self.words[word / 4][word % 4], code);
        }
        pairs
    }

    /// A block's weights, rounded to `X`.
    #[inline(always)]
    pub fn rounded<T: Tiling, X: Multiplicand>(&self, block: u32) -> BlockPairs {
        let mut pairs = self.integers::<T, X>(block);
        for index in 0..Slab::PAIRS as usize / 2 {
            let pair = &mut pairs[index / 4][index % 4];
            if const { matches!(X::DTYPE, DType::F16) } {
                let scale = splat((self.scales[block as usize] >> (index % 2 * 16)) as u16);
                *pair = pair::fma_f16(*pair, scale, SIGNS);
            } else {
                // An f16 scale is exactly the sum of two bf16 values, so the scale is not rounded before the weight is.
                let scale = self.scales(block)[index % 2];
                let rest = scale - f32::from_bits(scale.to_bits() & 0xFFFF_0000);
                let [high, rest] = [scale, rest].map(|part| splat((part.to_bits() >> 16) as u16));
                *pair = pair::fma_bf16(*pair, high, pair::fma_bf16(*pair, rest, SIGNS));
            }
        }
        pairs
    }
}

/// Copies `half` into both halves of a word. ptxas folds this into the instruction that uses it.
#[inline(always)]
fn splat(half: u16) -> u32 {
    convert::join(half, half)
}

/// Decodes code number `code` of each half of `word`, to a pair of integers of type `X`.
#[inline(always)]
fn decode<X: Multiplicand>(format: WeightFormat, word: u32, code: u32) -> u32 {
    let masked = |shift: u32, mask: u32, bits: u32| pair::mask_and_flip(word >> shift, mask * BOTH_HALVES, bits);
    match (format, const { matches!(X::DTYPE, DType::F16) }) {
        // Subtracts 128 + 8.
        (WeightFormat::Q4_0, false) => pair::fma_bf16(masked(4 * code, 0xF, BF16_128), BF16_ONE, 0xC308 * BOTH_HALVES),
        // Subtracts 1024 + 8. An f16 also has room for an odd code unshifted, which is divided by 16, less 64 + 8.
        (WeightFormat::Q4_0, true) if code.is_multiple_of(2) => {
            pair::fma_f16(masked(4 * code, 0xF, F16_1024), F16_ONE, 0xE408 * BOTH_HALVES)
        }
        (WeightFormat::Q4_0, true) => {
            pair::fma_f16(masked(4 * (code - 1), 0xF0, F16_1024), 0x2C00 * BOTH_HALVES, 0xD480 * BOTH_HALVES)
        }
        // A bf16 has room for seven bits. The sign bit lands in the subtrahend's exponent, and turns its 128 into 256.
        (WeightFormat::Q8_0, false) => {
            pair::fma_bf16(masked(8 * code, 0x7F, BF16_128), BF16_ONE, masked(8 * code, 0x80, BF16_128 | SIGNS))
        }
        // Flipping the sign bit adds 128, so this subtracts 1024 + 128.
        (WeightFormat::Q8_0, true) => {
            pair::fma_f16(masked(8 * code, 0xFF, F16_1024 | (0x80 * BOTH_HALVES)), F16_ONE, 0xE480 * BOTH_HALVES)
        }
    }
}
