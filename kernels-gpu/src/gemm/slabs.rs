//! Between plain matrices, ggml's blocks and the slabs that products read. A block of threads takes a slab.

use tilewright_dsl::descriptor::WeightFormat;
use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::weights::Slab;
use tilewright_dsl::{Packed, Plain};

pub const THREADS: u32 = 128;
const BLOCK: u32 = Slab::BLOCK;

/// A batch of matrices, \[planes, rows, cols\].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub rows: u32,
    pub cols: u32,
    /// Those of a matrix, and the slabs of each.
    pub bands: u32,
    pub slabs: u32,
    /// Those of a code.
    pub bits: u32,
}

// SAFETY: it is made of integers of 32 bits.
unsafe impl Plain for Job {}

impl Job {
    /// Calls `work` with the layout as a constant.
    #[inline(always)]
    fn with_slab(self, work: impl Fn(Slab)) {
        if self.bits == 4 { work(Slab(WeightFormat::Q4_0)) } else { work(Slab(WeightFormat::Q8_0)) }
    }

    /// For a place in this block's slab: its index in the batch, and whether it exists there.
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

/// Rearranges blocks into slabs, with zeros beyond the edges.
///
/// # Safety
///
/// There is a block of [`THREADS`] for each slab. Both are live and apart, and the blocks start at an even address.
#[kernel]
pub unsafe fn blocks_to_slabs(blocks: *const u8, slabs: *mut u8, job: Packed<Job>) {
    let job = job.get();
    let (locate, thread) = (job.locate(), thread::thread_idx_x());
    // SAFETY: the caller's promise. Only what exists is read.
    job.with_slab(|slab| unsafe {
        let to = slabs.add(thread::block_idx_x() as usize * slab.bytes() as usize).cast::<u32>();
        let block_of = |index: usize| blocks.wrapping_add(index / BLOCK as usize * slab.0.block_bytes());
        for word in (0..slab.code_words() / THREADS).map(|pass| pass * THREADS + thread) {
            let mut codes = 0;
            for code in 0..slab.word_pairs() {
                // The two halves hold neighbours, whose codes lie in neighbouring bytes.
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

/// Writes the values that slabs stand for, into a row-major batch.
///
/// # Safety
///
/// There is a block of [`THREADS`] for each slab. Both are live and apart.
#[kernel(for T in [f32, f16, bf16])]
pub unsafe fn decode_slabs<T: Float>(slabs: *const u8, values: *mut T, job: Packed<Job>) {
    let job = job.get();
    let locate = job.locate();
    // SAFETY: the caller's promise. Only what exists is written.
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

/// Makes a block of each 32 values, by ggml's plain rule. `bits` are those of a code.
///
/// # Safety
///
/// There is a thread for each of `count` blocks. Both are live and apart, and the blocks start at an even address.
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
            // A NaN stays, and so makes the whole block NaN.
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
