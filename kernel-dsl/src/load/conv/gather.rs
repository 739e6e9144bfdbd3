//! How a warp takes 16 channels of one step out of a stage, as the A fragment of a tensor-core instruction.

use crate::element::Element;
use crate::instruction::wgmma::Inputs;
use crate::instruction::{SharedAddr, convert, mma};

/// Where a swizzle that flips these bits puts an address.
#[inline(always)]
pub(crate) fn swizzled_by(address: SharedAddr, swizzle: u32) -> SharedAddr {
    SharedAddr(address.0 ^ (address.0 >> 3 & swizzle))
}

/// Loads the 16 bytes that each lane points at. [`arrange`] makes them a fragment.
///
/// # Safety
///
/// The whole warp calls it, with addresses in a stage that it may read.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn load<I: Inputs>(line: SharedAddr) -> [u32; 4] {
    // SAFETY: the caller's promise.
    unsafe { if I::TRANSPOSE_A { mma::load_matrices_transposed(line) } else { mma::load_matrices(line) } }
}

/// `ldmatrix` transposes pairs of bytes, so a word holds two 8-bit channels of two pixels. This parts the channels.
///
/// That reorders the pixels, alike for x and dy, and the channels as [`channel_at`](super::channel_at) says.
#[inline(always)]
pub(crate) fn arrange<I: Inputs>(words: [u32; 4]) -> [u32; 4] {
    if const { !(I::TRANSPOSE_A && I::A::DTYPE.is_fp8()) } {
        return words;
    }
    let pick = |pair: usize, order: u32| convert::pick_bytes(words[2 * pair], words[2 * pair + 1], order);
    [pick(0, 0x6420), pick(0, 0x7531), pick(1, 0x6420), pick(1, 0x7531)]
}
