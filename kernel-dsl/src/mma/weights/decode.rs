//! Dequantises a thread's codes from a stage into A fragments.

use crate::element::{DType, Multiplicand};
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, convert, memory, pair};
use crate::math;
use crate::tensor::slab::{Slab, slab};
use crate::tensor::tiling::Tiling;

const BOTH_HALVES: u32 = 0x0001_0001;
/// The least values whose last fraction bit is worth 1. A code is decoded by OR-ing it in and subtracting an offset.
const F16_1024: u32 = 0x6400 * BOTH_HALVES;
const BF16_128: u32 = 0x4300 * BOTH_HALVES;
const F16_ONE: u32 = 0x3C00 * BOTH_HALVES;
const BF16_ONE: u32 = 0x3F80 * BOTH_HALVES;
const SIGNS: u32 = 0x8000 * BOTH_HALVES;

/// The A fragments of a *block*, here 32 values along K: four registers for each of its two K steps.
pub(crate) type BlockPairs = [[u32; 4]; 2];

#[derive(Clone, Copy)]
pub(crate) struct Codes {
    low: [[u32; 4]; 2],
    high: [u32; 2],
    factors: [u32; 4],
}

impl Codes {
    pub const ZERO: Self = Self { low: [[0; 4]; 2], high: [0; 2], factors: [0; 4] };

    /// # Safety
    ///
    /// A slab has landed at `start`. `thread` counts within a warpgroup.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<T: Tiling>(start: SharedAddr, thread: u32) -> Self {
        let (slab, mut codes) = (const { slab::<T>() }, Self::ZERO);
        let (high, factors) = (start + 4 * slab.high_place(thread, 0)[0], start + 4 * slab.first_factor(thread));
        // SAFETY: the caller guarantees that the slab has landed, and each load lies inside it.
        unsafe {
            for vector in 0..slab.low_bits() / 4 {
                let at = start + 16 * thread + 16 * WARPGROUP_THREADS * vector;
                codes.low[vector as usize] = memory::load_shared_vector(at).map(f32::to_bits);
            }
            match slab.high_bits() {
                0 => {}
                1 => codes.high[0] = memory::load_shared(high),
                _ => codes.high = memory::load_shared_pair(high).map(f32::to_bits),
            }
            if slab.factor_words() == 2 {
                [codes.factors[0], codes.factors[1]] = memory::load_shared_pair(factors).map(f32::to_bits);
            } else {
                codes.factors = memory::load_shared_vector(factors).map(f32::to_bits);
            }
        }
        codes
    }

    #[inline(always)]
    fn factor<T: Tiling>(&self, is_offset: bool, row: u32, col: u32) -> f32 {
        const { slab::<T>() }.factor(is_offset, row, col, |index| self.factors[index as usize])
    }

    /// The scales of the upper and the lower row, in one K step of a block.
    #[inline(always)]
    pub fn scales<T: Tiling>(&self, block: u32, step: u32) -> [f32; 2] {
        [self.factor::<T>(false, 0, 32 * block + 16 * step), self.factor::<T>(false, 1, 32 * block + 16 * step)]
    }

    /// The offsets that go with the centred codes of a block's two rows.
    #[inline(always)]
    pub fn offsets<T: Tiling>(&self, block: u32) -> [f32; 2] {
        let (scales, middle) = (self.scales::<T>(block, 0), const { slab::<T>().middle() } as f32);
        let offsets = [self.factor::<T>(true, 0, 32 * block), self.factor::<T>(true, 1, 32 * block)];
        [math::fma(scales[0], middle, offsets[0]), math::fma(scales[1], middle, offsets[1])]
    }

    /// A block's centred codes, exactly.
    #[inline(always)]
    pub fn integers<T: Tiling, X: Multiplicand>(&self, block: u32) -> BlockPairs {
        let (slab, mut pairs) = (const { slab::<T>() }, [[0; 4]; 2]);
        for index in 0..Slab::PAIRS / 2 {
            let pair = block * Slab::PAIRS / 2 + index;
            let (low_bit, high_bit) = (pair * slab.low_bits(), pair * slab.high_bits());
            let (low, high) =
                (self.low[low_bit as usize / 64][low_bit as usize / 16 % 4], self.high[high_bit as usize / 16]);
            pairs[index as usize / 4][index as usize % 4] =
                decode::<X>(slab, [low, low_bit % 16], [high, high_bit % 16]);
        }
        pairs
    }

    /// A block's weights, rounded to `X`.
    #[inline(always)]
    pub fn rounded<T: Tiling, X: Multiplicand>(&self, block: u32) -> BlockPairs {
        let (slab, mut pairs) = (const { slab::<T>() }, self.integers::<T, X>(block));
        for index in 0..Slab::PAIRS as usize / 2 {
            let pair = &mut pairs[index / 4][index % 4];
            let scale = self.scales::<T>(block, index as u32 / 4)[index % 2];
            let offset = if slab.has_offset { self.offsets::<T>(block)[index % 2] } else { -0.0 };
            // In bf16 the scale is the sum of two values, so that it is not rounded before the weight is.
            *pair = match (const { matches!(X::DTYPE, DType::F16) }, slab.factor_words() == 2) {
                (true, true) => {
                    pair::fma_f16(*pair, splat((self.factors[block as usize] >> (index % 2 * 16)) as u16), SIGNS)
                }
                (true, false) => {
                    let weight = |code: u32| math::fma(convert::widen_f16(code as u16), scale, offset);
                    convert::pack_f16(weight(*pair), weight(*pair >> 16))
                }
                (false, true) => {
                    let rest = scale - f32::from_bits(scale.to_bits() & 0xFFFF_0000);
                    let [high, rest] = [scale, rest].map(|part| splat((part.to_bits() >> 16) as u16));
                    pair::fma_bf16(*pair, high, pair::fma_bf16(*pair, rest, SIGNS))
                }
                (false, false) => {
                    let high = convert::pack_bf16(scale, scale);
                    let rest = scale - f32::from_bits(high << 16);
                    let offsets = if slab.has_offset { convert::pack_bf16(offset, offset) } else { SIGNS };
                    pair::fma_bf16(*pair, high, pair::fma_bf16(*pair, convert::pack_bf16(rest, rest), offsets))
                }
            };
        }
        pairs
    }
}

