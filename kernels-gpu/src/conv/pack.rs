//! Copies images with any strides into a dense layout that TMA can read. Each line (the innermost axis) is padded to
//! whole 16-byte chunks. A granule is the unit of one load: 1, 2, 4 or 8 bytes.

use tilewright_dsl::Divisor;
use tilewright_dsl::instruction::system::fail_if;
use tilewright_dsl::prelude::*;

/// The required block size.
pub const THREADS: u32 = 256;
/// The bytes that each thread writes.
pub const CHUNK_BYTES: u32 = 16;

/// How one copy's threads find their chunks. Two-element fields are \[W, H\].
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Walk {
    /// The radices that decompose a thread's index: the chunks of a line taken by adjacent threads, W, H and outer.
    pub counts: [Divisor; 4],
    /// The number of granules in a line.
    pub granules: u32,
    /// A folded line holds one pixel of `pixel_granules` granules per stride phase, with `phases` phases along W.
    pub pixel_granules: Divisor,
    pub phases: Divisor,
    pub stride: [u32; 2],
    pub padding: [u32; 2],
    pub blocks: u32,
}

/// Copies \[outer, H, W, granules\] into \[lines, 64-bit words\], and pads each line with zeros. If `FOLDS` is 1, a line
/// gathers a rectangle of adjacent pixels (space-to-depth). Otherwise the blocks beyond `walk.blocks` make a second copy.
#[kernel(pdl, arch: [sm_80, sm_90a], for T in [u8, u16, u32, u64], for FOLDS in [0, 1])]
pub fn pack_images<T: Element, const FOLDS: u32>(
    from: View<T, 4>,
    to: Scatter<u64, 2>,
    walk: Walk,
    second_from: Option<View<T, 4>>,
    second_to: Option<Scatter<u64, 2>>,
    second_walk: Walk,
) {
    let block = thread::block_idx_x();
    if FOLDS != 0 || block < walk.blocks {
        copy::<T, FOLDS>(from, to, walk, block);
    } else if let (Some(from), Some(to)) = (second_from, second_to) {
        copy::<T, 0>(from, to, second_walk, block - walk.blocks);
    }
}

#[inline(always)]
fn copy<T: Element, const FOLDS: u32>(from: View<T, 4>, to: Scatter<u64, 2>, walk: Walk, block: u32) {
    let (size, mut far, mut digits) = (size_of::<T>() as u32, block * THREADS + thread::thread_idx_x(), [0; 4]);
    for (digit, count) in digits.iter_mut().zip(&walk.counts) {
        (far, *digit) = count.divide(far);
    }
    let [near, across, down, outer] = digits;
    let image = from.select(0, outer);
    let (chunk, mut halves) = (far * walk.counts[0].value + near, [0u64; 2]);
    for index in 0..CHUNK_BYTES / size {
        let (mut granule, mut place) = (chunk * (CHUNK_BYTES / size) + index, [across, down]);
        let exists = FOLDS == 0 || granule < walk.granules;
        if FOLDS != 0 {
            let (phase, within) = walk.pixel_granules.divide(granule);
            let (lower, later) = walk.phases.divide(phase);
            let under =
                |axis: usize, phase: u32| (place[axis] * walk.stride[axis] + phase).wrapping_sub(walk.padding[axis]);
            (granule, place) = (within, [under(0, later), under(1, lower)]);
        }
        let value = image.load_if(exists, [0, place[1], place[0], granule]);
        halves[(index * size / 8) as usize] |= value.to_word() << (index * size % 8 * 8);
    }
    let line = (outer * walk.counts[2].value + down) * walk.counts[1].value + across;
    let Some(chunks) = to.vectors_mut() else { return fail_if(true, c"the copy is not aligned") };
    chunks.store([line, chunk], halves);
}
