//! Boxes of a batch of images, copied by TMA or, into the same layout, by the producer's threads.

use super::gather::swizzled_by;
use crate::divisor::Divisor;
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, copy, hint, special};
use crate::packed::{Packed, Plain};
use crate::parameter::{Kind, Parameter, Reader};
use crate::tensor::map::prefetch_map;
use crate::tensor::tiling::Tiling;

/// The `sm_80` stand-in for a tensor map of rank 4. The first axis is contiguous and 16-byte aligned.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PlainBoxes {
    /// The address of the first element.
    pub address: u64,
    /// The strides of the three outer axes.
    pub strides_bytes: [u64; 3],
    /// The tensor's extents, innermost first.
    pub dims: [u32; 4],
    /// The number of 16-byte chunks in a box along each of its first three axes.
    pub counts: [Divisor; 3],
    /// The number of 16-byte chunks in a whole box.
    pub chunks: u32,
    /// The traversal strides of a box along the last two axes, in elements.
    pub every: [u32; 2],
    /// The size of one element.
    pub element_bytes: u32,
    /// The address bits that the swizzle flips.
    pub swizzle: u32,
}

// SAFETY: all fields are integers, and the 32-bit ones come in pairs, so there is no padding.
unsafe impl Plain for PlainBoxes {}

/// The tensor x or dy. Out-of-bounds elements read as zero, which provides the convolution's padding.
#[derive(Clone, Copy)]
pub struct Images {
    map: TensorMap,
    plain: Packed<PlainBoxes>,
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Images {
    const KIND: Kind = Kind::Images;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (map, plain) = words.images();
        prefetch_map(map);
        Self { map, plain: Packed::at(plain.first_byte()) }
    }
}

impl Images {
    /// Starts this thread's part of copying the box whose first element is `at`. Coordinates may be negative.
    ///
    /// # Safety
    ///
    /// The caller is the producer, and owns room for a box at `to`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn load<T: Tiling>(self, to: SharedAddr, at: [u32; 4], landed: SharedAddr) {
        if const { !T::SPEC.is_portable() } {
            // SAFETY: the caller owns the destination, and TMA clips to the tensor.
            return unsafe { bulk::load_4d(to, self.map, at, landed) };
        }
        let PlainBoxes { address, strides_bytes, dims, counts, chunks, every, element_bytes, swizzle } =
            self.plain.get();
        for pass in 0..chunks.div_ceil(WARPGROUP_THREADS) {
            hint::keep_loop_rolled();
            let chunk = pass * WARPGROUP_THREADS + special::thread_idx_x();
            let (line, along) = counts[0].divide(chunk);
            let (pixel, second) = counts[1].divide(line);
            let (down, across) = counts[2].divide(pixel);
            let steps = [second, across * every[0], down * every[1]];
            let skipped = u64::from(at[0]) * u64::from(element_bytes) + u64::from(along * copy::BYTES);
            let left = (u64::from(dims[0]) * u64::from(element_bytes)).saturating_sub(skipped);
            let (mut from, mut bytes) = (address + skipped, left.min(copy::BYTES.into()) as u32);
            for axis in 1..4 {
                let place = at[axis].wrapping_add(steps[axis - 1]);
                from = from.wrapping_add(u64::from(place).wrapping_mul(strides_bytes[axis - 1]));
                bytes = if place < dims[axis] { bytes } else { 0 };
            }
            if chunk < chunks {
                let from = if bytes > 0 { from } else { address };
                // SAFETY: only the bytes inside the tensor are read.
                unsafe { copy::start_prefix(swizzled_by(to + chunk * copy::BYTES, swizzle), from as *const u8, bytes) };
            }
        }
    }
}
