//! How quantised weights lie in memory: in the order in which a warpgroup's threads feed them to the tensor cores.
//!
//! A slab is 64 rows by 64 values of K. A band is all slabs of the same rows, along K. Each of 128 threads finds its 32
//! codes in vectors of 16 bytes, and a shift and a mask put any pair of them where a register of A has its two values.
//! The slab's scales follow, as a word for each block of two rows.

use super::tiling::Tiling;
use crate::descriptor::WeightFormat;
use crate::instruction::warp::WARPGROUP_THREADS;

const VECTOR_WORDS: u32 = 4;

/// The layout of a slab in one format.
#[derive(Clone, Copy)]
pub struct Slab(pub WeightFormat);

impl Slab {
    /// Its rows, and its values along K.
    pub const SIDE: u32 = 64;
    /// The values that share a scale.
    pub const BLOCK: u32 = WeightFormat::BLOCK as u32;
    /// K is padded with zeros to a multiple of this, the depth of the deepest stage, and is at least that.
    pub const PADDED_K: u32 = 256;
    /// The registers of A that a thread makes of it.
    pub const PAIRS: u32 = 16;

    /// Those of a code.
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

    /// The words of codes, which come first.
    #[inline(always)]
    pub const fn code_words(self) -> u32 {
        WARPGROUP_THREADS * Self::PAIRS / self.word_pairs()
    }

    /// With the scales.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        4 * self.code_words() + 2 * Self::SIDE * Self::SIDE / Self::BLOCK
    }

    /// The row and the index of K of a word's code: in its low `half` (0) or its high one, and so many codes up.
    #[inline(always)]
    pub const fn code_place(self, word: u32, half: u32, code: u32) -> [u32; 2] {
        let (vector, thread) = (word / VECTOR_WORDS / WARPGROUP_THREADS, word / VECTOR_WORDS % WARPGROUP_THREADS);
        let pair = (vector * VECTOR_WORDS + word % VECTOR_WORDS) * self.word_pairs() + code;
        [thread / 32 * 16 + pair % 2 * 8 + thread % 32 / 4, pair / 2 * 8 + thread % 4 * 2 + half]
    }

    /// The row and the block of a scale, in a half of a word that is counted from the end of the codes.
    #[inline(always)]
    pub const fn scale_place(word: u32, half: u32) -> [u32; 2] {
        [word / 16 * 16 + half * 8 + word / 2 % 8, word % 2]
    }

    /// The word that holds the scale of this row and block, counted likewise, and its half.
    #[inline(always)]
    pub const fn scale_word(row: u32, block: u32) -> [u32; 2] {
        [row / 16 * 16 + row % 8 * 2 + block, row / 8 % 2]
    }
}

/// The slab layout of a tile of quantised weights.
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