/// An A fragment of ones, whose product with the activations is their sum.
#[inline(always)]
pub(crate) fn ones<X: Multiplicand>() -> [u32; 4] {
    [if const { matches!(X::DTYPE, DType::F16) } { F16_ONE } else { BF16_ONE }; 4]
}

/// Copies `half` into both halves of a word. ptxas folds this into the instruction that uses it.
#[inline(always)]
fn splat(half: u16) -> u32 {
    convert::join(half, half)
}

/// Decodes a pair of codes to centred integers of type `X`, from the words and shifts of their low and high bits.
#[inline(always)]
fn decode<X: Multiplicand>(slab: Slab, [low, shift]: [u32; 2], [high, up]: [u32; 2]) -> u32 {
    let masked = |shift: u32, mask: u32, bits: u32| pair::mask_and_flip(low >> shift, mask * BOTH_HALVES, bits);
    let whole = |integers: u32| {
        let (low, high) = (masked(shift, 0xF, integers), if up < 4 { high << (4 - up) } else { high >> (up - 4) });
        if slab.bits == 4 { low } else { pair::mask_and_flip(high, (2 * slab.middle() - 0x10) * BOTH_HALVES, low) }
    };
    let minus_middle = SIGNS | (slab.middle() * BOTH_HALVES);
    match (slab.bits, const { matches!(X::DTYPE, DType::F16) }) {
        // An f16 has room for an odd 4-bit code unshifted, which is divided by 16, less 64 + 8.
        (4, true) if !shift.is_multiple_of(8) => {
            pair::fma_f16(masked(shift - 4, 0xF0, F16_1024), 0x2C00 * BOTH_HALVES, 0xD480 * BOTH_HALVES)
        }
        (..8, true) => pair::fma_f16(whole(F16_1024), F16_ONE, F16_1024 | minus_middle),
        (..8, false) => pair::fma_bf16(whole(BF16_128), BF16_ONE, BF16_128 | minus_middle),
        // A bf16 has room for seven bits. The sign bit lands in the subtrahend's exponent, and turns its 128 into 256.
        (_, false) => pair::fma_bf16(masked(shift, 0x7F, BF16_128), BF16_ONE, masked(shift, 0x80, BF16_128 | SIGNS)),
        // Flipping the sign bit adds 128, so this subtracts 1024 + 128.
        (_, true) => pair::fma_f16(masked(shift, 0xFF, F16_1024 | (0x80 * BOTH_HALVES)), F16_ONE, 0xE480 * BOTH_HALVES),
    }
}
