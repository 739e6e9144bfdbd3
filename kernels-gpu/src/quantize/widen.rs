//! Dequantises block-scaled fp8 and fp4 tensors to bf16.

use tilewright_dsl::Divisor;
use tilewright_dsl::instruction::convert;
use tilewright_dsl::prelude::*;

use super::cast::{MX, NV, PER_BLOCK};
use super::rule;
use super::segment::{array, two_e4m3, two_f16};
use super::tile::{THREADS, rolled};

/// Consecutive values that a thread converts in each row.
const SPAN: u32 = 8;
/// Rows per thread.
const TURNS: usize = 4;
/// The rows and the columns of a block's tile.
pub const TILE: [u32; 2] = [SWEEP_ROWS * TURNS as u32, 256];
const ROW_THREADS: u32 = 256 / SPAN;
const SWEEP_ROWS: u32 = THREADS / ROW_THREADS;

/// How a batch of matrices is divided into tiles, and how its elements are encoded.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Encoding {
    /// The number of tiles across, and down, one matrix.
    pub across: Divisor,
    pub down: Divisor,
    /// log2 of the number of rows in a scale block.
    pub tall_log: u32,
    pub is_e5m2: bool,
}

/// Dequantises fp8 with an `f32` scale for each block of 128 columns. Without `scales`, every scale is 1.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn widen_block(data: View<u8, 3>, scales: Option<View<f32, 3>>, to: Scatter<bf16, 3>, encoding: Encoding) {
    let load =
        |[plane, row, col]: [u32; 3]| scales.unwrap_or_default().load([plane, row >> encoding.tall_log, col / 128]);
    widen::<PER_BLOCK, 8, _>(data, (load, |scale| if scales.is_some() { scale } else { 1.0 }), to, encoding);
}

/// Dequantises MXFP8.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn widen_mx(data: View<u8, 3>, scales: View<u8, 3>, to: Scatter<bf16, 3>, encoding: Encoding) {
    let load = |[plane, row, col]: [u32; 3]| scales.load([plane, row, col / 32]);
    widen::<MX, 8, _>(data, (load, |scale: u8| rule::from_e8m0(scale.into())), to, encoding);
}

/// Dequantises NVFP4, without its per-tensor scale.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn widen_nv(data: View<u8, 3>, scales: View<e4m3, 3>, to: Scatter<bf16, 3>, encoding: Encoding) {
    let load = |[plane, row, col]: [u32; 3]| scales.load([plane, row, col / 16]);
    widen::<NV, 4, _>(data, (load, |scale: e4m3| two_e4m3(scale.to_bits().into())[0] * 16_384.0), to, encoding);
}

/// Dequantises this block's tile. [`SPAN`] elements take `BYTES` bytes. A scale is loaded, and decoded later.
#[inline(always)]
fn widen<const SCALES: u32, const BYTES: usize, S: Element>(
    data: View<u8, 3>,
    (load_scale, decode): (impl Fn([u32; 3]) -> S, impl Fn(S) -> f32),
    to: Scatter<bf16, 3>,
    encoding: Encoding,
) {
    let ((rest, across), thread) = (encoding.across.divide(thread::block_idx_x()), thread::thread_idx_x());
    let ((plane, down), [_, _, cols]) = (encoding.down.divide(rest), to.shape());
    let (top, col) = (down * TILE[0] + thread / ROW_THREADS, across * TILE[1] + thread % ROW_THREADS * SPAN);
    let per_byte = SPAN / BYTES as u32;
    if let (Some(from), Some(to), true) = (data.vectors::<BYTES>(), to.vectors_mut::<8>(), col + SPAN <= cols) {
        let row = |turn: usize| top + turn as u32 * SWEEP_ROWS;
        let bytes: [[u32; 2]; TURNS] = array(|turn| {
            let bytes = from.load([plane, row(turn), col / SPAN]);
            array(|word| if 4 * word < BYTES { u32::from_le_bytes(array(|at| bytes[4 * word + at])) } else { 0 })
        });
        let scales: [S; TURNS] = array(|turn| load_scale([plane, row(turn), col]));
        let words: [[u32; 4]; TURNS] = if SCALES != NV && encoding.is_e5m2 {
            array(|turn| widened::<SCALES>(bytes[turn], decode(scales[turn]), true))
        } else {
            array(|turn| widened::<SCALES>(bytes[turn], decode(scales[turn]), false))
        };
        for (turn, words) in words.iter().enumerate() {
            to.store(
                [plane, row(turn), col / SPAN],
                array(|at| bf16::from_bits((words[at / 2] >> (at % 2 * 16)) as u16)),
            );
        }
    } else if col < cols {
        rolled!(index in TURNS as u32 * SPAN => {
            let at @ [_, row, col] = [plane, top + index / SPAN * SWEEP_ROWS, col + index % SPAN];
            let code = u32::from(data.load([plane, row, col / per_byte])) >> (col % per_byte * 4);
            let [word, ..] = widened::<SCALES>([code, 0], decode(load_scale(at)), encoding.is_e5m2);
            to.store(at, bf16::from_bits(word as u16));
        });
    }
}

/// Dequantises eight elements into four packed pairs of bf16.
#[inline(always)]
fn widened<const SCALES: u32>(codes: [u32; 2], scale: f32, is_e5m2: bool) -> [u32; 4] {
    let mut words = [0; 4];
    for (pair, word) in words.iter_mut().enumerate() {
        let [low, high] = match SCALES {
            NV => {
                // An E2M1 code shifted into an f16 has its value divided by 2^14.
                let placed =
                    |shift: usize| convert::pick_bytes(codes[0], codes[0] >> 4, 0x4400 + 0x1111 * pair as u32) << shift;
                two_f16(placed(9) & 0x0E00_0E00 | placed(12) & 0x8000_8000)
            }
            _ if is_e5m2 => two_f16(convert::pick_bytes(codes[pair / 2], 0, [0x1404, 0x3424][pair % 2])),
            _ => two_e4m3((codes[pair / 2] >> (pair % 2 * 16)) as u16),
        };
        *word = convert::pack_bf16(low * scale, high * scale);
    }
    words
}
