//! A struct as a kernel's parameter.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use crate::instruction::{hint, note, special, warp};
use crate::parameter::{CONSTANT_LINE_BYTES, Kind, Parameter, Reader};

/// A type that is passed to a kernel as raw bytes, in a [`Packed`]. `#[derive(Parameter)]` is the safe way to pass a struct.
///
/// # Safety
///
/// The type consists only of 32- and 64-bit integers, in a fixed order and with no padding.
pub unsafe trait Plain: Copy {
    /// The value's bytes, as 32-bit words.
    fn as_halves(&self) -> &[u32] {
        // SAFETY: a `Plain` type is at least 4-byte aligned, and has no padding.
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(self).cast(), size_of::<Self>() / 4) }
    }
}

// SAFETY: a `u32` is a single 32-bit integer.
unsafe impl Plain for u32 {}

/// A `T` that stays in the parameter array, and so holds no register until it is read.
#[derive(Clone, Copy)]
pub struct Packed<T> {
    first_byte: u32,
    contents: PhantomData<T>,
}

impl<T: Plain> Packed<T> {
    #[inline(always)]
    pub(crate) fn at(first_byte: u32) -> Self {
        Self { first_byte, contents: PhantomData }
    }

    /// Loads the value at this point. ptxas drops the loads of unused fields. In a per-thread kernel, a large `T` stays
    /// out of local memory only with the builder's `unroll` option.
    #[inline(always)]
    pub fn get(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: every byte is written, and any bits make a `T`.
        unsafe {
            for index in 0..size_of::<T>() / 4 {
                let half = note::parameter_half(self.first_byte + 4 * index as u32);
                value.as_mut_ptr().cast::<u32>().add(index).write(half);
            }
            value.assume_init()
        }
    }

    /// Has each warp of the block prefetch one line of the value into the constant cache. A kernel that reads the value
    /// soon after its launch would otherwise miss on one line after another.
    #[inline(always)]
    pub fn prefetch(self) {
        let offset_bytes = (special::thread_idx_x() / warp::LANES * CONSTANT_LINE_BYTES).min(size_of::<T>() as u32 - 4);
        hint::keep(note::parameter_half(self.first_byte + offset_bytes));
    }

    /// The field of type `U` at `offset_bytes` in the value.
    #[inline(always)]
    pub(crate) fn field<U: Plain>(self, offset_bytes: usize) -> Packed<U> {
        Packed::at(self.first_byte + offset_bytes as u32)
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<T: Plain> Parameter for Packed<T> {
    const KIND: Kind = Kind::Packed(size_of::<T>().div_ceil(8) as u16);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self::at(words.defer(Self::KIND).first_byte())
    }
}
