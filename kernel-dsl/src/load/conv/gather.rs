//! Loads 16 channels of one K step from a stage, as a warp's A fragment for a tensor-core instruction.

use crate::element::Element;
use crate::instruction::wgmma::Inputs;
use crate::instruction::{SharedAddr, convert, mma};

/// Applies the swizzle that flips the address bits in the mask `swizzle`.
#[inline(always)]
pub(crate) fn swizzled_by(address: SharedAddr, swizzle: u32) -> SharedAddr {
    SharedAddr(address.0 ^ (address.0 >> 3 & swizzle))
}

/// Loads the 16 bytes that each lane addresses, with `ldmatrix`. [`arrange`] turns the result into a fragment.
///
/// # Safety
///
/// The whole warp calls it, with addresses in a stage that it may read.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn load<I: Inputs>(line: SharedAddr) -> [u32; 4] {
    // SAFETY: the caller guarantees a whole warp and readable addresses.
    unsafe { if I::TRANSPOSE_A { mma::load_matrices_transposed(line) } else { mma::load_matrices(line) } }
}

/// Separates fp8 channels: `ldmatrix` transposes 16-bit units, so each word holds two channels of two pixels.
///
/// This permutes the pixels, in the same way for x and dy. `channel_at` gives the resulting order of the channels.
#[inline(always)]
pub(crate) fn arrange<I: Inputs>(words: [u32; 4]) -> [u32; 4] {
    if const { !(I::TRANSPOSE_A && I::A::DTYPE.is_fp8()) } {
        return words;
    }
    let pick = |pair: usize, order: u32| convert::pick_bytes(words[2 * pair], words[2 * pair + 1], order);
    [pick(0, 0x6420), pick(0, 0x7531), pick(1, 0x6420), pick(1, 0x7531)]
}
