//! Converts weights between plain matrices, ggml's Q4_0 and Q8_0 blocks, and slabs: the 64x64 tiles that GEMMs read.

use tilewright_dsl::descriptor::WeightFormat;
use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::weights::Slab;
use tilewright_dsl::{Packed, Plain};

pub const THREADS: u32 = 128;
const BLOCK: u32 = Slab::BLOCK;

/// The shape of a batch of quantised matrices.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub rows: u32,
    pub cols: u32,
    /// The number of rows of slabs in a matrix, and the number of slabs in each such row.
    pub bands: u32,
    pub slabs: u32,
    /// Bits per quantised value: 4 or 8.
    pub bits: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Job {}

impl Job {
    /// Calls `work` with the slab layout as a compile-time constant.
    #[inline(always)]
    fn with_slab(self, work: impl Fn(Slab)) {
        if self.bits == 4 { work(Slab(WeightFormat::Q4_0)) } else { work(Slab(WeightFormat::Q8_0)) }
    }

    /// Maps a row and column of this block's slab to the element's index in the batch, and whether it is in bounds.
    #[inline(always)]
    fn locate(self) -> impl Fn([u32; 2]) -> (usize, bool) {
        let (band, left) =
            (thread::block_idx_x() / self.slabs.max(1), thread::block_idx_x() % self.slabs.max(1) * Slab::SIDE);
        let (plane, top) = (band / self.bands.max(1), band % self.bands.max(1) * Slab::SIDE);
        let first = (plane as usize * self.rows as usize + top as usize) * self.cols as usize + left as usize;
        move |[row, col]| {
            (
                first + row as usize * self.cols as usize + col as usize,
                (top + row < self.rows) & (left + col < self.cols),
            )
        }
    }
}

/// Rearranges ggml blocks into slabs, padding with zeros beyond the matrix's edges.
///
/// # Safety
///
/// The grid has one block of [`THREADS`] threads per slab, and `slabs` holds that many. `blocks` is 2-byte-aligned, and
/// holds a ggml block for every 32 elements of the batch. The two do not overlap.
#[kernel]
pub unsafe fn blocks_to_slabs(blocks: *const u8, slabs: *mut u8, job: Packed<Job>) {
    let job = job.get();
    let (locate, thread) = (job.locate(), thread::thread_idx_x());
    // SAFETY: the caller's promise. Loads beyond the matrix are predicated off.
    job.with_slab(|slab| unsafe {
        let to = slabs.add(thread::block_idx_x() as usize * slab.bytes() as usize).cast::<u32>();
        let block_of = |index: usize| blocks.wrapping_add(index / BLOCK as usize * slab.0.block_bytes());
        for word in (0..slab.code_words() / THREADS).map(|pass| pass * THREADS + thread) {
            let mut codes = 0;
            for code in 0..slab.word_pairs() {
                // A word's 16-bit halves hold adjacent elements, whose codes are in adjacent bytes of the ggml block.
                let place = slab.code_place(word, 0, code);
                let ((index, exists), along) = (locate(place), place[1] % BLOCK);
                let (byte, shift) = if slab.bits() == 4 { (along % 16, along / 16 * 4) } else { (along, 0) };
                let from = block_of(index).wrapping_add(2 + byte as usize).cast::<u16>();
                let (both, mask) = (u32::from(memory::load_global_if(exists, from)) >> shift, (1 << slab.bits()) - 1);
                codes |= ((both & mask) | ((both >> 8) & mask) << 16) << (code * slab.bits());
            }
            memory::store_global(to.add(word as usize), codes);
        }
        let [row, block] = Slab::scale_place(thread / 2, thread % 2);
        let (index, exists) = locate([row, block * BLOCK]);
        let scale = memory::load_global_if(exists, block_of(index).cast::<u16>());
        memory::store_global(to.add(slab.code_words() as usize).cast::<u16>().add(thread as usize), scale);
    });
}

/// Dequantises slabs into a batch of row-major matrices.
///
/// # Safety
///
/// The grid has one block of [`THREADS`] threads per slab, and `slabs` holds that many. `values` holds `job.rows *
/// job.cols` elements per matrix, and does not overlap `slabs`.
#[kernel(for T in [f32, f16, bf16])]
pub unsafe fn decode_slabs<T: Float>(slabs: *const u8, values: *mut T, job: Packed<Job>) {
    let job = job.get();
    let locate = job.locate();
    // SAFETY: the caller's promise. Stores beyond the matrix are predicated off.
    job.with_slab(|slab| unsafe {
        let from = slabs.add(thread::block_idx_x() as usize * slab.bytes() as usize).cast::<u32>();
        for word in (0..slab.code_words() / THREADS).map(|pass| pass * THREADS + thread::thread_idx_x()) {
            let codes = memory::load_global(from.add(word as usize));
            for code in 0..slab.word_pairs() {
                let place = slab.code_place(word, 0, code);
                let ((index, exists), [at, half]) = (locate(place), Slab::scale_word(place[0], place[1] / BLOCK));
                let scale =
                    memory::load_global(from.add((slab.code_words() + at) as usize).cast::<f16>().add(half as usize));
                for half in 0..2 {
                    let bits = codes >> (16 * half + code * slab.bits());
                    let integer = if slab.bits() == 4 { (bits & 0xF) as i32 - 8 } else { i32::from(bits as i8) };
                    let value = T::from_f32(scale.to_f32() * integer as f32);
                    memory::store_global_if(exists, values.wrapping_add(index + half as usize), value);
                }
            }
        }
    });
}

/// Quantises every 32 values into a ggml block by ggml's reference rule. `bits` is 4 for Q4_0, or 8 for Q8_0.
///
/// # Safety
///
/// `values` holds `32 * count` elements, and the 2-byte-aligned `blocks` holds `count * (2 + 4 * bits)` bytes. The two
/// do not overlap. The grid has at least `count` threads.
#[kernel(for T in [f32, f16, bf16])]
pub unsafe fn values_to_blocks<T: Float>(values: *const T, blocks: *mut u8, count: u64, bits: u32) {
    let index = thread::block_idx_x() as usize * thread::block_dim_x() as usize + thread::thread_idx_x() as usize;
    if index >= count as usize {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let (mut block, mut extreme) = ([0.0; BLOCK as usize], 0.0f32);
        for (at, value) in block.iter_mut().enumerate() {
            *value = memory::load_global(values.add(index * BLOCK as usize + at)).to_f32();
            // A NaN propagates to the scale, and so makes the whole block NaN.
            extreme = if (value.abs() > extreme.abs()) | value.is_nan() { *value } else { extreme };
        }
        let scale = if bits == 4 { extreme / -8.0 } else { extreme.abs() / 127.0 };
        let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        let to = blocks.add(index * (2 + 4 * bits as usize));
        memory::store_global(to.cast(), f16::from_f32(scale));
        let nibble = |at: usize| ((block[at] * inverse + 8.5) as u8).min(15);
        for (at, value) in block.iter().enumerate() {
            if bits == 8 {
                let scaled = value * inverse;
                let whole = scaled as i32;
                let away = ((scaled - whole as f32) * 2.0) as i32;
                memory::store_global(to.add(2 + at), whole.wrapping_add(away) as u8);
            } else if at < 16 {
                memory::store_global(to.add(2 + at), nibble(at) | nibble(at + 16) << 4);
            }
        }
    }
}
