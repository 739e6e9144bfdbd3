//! Copies a batch of images with any strides into one whose lines are whole chunks of 16 bytes.

use tilewright_dsl::instruction::{barrier, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

/// The threads that a block must have.
pub const THREADS: u32 = 256;
/// What a thread writes.
pub const CHUNK_BYTES: u32 = 16;

/// The target is dense, with the axes outer, H, W and inner. Pairs are along W and then H.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub from: u64,
    pub to: u64,
    /// The source's, from the inner axis out. The first leads from one granule to the next.
    pub strides_bytes: [u64; 4],
    /// The digits of a thread's number: the chunks of a line that neighbours take, W, H and the outer axis.
    pub counts: [Divisor; 4],
    /// Those of a line.
    pub chunks: u32,
    pub granules: u32,
    /// A folded line has the granules of one pixel for each phase, of which so many lie along W.
    pub pixel_granules: Divisor,
    pub phases: Divisor,
    pub stride: [u32; 2],
    pub padding: [u32; 2],
    /// The source's.
    pub extents: [u32; 2],
    pub blocks: u32,
    pub unused: u32,
}

// SAFETY: it is made of integers, and those of 32 bits come in an even number.
unsafe impl Plain for Job {}

/// Loads `T`s, and fills up each line with zeros. If it `FOLDS`, a line gathers a square of neighbouring pixels. Blocks
/// beyond the first job's do the second, unless it folds.
///
/// # Safety
///
/// All batches are live and apart, and the sources' granules are aligned. A job has under 2^31 threads.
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
    // SAFETY: every thread gets here, and none has accessed global memory yet.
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
        // SAFETY: only what is inside the source is read.
        let value: u64 = unsafe { memory::load_global_if(exists, at as *const T) }.into();
        halves[(index * size / 8) as usize] |= value << (index * size % 8 * 8);
    }
    let line = (outer * job.counts[2].value + down) * job.counts[1].value + across;
    let to = job.to + (u64::from(line) * u64::from(job.chunks) + u64::from(chunk)) * u64::from(CHUNK_BYTES);
    let word = |index: usize| f32::from_bits((halves[index / 2] >> (index % 2 * 32)) as u32);
    // SAFETY: each chunk of the target belongs to one thread.
    unsafe { memory::store_global_vector_if(chunk < job.chunks, to as *mut _, [word(0), word(1), word(2), word(3)]) };
}
