//! The bytes that one thread moves in one global load or store.

use crate::element::{DType, Element};
use crate::instruction::{convert, memory, special, vector};

/// The most bytes in one access.
pub(crate) const PIECE_BYTES: u32 = 16;

/// Up to 16 bytes of neighbouring elements. They stay packed until they are used, so that a load does not stall.
///
/// Every size and index that its methods take must fold to a constant.
#[derive(Clone, Copy, Default)]
pub(crate) struct Piece(pub [u32; 4]);

impl Piece {
    /// Loads `bytes` bytes if `is_wanted`, and otherwise returns zeros.
    ///
    /// # Safety
    ///
    /// `bytes` is a power of two up to 16. If `is_wanted`, `from` is a multiple of it, and that many bytes are readable.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load(is_wanted: bool, from: u64, bytes: u32) -> Self {
        // SAFETY: the caller guarantees the size and the alignment.
        Self(unsafe {
            match bytes {
                1 => [memory::load_global_if(is_wanted, from as *const u8).into(), 0, 0, 0],
                2 => [memory::load_global_if(is_wanted, from as *const u16).into(), 0, 0, 0],
                4 => [memory::load_global_if(is_wanted, from as *const u32), 0, 0, 0],
                8 => {
                    let [low, high] = vector::load_two_if(is_wanted, from);
                    [low, high, 0, 0]
                }
                _ => vector::load_four_if(is_wanted, from),
            }
        })
    }

    /// As [`load`](Self::load), for `len` elements that are aligned only as single ones.
    ///
    /// # Safety
    ///
    /// `len` is a power of two, and they fit a piece. If `is_wanted`, they are readable.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load_unaligned<T: Element>(is_wanted: bool, from: u64, len: usize) -> Self {
        let mut piece = Self::default();
        // SAFETY: each load is aligned, and lies within the elements.
        unsafe {
            if size_of::<T>() == 2 && len == 8 {
                // Wherever eight halves start, they hold three aligned words: five loads do, in fewer registers.
                let skew = from & 2;
                let words = (from + skew) as *const u32;
                let a = memory::load_global_if(is_wanted, words);
                let b = memory::load_global_if(is_wanted, words.wrapping_add(1));
                let c = memory::load_global_if(is_wanted, words.wrapping_add(2));
                let spare = memory::load_global_if(is_wanted, (from + 12 - 6 * skew) as *const u16);
                let last = memory::load_global_if(is_wanted, (from + 14) as *const u16);
                let ends = convert::pick_bytes(spare.into(), last.into(), 0x5410);
                let [first, inner, end] = if skew == 0 { [0x7654; 3] } else { [0x5410, 0x5432, 0x7632] };
                let pick = convert::pick_bytes;
                return Self([pick(ends, a, first), pick(a, b, inner), pick(b, c, inner), pick(c, ends, end)]);
            }
            for index in 0..len {
                piece.put::<T>(index, memory::load_global_if(is_wanted, (from as *const T).wrapping_add(index)));
            }
        }
        piece
    }

    /// Stores the first `bytes` bytes if `is_wanted`.
    ///
    /// # Safety
    ///
    /// `bytes` is a power of two up to 16. If `is_wanted`, `to` is a multiple of it, and that many bytes are writable.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store(self, is_wanted: bool, to: u64, bytes: u32) {
        // SAFETY: the caller guarantees the size and the alignment.
        unsafe {
            match bytes {
                1 => memory::store_global_if(is_wanted, to as *mut u8, self.0[0] as u8),
                2 => memory::store_global_if(is_wanted, to as *mut u16, self.0[0] as u16),
                4 => memory::store_global_if(is_wanted, to as *mut u32, self.0[0]),
                8 => vector::store_two_if(is_wanted, to, [self.0[0], self.0[1]]),
                _ => vector::store_four_if(is_wanted, to, self.0),
            }
        }
    }

    /// Element `index`.
    #[inline(always)]
    pub fn get<T: Element>(&self, index: usize) -> T {
        let byte = index * size_of::<T>();
        let high = if size_of::<T>() == 8 { u64::from(self.0[(byte / 4 + 1) % 4]) << 32 } else { 0 };
        T::from_word(u64::from(self.0[byte / 4 % 4] >> (byte % 4 * 8)) | high)
    }

    /// Sets element `index`, which must still be zero.
    #[inline(always)]
    pub fn put<T: Element>(&mut self, index: usize, value: T) {
        let byte = index * size_of::<T>();
        self.0[byte / 4 % 4] |= (value.to_word() as u32) << (byte % 4 * 8);
        if size_of::<T>() == 8 {
            self.0[(byte / 4 + 1) % 4] = (value.to_word() >> 32) as u32;
        }
    }

    /// Narrows two values into elements `2 * pair` and `2 * pair + 1`, in one conversion where the GPU has one.
    #[inline(always)]
    pub fn put_pair<T: Element>(&mut self, pair: usize, low: T::Wide, high: T::Wide) {
        let (a, b) = (f32::from_word(low.to_word()), f32::from_word(high.to_word()));
        match T::DTYPE {
            DType::BF16 => self.put(pair, convert::pack_bf16(a, b)),
            DType::F16 => self.put(pair, convert::pack_f16(a, b)),
            DType::E4M3 if special::has_fp8() => self.put(pair, convert::pack_e4m3(a, b)),
            DType::E5M2 if special::has_fp8() => self.put(pair, convert::pack_e5m2(a, b)),
            _ => {
                self.put(2 * pair, T::from_wide(low));
                self.put(2 * pair + 1, T::from_wide(high));
            }
        }
    }
}
