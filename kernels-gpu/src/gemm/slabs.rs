//! Converts weights between plain matrices, ggml's Q4_0 and Q8_0 blocks, and slabs: the 64x64 tiles that GEMMs read.
//!
//! Slabs are \[matrices, rows of slabs, slabs in a row, words\], and a kernel has one block for each. `bits` is 4 for
//! Q4_0, or 8 for Q8_0.

use tilewright_dsl::descriptor::WeightFormat;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::weights::Slab;

/// The required block size.
pub const THREADS: u32 = 128;
const BLOCK: u32 = Slab::BLOCK;

/// Calls `work` with the slab layout as a compile-time constant.
#[inline(always)]
fn with_slab(bits: u32, work: impl Fn(Slab)) {
    if bits == 4 { work(Slab(WeightFormat::Q4_0)) } else { work(Slab(WeightFormat::Q8_0)) }
}

/// The matrix, the row of slabs and the number in that row of this block's slab.
#[inline(always)]
fn own_slab([_, bands, slabs, _]: [u32; 4]) -> [u32; 3] {
    let band = thread::block_idx_x() / slabs.max(1);
    [band / bands.max(1), band % bands.max(1), thread::block_idx_x() % slabs.max(1)]
}

/// Rearranges ggml blocks, \[matrices, rows, blocks in a row, 16-bit words\], into slabs, with zeros beyond the edges.
#[kernel]
pub fn blocks_to_slabs(blocks: View<u16, 4>, slabs: Scatter<u32, 4>, bits: u32) {
    let ([matrix, band, number], thread) = (own_slab(slabs.shape()), thread::thread_idx_x());
    let load = |[row, col]: [u32; 2], word: u32| {
        u32::from(blocks.load([matrix, band * Slab::SIDE + row, (number * Slab::SIDE + col) / BLOCK, word]))
    };
    with_slab(bits, |slab| {
        for word in (0..slab.code_words() / THREADS).map(|pass| pass * THREADS + thread) {
            let mut codes = 0;
            for code in 0..slab.word_pairs() {
                // A word's 16-bit halves hold adjacent elements, whose codes are in adjacent bytes of the ggml block.
                let place = slab.code_place(word, 0, code);
                let along = place[1] % BLOCK;
                let (byte, shift) = if slab.bits() == 4 { (along % 16, along / 16 * 4) } else { (along, 0) };
                let (both, mask) = (load(place, 1 + byte / 2) >> shift, (1 << slab.bits()) - 1);
                codes |= ((both & mask) | ((both >> 8) & mask) << 16) << (code * slab.bits());
            }
            slabs.set([matrix, band, number, word], codes);
        }
        let scale = |half: u32| {
            let [row, block] = Slab::scale_place(thread, half);
            load([row, block * BLOCK], 0)
        };
        // Half of the threads lie beyond the slab's last word.
        slabs.store([matrix, band, number, slab.code_words() + thread], scale(0) | scale(1) << 16);
    });
}

/// Dequantises slabs into a batch of matrices.
#[kernel(for T in [f32, f16, bf16])]
pub fn decode_slabs<T: Float>(slabs: View<u32, 4>, values: Scatter<T, 3>, bits: u32) {
    let [matrix, band, number] = own_slab(slabs.shape());
    with_slab(bits, |slab| {
        for word in (0..slab.code_words() / THREADS).map(|pass| pass * THREADS + thread::thread_idx_x()) {
            let codes = slabs.load([matrix, band, number, word]);
            for code in 0..slab.word_pairs() {
                let [row, col] = slab.code_place(word, 0, code);
                let [at, half] = Slab::scale_word(row, col / BLOCK);
                let scales = slabs.load([matrix, band, number, slab.code_words() + at]);
                let scale = f16::from_bits((scales >> (16 * half)) as u16);
                for half in 0..2 {
                    let bits = codes >> (16 * half + code * slab.bits());
                    let integer = if slab.bits() == 4 { (bits & 0xF) as i32 - 8 } else { i32::from(bits as i8) };
                    let to = [matrix, band * Slab::SIDE + row, number * Slab::SIDE + col + half];
                    values.store(to, T::from_f32(scale.to_f32() * integer as f32));
                }
            }
        }
    });
}

/// Quantises each row of 32 `values` into a row of `blocks` by ggml's reference rule, with one thread for each.
#[kernel(for T in [f32, f16, bf16])]
pub fn values_to_blocks<T: Float>(values: View<T, 2>, blocks: Scatter<u8, 2>, bits: u32) {
    let index = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let (mut block, mut extreme) = ([0.0; BLOCK as usize], 0.0f32);
    for (at, value) in block.iter_mut().enumerate() {
        *value = values.load([index, at as u32]).to_f32();
        // A NaN propagates to the scale, and so makes the whole block NaN.
        extreme = if (value.abs() > extreme.abs()) | value.is_nan() { *value } else { extreme };
    }
    let scale = if bits == 4 { extreme / -8.0 } else { extreme.abs() / 127.0 };
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    let [low, high] = f16::from_f32(scale).to_bits().to_le_bytes();
    blocks.store([index, 0], low);
    blocks.store([index, 1], high);
    let nibble = |at: usize| ((block[at] * inverse + 8.5) as u8).min(15);
    for (at, value) in block.iter().enumerate() {
        if bits == 8 {
            let scaled = value * inverse;
            let whole = scaled as i32;
            let away = ((scaled - whole as f32) * 2.0) as i32;
            blocks.store([index, 2 + at as u32], whole.wrapping_add(away) as u8);
        } else if at < 16 {
            blocks.store([index, 2 + at as u32], nibble(at) | nibble(at + 16) << 4);
        }
    }
}
