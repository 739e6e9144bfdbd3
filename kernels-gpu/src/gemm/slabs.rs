//! Converts weights between plain matrices, a format's blocks, and slabs: the 64x64 tiles that GEMMs read.
//!
//! Slabs are \[matrices, rows of slabs, slabs in a row, words\].

use tilewright_dsl::instruction::hint;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::weights::Slab;
use tilewright_dsl::weight_format::BlockLayout;

/// The block size of the kernels that make blocks and slabs.
pub const THREADS: u32 = 128;
/// The consecutive values that a thread decodes at a time.
pub const DECODED_RUN: u32 = 8;
const BLOCK: u32 = 32;

/// Rearranges blocks, \[matrices, rows, blocks in a row, bytes\], into slabs, with zeros beyond the edges. The grid has a
/// block of threads for each slab.
#[kernel]
pub fn blocks_to_slabs(blocks: View<u8, 4>, slabs: Scatter<u32, 4>, layout: BlockLayout) {
    let ([_, bands, count, _], thread, slab) = (slabs.shape(), thread::thread_idx_x(), Slab::of(&layout));
    let (band, number) = (thread::block_idx_x() / count.max(1), thread::block_idx_x() % count.max(1));
    let (matrix, band) = (band / bands.max(1), band % bands.max(1));
    let block_at = |row: u32, col: u32| {
        let [block, index] = layout.locate(number * Slab::SIDE + col);
        let row = band * Slab::SIDE + row;
        (move |byte: u32| u32::from(blocks.load([matrix, row, block, byte])), index)
    };
    // A word is complete when the next pair's shift wraps to zero.
    let (mut low, mut high) = (0, 0);
    for pair in 0..Slab::PAIRS {
        let [row, col] = Slab::place(thread, pair);
        let (bytes, index) = block_at(row, col);
        let codes = layout.code(index, bytes) | layout.code(index + 1, bytes) << 16;
        let low_mask = ((1 << slab.low_bits()) - 1) * 0x1_0001;
        let ([low_word, shift], [high_word, up]) = (slab.low_place(thread, pair), slab.high_place(thread, pair));
        low |= (codes & low_mask) << shift;
        high |= (codes & !low_mask) >> slab.low_bits() << up;
        if shift + slab.low_bits() == 16 {
            slabs.set([matrix, band, number, low_word], core::mem::take(&mut low));
        }
        if up + slab.high_bits() == 16 {
            slabs.set([matrix, band, number, high_word], core::mem::take(&mut high));
        }
    }
    let ([upper, _], word) = (Slab::place(thread, 0), thread % 4);
    let half = |row: u32| slab.encode_factor(&layout, word, |col| block_at(row, col));
    let at = [matrix, band, number, slab.first_factor(thread) + word];
    slabs.store_if(word < slab.factor_words(), at, half(upper) | half(upper + 8) << 16);
}

/// Dequantises slabs into a batch of matrices: all their rows, or those that `rows` lists. The grid has a block of threads
/// for each row of `values`.
///
/// With `gives_magnitudes`, a value is instead the sum of the magnitudes of the two terms that a GEMM makes of the weight.
#[kernel(for T in [f32, f16, bf16])]
pub fn decode_slabs<T: Float>(
    slabs: View<u32, 4>,
    rows: Option<View<u32>>,
    values: Scatter<T, 3>,
    slab: Slab,
    gives_magnitudes: bool,
) {
    let [_, height, width] = values.shape();
    let (matrix, line) = (thread::block_idx_x() / height.max(1), thread::block_idx_x() % height.max(1));
    let row = if let Some(rows) = rows { rows.at([line]) } else { line };
    let mut first = thread::thread_idx_x() * DECODED_RUN;
    while first < width {
        hint::keep_loop_rolled();
        let word = |index: u32| slabs.at([matrix, row / Slab::SIDE, first / Slab::SIDE, index]);
        let (row, col) = (row % Slab::SIDE, first % Slab::SIDE);
        let [thread, pair] = Slab::holder(row, col);
        let factor = |is_offset| slab.factor(is_offset, pair % 2, col, |index| word(slab.first_factor(thread) + index));
        let (scale, offset) = (factor(false), if slab.has_offset { factor(true) } else { 0.0 });
        for step in 0..DECODED_RUN / 2 {
            let ([low, shift], [high, up]) =
                (slab.low_place(thread + step, pair), slab.high_place(thread + step, pair));
            let (low, high) = (word(low) >> shift, word(high) >> up);
            for half in 0..2 {
                let bits = |word: u32, count: u32| (word >> (16 * half)) & ((1 << count) - 1);
                let code = bits(low, slab.low_bits()) | bits(high, slab.high_bits()) << slab.low_bits();
                let centred = if slab.bits == 8 { i32::from(code as i8) } else { code as i32 - slab.middle() as i32 };
                let value = match (slab.has_offset, gives_magnitudes) {
                    (false, _) => scale * centred as f32,
                    (true, false) => math::fma(scale, code as f32, offset),
                    (true, true) => {
                        (scale * centred as f32).abs() + math::fma(scale, slab.middle() as f32, offset).abs()
                    }
                };
                values.store([matrix, line, first + 2 * step + half], T::from_f32(value));
            }
        }
        first += thread::block_dim_x() * DECODED_RUN;
    }
}

/// Quantises each row of 32 `values` into a row of `blocks` by ggml's reference rule, with one thread for each. `bits` is
/// 4 for Q4_0, or 8 for Q8_0.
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
