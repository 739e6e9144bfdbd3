//! How quantised weights lie in memory: in the order in which a warpgroup's threads feed them to the tensor cores.
//!
//! A *slab* is 64 weight rows by 64 values of K. A *band* is all slabs of the same rows, along K. Each of 128 threads
//! loads its 32 codes as 16-byte vectors, and a shift and a mask turn any pair of them into one register of an A
//! fragment. The slab's scales follow the codes, as one word for each block of two rows.

use super::tiling::Tiling;
use crate::descriptor::WeightFormat;
use crate::instruction::warp::WARPGROUP_THREADS;

const VECTOR_WORDS: u32 = 4;

/// The layout of a slab in one format.
#[derive(Clone, Copy)]
pub struct Slab(pub WeightFormat);

impl Slab {
    /// A slab's rows, and also its values along K.
    pub const SIDE: u32 = 64;
    /// The values that share a scale.
    pub const BLOCK: u32 = WeightFormat::BLOCK as u32;
    /// K is zero-padded to a positive multiple of this, the depth of the deepest stage.
    pub const PADDED_K: u32 = 256;
    /// The A-fragment registers that a thread decodes from one slab.
    pub const PAIRS: u32 = 16;

    /// The bits in one code.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        match self.0 {
            WeightFormat::Q4_0 => 4,
            WeightFormat::Q8_0 => 8,
        }
    }

    /// The pairs of codes in a word.
    #[inline(always)]
    pub const fn word_pairs(self) -> u32 {
        16 / self.bits()
    }

    /// The 32-bit words of codes in a slab, which precede its scales.
    #[inline(always)]
    pub const fn code_words(self) -> u32 {
        WARPGROUP_THREADS * Self::PAIRS / self.word_pairs()
    }

    /// The size of a slab, including its scales.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        4 * self.code_words() + 2 * Self::SIDE * Self::SIDE / Self::BLOCK
    }

    /// The row and K index of code number `code` in the low (0) or high (1) `half` of a slab's `word`.
    #[inline(always)]
    pub const fn code_place(self, word: u32, half: u32, code: u32) -> [u32; 2] {
        let (vector, thread) = (word / VECTOR_WORDS / WARPGROUP_THREADS, word / VECTOR_WORDS % WARPGROUP_THREADS);
        let pair = (vector * VECTOR_WORDS + word % VECTOR_WORDS) * self.word_pairs() + code;
        [thread / 32 * 16 + pair % 2 * 8 + thread % 32 / 4, pair / 2 * 8 + thread % 4 * 2 + half]
    }

    /// The row and block of the scale in one `half` of `word`, where word 0 is the first after the codes.
    #[inline(always)]
    pub const fn scale_place(word: u32, half: u32) -> [u32; 2] {
        [word / 16 * 16 + half * 8 + word / 2 % 8, word % 2]
    }

    /// The inverse of [`scale_place`](Self::scale_place): the word and half that hold the scale of this row and block.
    #[inline(always)]
    pub const fn scale_word(row: u32, block: u32) -> [u32; 2] {
        [row / 16 * 16 + row % 8 * 2 + block, row / 8 % 2]
    }
}

#[inline(always)]
pub(crate) const fn slab<T: Tiling>() -> Slab {
    Slab(match T::SPEC.weights {
        Some(format) => format,
        None => WeightFormat::Q4_0,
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
    fn a_slab_holds_each_code_and_scale_once_and_nothing_else() {
        for slab in WeightFormat::ALL.map(Slab) {
            let slots = (0..slab.code_words()).flat_map(|word| (0..2 * slab.word_pairs()).map(move |at| (word, at)));
            let places: HashSet<_> = slots.map(|(word, at)| slab.code_place(word, at % 2, at / 2)).collect();
            assert!(places.len() == 64 * 64 && places.iter().flatten().all(|&index| index < 64));
            assert_eq!(slab.bytes() as usize, 128 * slab.0.block_bytes());
        }
        for (row, block) in (0..128).map(|index| (index / 2, index % 2)) {
            let [word, half] = Slab::scale_word(row, block);
            assert!(word < 64 && Slab::scale_place(word, half) == [row, block]);
        }
    }
}
