//! A segment: 16 consecutive values of a line, in one thread's registers.

use core::marker::PhantomData;

use tilewright_dsl::DType;
use tilewright_dsl::instruction::{convert, float, hint, pair, special};
use tilewright_dsl::prelude::*;

pub const LEN: usize = 16;

/// 16-bit values stay packed in pairs, and fill only the first half of `words`.
#[derive(Clone, Copy)]
pub struct Segment<T> {
    words: [u32; LEN],
    element: PhantomData<T>,
}

/// An array of `each(index)`. Unlike `core::array::from_fn`, it is always inlined.
#[inline(always)]
pub fn array<U: Copy + Default, const N: usize>(mut each: impl FnMut(usize) -> U) -> [U; N] {
    let mut all = [U::default(); N];
    for (index, one) in all.iter_mut().enumerate() {
        *one = each(index);
    }
    all
}

impl<T: Float> Segment<T> {
    const WORDS: usize = LEN * size_of::<T>() / 4;

    #[inline(always)]
    pub fn of_chunks(mut chunk: impl FnMut(u32) -> [u32; 4]) -> Self {
        let mut words = [0; LEN];
        for index in 0..Self::WORDS / 4 {
            [words[4 * index], words[4 * index + 1], words[4 * index + 2], words[4 * index + 3]] = chunk(index as u32);
        }
        Self { words, element: PhantomData }
    }

    /// Rounds to nearest even.
    #[inline(always)]
    pub fn of_values(values: [f32; LEN]) -> Self {
        let mut words = [0; LEN];
        for index in 0..Self::WORDS {
            words[index] = match T::DTYPE {
                DType::BF16 => convert::pack_bf16(values[2 * index], values[2 * index + 1]),
                DType::F16 => convert::pack_f16(values[2 * index], values[2 * index + 1]),
                _ => values[index].to_bits(),
            };
        }
        Self { words, element: PhantomData }
    }

    /// An optimisation barrier: the compiler cannot unpack the values earlier, which would double their registers.
    #[inline(always)]
    pub fn pinned(mut self) -> Self {
        for word in &mut self.words[..Self::WORDS] {
            *word = hint::opaque(*word);
        }
        self
    }

    #[inline(always)]
    pub fn values(self) -> [f32; LEN] {
        array(|index| match T::DTYPE {
            DType::F32 => f32::from_bits(self.words[index]),
            _ => Self::half(self.words[index / 2], index % 2),
        })
    }

    #[inline(always)]
    fn half(word: u32, which: usize) -> f32 {
        match (T::DTYPE, which) {
            (DType::BF16, 0) => f32::from_bits(word << 16),
            (DType::BF16, _) => f32::from_bits(word & 0xFFFF_0000),
            _ => convert::widen_f16((word >> (16 * which)) as u16),
        }
    }

    /// A word whose bits 15 and 31 are the signs of a pair of values.
    #[inline(always)]
    pub fn signs(self, pair: usize) -> u32 {
        match T::DTYPE {
            DType::F32 => convert::pick_bytes(self.words[2 * pair], self.words[2 * pair + 1], 0x7632),
            _ => self.words[pair],
        }
    }

    #[inline(always)]
    fn larger(a: u32, b: u32) -> u32 {
        match T::DTYPE {
            DType::BF16 => pair::larger_bf16(a, b),
            DType::F16 => pair::larger_f16(a, b),
            _ => float::max_keeping_nan(f32::from_bits(a).abs(), f32::from_bits(b).abs()).to_bits(),
        }
    }

    #[inline(always)]
    fn largest_word(self) -> u32 {
        let mut most = self.words[0];
        for index in 1..Self::WORDS {
            most = Self::larger(most, self.words[index]);
        }
        most
    }

    /// The segment's amax, as `f32` bits. These compare correctly as integers, with NaN largest.
    #[inline(always)]
    pub fn amax(self) -> u32 {
        let most = self.largest_word();
        match T::DTYPE {
            DType::F32 => most,
            _ => Self::half(Self::larger(most, most.rotate_left(16)) & pair::MAGNITUDES, 0).to_bits(),
        }
    }

    /// The amaxes of two segments, in fewer instructions than two calls of `amax`.
    #[inline(always)]
    pub fn both_amax([first, second]: [Self; 2]) -> [u32; 2] {
        if T::DTYPE == DType::F32 {
            return [first.amax(), second.amax()];
        }
        let gathered = |order| convert::pick_bytes(first.largest_word(), second.largest_word(), order);
        let both = Self::larger(gathered(0x5410), gathered(0x7632));
        array(|which| float::abs(Self::half(both, which)).to_bits())
    }

    /// Replaces each infinity with NaN.
    #[inline(always)]
    pub fn without_infinities(self) -> Self {
        let values = self.pinned().values();
        Self::of_values(array(|index| nan_if_infinite(values[index]))).pinned()
    }

    /// The values times `scale`, as fp8.
    #[inline(always)]
    pub fn to_fp8<const IS_E5M2: bool>(self, scale: f32) -> [u32; 4] {
        let values = self.values();
        let mut words = [0; 4];
        for (index, word) in words.iter_mut().enumerate() {
            let [a, b, c, d] = array(|within| values[4 * index + within] * scale);
            *word = convert::join(two_fp8::<IS_E5M2>(a, b), two_fp8::<IS_E5M2>(c, d));
        }
        words
    }
}

/// Turns an infinity into NaN. The fp8 conversions saturate, and would otherwise make it a plausible finite value.
#[inline(always)]
pub fn nan_if_infinite(value: f32) -> f32 {
    math::fma(value, 0.0, value)
}

#[inline(always)]
pub fn two_fp8<const IS_E5M2: bool>(low: f32, high: f32) -> u16 {
    match (special::has_fp8(), IS_E5M2) {
        (true, false) => convert::pack_e4m3(low, high),
        (true, true) => convert::pack_e5m2(low, high),
        (false, false) => u16::from_le_bytes([convert::round_to_e4m3(low), convert::round_to_e4m3(high)]),
        (false, true) => u16::from_le_bytes([convert::round_to_e5m2(low), convert::round_to_e5m2(high)]),
    }
}

#[inline(always)]
pub fn two_f16(pair: u32) -> [f32; 2] {
    [convert::widen_f16(pair as u16), convert::widen_f16((pair >> 16) as u16)]
}

#[inline(always)]
pub fn two_e4m3(bytes: u16) -> [f32; 2] {
    if special::has_fp8() {
        two_f16(convert::unpack_e4m3(bytes))
    } else {
        [convert::widen_e4m3(bytes as u8), convert::widen_e4m3((bytes >> 8) as u8)]
    }
}
