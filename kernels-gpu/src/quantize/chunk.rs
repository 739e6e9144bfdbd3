//! A thread's 16-byte vector of `bf16`.

use tilewright_dsl::bf16;
use tilewright_dsl::instruction::{convert, memory, vector};

/// Eight neighbouring `bf16` values of a row. They stay packed until they are used, so that a load does not stall.
#[derive(Clone, Copy, Default)]
pub struct Chunk(pub [u32; 4]);

impl Chunk {
    /// The values in a chunk.
    pub const LEN: u32 = 8;

    /// Rounds `each(index)` to nearest even.
    #[inline(always)]
    pub fn of(mut each: impl FnMut(usize) -> f32) -> Self {
        let mut pair = |index: usize| convert::pack_bf16(each(2 * index), each(2 * index + 1));
        Self([pair(0), pair(1), pair(2), pair(3)])
    }

    /// Value `index`, widened to `f32`.
    #[inline(always)]
    pub fn get(self, index: usize) -> f32 {
        f32::from_bits(if index.is_multiple_of(2) { self.0[index / 2] << 16 } else { self.0[index / 2] & 0xFFFF_0000 })
    }

    /// Loads `count` values, at most 8, and fills the rest with zeros. A whole, aligned chunk takes one instruction.
    ///
    /// # Safety
    ///
    /// `from` points to `min(count, 8)` readable values.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load(from: *const bf16, count: u32) -> Self {
        if (count >= Self::LEN) & (from as u64).is_multiple_of(16) {
            // SAFETY: the caller guarantees that the values are readable, and their alignment is checked.
            return Self(unsafe { vector::load_four(from as u64) });
        }
        let mut words = [0; 4];
        for index in 0..Self::LEN {
            // SAFETY: the caller guarantees that the first `count` values are readable.
            let value = unsafe { memory::load_global_if(index < count, from.wrapping_add(index as usize)) };
            words[index as usize / 2] |= u32::from(value.to_bits()) << (index % 2 * 16);
        }
        Self(words)
    }
}
