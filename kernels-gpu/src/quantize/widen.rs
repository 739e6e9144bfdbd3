//! Dequantises block-scaled fp8 and fp4 tensors to bf16.

use tilewright_dsl::instruction::{barrier, convert, memory, vector};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

use super::cast::{MX, NV};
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

/// A batch of matrices, with batch, row and column strides.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Strided {
    pub address: u64,
    pub strides_bytes: [u64; 3],
}

impl Strided {
    #[inline(always)]
    fn at(&self, plane: u32, row: u32, col: u32) -> u64 {
        let step = |axis: usize, count: u32| u64::from(count).wrapping_mul(self.strides_bytes[axis]);
        self.address.wrapping_add(step(0, plane)).wrapping_add(step(2, col)).wrapping_add(step(1, row))
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub data: Strided,
    /// The block scales. If their address is 0, every scale is 1.
    pub scales: Strided,
    pub to: Strided,
    pub rows: u32,
    pub cols: u32,
    /// The number of tiles across, and down, one matrix.
    pub across: Divisor,
    pub down: Divisor,
    /// log2 of the number of rows in a scale block.
    pub tall_log: u32,
    pub is_e5m2: u32,
    /// Whether the rows of `data` and `to` are contiguous and 16-byte-aligned.
    pub is_aligned: u32,
    pub unused: u32,
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

/// `SCALES` is [`super::cast::PER_BLOCK`], [`MX`] or [`NV`].
///
/// # Safety
///
/// For each matrix that the grid covers, `job.data` and `job.to` hold `rows` by `cols` values, and any `job.scales` one
/// scale per block. `job.to` overlaps neither input.
#[kernel(arch: [sm_80, sm_90a], for SCALES in [1, 2, 3])]
pub unsafe fn widen_scaled<const SCALES: u32>(job: Packed<Job>) {
    let (job, thread) = (&job.get(), thread::thread_idx_x());
    let (rest, across) = job.across.divide(thread::block_idx_x());
    let (plane, down) = job.down.divide(rest);
    let (top, col) = (down * TILE[0] + thread / ROW_THREADS, across * TILE[1] + thread % ROW_THREADS * SPAN);
    let per_byte = if SCALES == NV { 2 } else { 1 };
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    // SAFETY: the caller's promise. Accesses beyond the matrices are predicated off.
    unsafe {
        if (job.is_aligned != 0) & (col + SPAN <= job.cols) {
            let (from, to) = (job.data.at(plane, top, col / per_byte), job.to.at(plane, top, col));
            let below = |turn: usize| turn as u32 * SWEEP_ROWS;
            let exists: [bool; TURNS] = array(|turn| top + below(turn) < job.rows);
            let (mut codes, mut scales) = ([[0; 2]; TURNS], [0; TURNS]);
            for turn in 0..TURNS {
                let from = from.wrapping_add(u64::from(below(turn)).wrapping_mul(job.data.strides_bytes[1]));
                codes[turn] = match SCALES {
                    NV => [memory::load_global_if(exists[turn], from as *const u32), 0],
                    _ => vector::load_two_if(exists[turn], from),
                };
                scales[turn] = load_scale::<SCALES>(job, exists[turn], plane, top + below(turn), col);
            }
            let mut words = [[0; 4]; TURNS];
            if SCALES != NV && job.is_e5m2 != 0 {
                for turn in 0..TURNS {
                    words[turn] = widened::<SCALES>(job, codes[turn], scales[turn], true);
                }
            } else {
                for turn in 0..TURNS {
                    words[turn] = widened::<SCALES>(job, codes[turn], scales[turn], false);
                }
            }
            for turn in 0..TURNS {
                let to = to.wrapping_add(u64::from(below(turn)).wrapping_mul(job.to.strides_bytes[1]));
                vector::store_four_if(exists[turn], to, words[turn]);
            }
        } else if col < job.cols {
            rolled!(index in TURNS as u32 * SPAN => {
                let (row, col) = (top + index / SPAN * SWEEP_ROWS, col + index % SPAN);
                let exists = (row < job.rows) & (col < job.cols);
                let byte = memory::load_global_if(exists, job.data.at(plane, row, col / per_byte) as *const u8);
                let scale = load_scale::<SCALES>(job, exists, plane, row, col);
                let [word, ..] = widened::<SCALES>(job, [u32::from(byte) >> (col % per_byte * 4), 0], scale, job.is_e5m2 != 0);
                memory::store_global_if(exists, job.to.at(plane, row, col) as *mut u16, word as u16);
            });
        }
    }
}

#[inline(always)]
unsafe fn load_scale<const SCALES: u32>(job: &Job, exists: bool, plane: u32, row: u32, col: u32) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        match SCALES {
            MX => memory::load_global_if(exists, job.scales.at(plane, row, col / 32) as *const u8).into(),
            NV => memory::load_global_if(exists, job.scales.at(plane, row, col / 16) as *const u8).into(),
            _ => {
                let from = job.scales.at(plane, row >> job.tall_log, col / 128);
                memory::load_global_if(exists & (job.scales.address != 0), from as *const u32)
            }
        }
    }
}

/// Dequantises eight elements into four packed pairs of bf16.
#[inline(always)]
fn widened<const SCALES: u32>(job: &Job, codes: [u32; 2], scale: u32, is_e5m2: bool) -> [u32; 4] {
    let scale = match SCALES {
        MX => rule::from_e8m0(scale),
        NV => two_e4m3(scale as u16)[0] * 16_384.0,
        _ if job.scales.address == 0 => 1.0,
        _ => f32::from_bits(scale),
    };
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
