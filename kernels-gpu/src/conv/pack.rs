//! Copies images with any strides into a dense layout that TMA can read. Each line (the innermost axis) is padded to
//! whole 16-byte chunks. A granule is the unit of one load: 1, 2, 4 or 8 bytes.

use tilewright_dsl::instruction::{barrier, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

/// The required block size.
pub const THREADS: u32 = 256;
/// The bytes that each thread writes.
pub const CHUNK_BYTES: u32 = 16;

/// One copy. The destination is dense, with axes \[outer, H, W, inner\]. Two-element fields are \[W, H\].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub from: u64,
    pub to: u64,
    /// The source's strides, innermost axis first. The first is the stride between granules.
    pub strides_bytes: [u64; 4],
    /// The radices that decompose a thread's index: the chunks of a line taken by adjacent threads, W, H and outer.
    pub counts: [Divisor; 4],
    /// The number of chunks, and of granules, in a line.
    pub chunks: u32,
    pub granules: u32,
    /// A folded line holds one pixel of `pixel_granules` granules per stride phase, with `phases` phases along W.
    pub pixel_granules: Divisor,
    pub phases: Divisor,
    pub stride: [u32; 2],
    pub padding: [u32; 2],
    /// The source's width and height.
    pub extents: [u32; 2],
    pub blocks: u32,
    pub unused: u32,
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

/// Copies in granules of type `T`, and pads each line with zeros. If `FOLDS` is 1, a line gathers a rectangle of
/// adjacent pixels (space-to-depth), and only `first` runs. Otherwise blocks beyond `first.blocks` run `second`.
///
/// # Safety
///
/// In each job, `from` is valid and aligned for a `T` at every granule, and `to` holds `chunks` chunks per line. No
/// destination overlaps a source or the other destination. A job has fewer than 2^31 threads.
#[kernel(arch: [sm_80, sm_90a], for T in [u8, u16, u32, u64], for FOLDS in [0, 1])]
pub unsafe fn pack_images<T: Element + Into<u64>, const FOLDS: u32>(first: Packed<Job>, second: Packed<Job>) {
    let (block, first_blocks) = (thread::block_idx_x(), first.get().blocks);
    // SAFETY: the caller's promise.
    unsafe {
        if FOLDS != 0 || block < first_blocks {
            copy::<T, FOLDS>(first, block);
        } else {
            copy::<T, 0>(second, block - first_blocks);
        }
    }
}

#[inline(always)]
unsafe fn copy<T: Element + Into<u64>, const FOLDS: u32>(job: Packed<Job>, block: u32) {
    let (job, size) = (job.get(), size_of::<T>() as u32);
    let (mut far, mut digits) = (block * THREADS + thread::thread_idx_x(), [0; 4]);
    for (digit, count) in digits.iter_mut().zip(&job.counts) {
        (far, *digit) = count.divide(far);
    }
    let ([near, across, down, outer], strides) = (digits, job.strides_bytes);
    let chunk = far * job.counts[0].value + near;
    let (image, mut halves) = (job.from + u64::from(outer) * strides[3], [0u64; 2]);
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    for index in 0..CHUNK_BYTES / size {
        let (mut granule, mut place) = (chunk * (CHUNK_BYTES / size) + index, [across, down]);
        let mut exists = granule < job.granules;
        if FOLDS != 0 {
            let (phase, within) = job.pixel_granules.divide(granule);
            let (lower, later) = job.phases.divide(phase);
            let under =
                |axis: usize, phase: u32| (place[axis] * job.stride[axis] + phase).wrapping_sub(job.padding[axis]);
            (granule, place) = (within, [under(0, later), under(1, lower)]);
            exists &= (place[0] < job.extents[0]) & (place[1] < job.extents[1]);
        }
        let step = |axis: usize, count: u32| u64::from(count).wrapping_mul(strides[axis]);
        let at = image.wrapping_add(step(2, place[1])).wrapping_add(step(1, place[0])).wrapping_add(step(0, granule));
        // SAFETY: `exists` keeps the load inside the source.
        let value: u64 = unsafe { memory::load_global_if(exists, at as *const T) }.into();
        halves[(index * size / 8) as usize] |= value << (index * size % 8 * 8);
    }
    let line = (outer * job.counts[2].value + down) * job.counts[1].value + across;
    let to = job.to + (u64::from(line) * u64::from(job.chunks) + u64::from(chunk)) * u64::from(CHUNK_BYTES);
    let word = |index: usize| f32::from_bits((halves[index / 2] >> (index % 2 * 32)) as u32);
    // SAFETY: each chunk of the destination has one writer.
    unsafe { memory::store_global_vector_if(chunk < job.chunks, to as *mut _, [word(0), word(1), word(2), word(3)]) };
}
