//! Writes an NVFP4 copy of a tile. This is compute-bound, so work common to a thread's segments is done once.

use tilewright_dsl::instruction::{hint, memory, special, vector};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, SharedArray};

use super::fp4;
use super::job::Job;
use super::line::{Line, lanes_max};
use super::rng::Rng;
use super::rule::NvScale;
use super::segment::{LEN, Segment, array, nan_if_infinite, two_fp8};
use super::tile::{self, SIDE, THREADS, TURN_LINES, Tile, rolled};

/// The distance, in 16-value scale blocks, from a thread's first segment to its second.
const BLOCKS_APART: u32 = SIDE / 2 / LEN as u32;

/// The register limit for four blocks per SM. A block issues no loads while it rounds, so other blocks must.
const FOUR_BLOCKS_AN_SM: u32 = 65_536 / (4 * THREADS);

/// The number of non-negative e4m3 codes.
const STORED_SCALES: u32 = 128;

/// A table of [`NvScale::factor`] for every e4m3 block scale, for both copies. A lookup is faster than a division.
#[derive(Clone, Copy)]
pub(super) struct Factors(SharedArray<f32, { 2 * STORED_SCALES as usize }>);

impl Factors {
    /// # Safety
    ///
    /// The whole block makes this call, and a barrier separates it from any read of the table.
    #[inline(always)]
    pub unsafe fn fill(shared: &mut SharedMemory, of_copy: impl Fn(u32) -> NvScale) -> Self {
        const { assert!(THREADS == 2 * STORED_SCALES) };
        let (table, thread) = (shared.array(), thread::thread_idx_x());
        // SAFETY: each thread has its own element.
        unsafe { table.write(thread, of_copy(thread / STORED_SCALES).factor((thread % STORED_SCALES) as u8)) };
        Self(table)
    }
}

/// `call` is the quantiser's call count, which goes into the RNG counter.
///
/// # Safety
///
/// The whole block makes this call, after a barrier that follows the tile's load. The target's `data` and `scales` are
/// valid for the whole copy, or `data` is 0.
#[inline(always)]
pub(super) unsafe fn write_copy<T: Float>(
    job: &Job,
    tile: Tile<T>,
    is_column: bool,
    nv: NvScale,
    factors: Factors,
    call: u32,
) {
    if const { special::has_fp8() && matches!(T::DTYPE, DType::BF16) } {
        hint::limit_registers::<FOUR_BLOCKS_AN_SM>();
    }
    if job.targets[usize::from(is_column)].data == 0 {
        return;
    }
    // SAFETY: the caller's promise. Each segment has one writer.
    unsafe {
        let mut of_squares = [0; 2];
        if job.has_squares != 0 {
            let lines = [tile::line(0), tile::line(1)];
            let amax = |turn: usize, half| tile.segment(is_column, lines[turn], half).amax();
            of_squares = array(|half| lanes_max(amax(0, half).max(amax(1, half)), [4, 8, 16]));
        }
        let first = Line::new(job, tile, is_column, tile::line(0));
        let (target, block) = (first.target, first.starts[0] / LEN as u32);
        // The line strides of the codes and scales are under 2^31 bytes, so 32-bit factors suffice.
        let times = |count: u32, stride_bytes: u64| u64::from(count) * u64::from(stride_bytes as u32);
        let ([data_plane, data_line], [scale_plane, scale_line, scale_block]) =
            (target.data_strides_bytes, target.scale_strides_bytes);
        let mut data = target.data
            + u64::from(tile.plane) * data_plane
            + u64::from(first.starts[0] / 2)
            + times(first.number, data_line);
        let mut scales = target.scales
            + u64::from(tile.plane) * scale_plane
            + times(first.number, scale_line)
            + times(block, scale_block);
        let mut rng = Rng::default();
        if job.is_stochastic != 0 {
            rng = Rng::draw([block | target.stream, first.number, tile.plane, call], &job.keys);
        }
        let top = tile::line(0);
        let scale_blocks = |amax: [f32; 2]| {
            let stored = two_fp8::<false>(nan_if_infinite(amax[0]) * nv.sixth, nan_if_infinite(amax[1]) * nv.sixth);
            let code = |half: usize| u32::from(stored) >> (8 * half) & (STORED_SCALES - 1);
            array(|half| (code(half) as u8, factors.0.read(u32::from(is_column) * STORED_SCALES + code(half))))
        };
        rolled!(turn in 2 => {
            // Stops the compiler from recomputing each address from scratch.
            (data, scales) = (hint::opaque_wide(data), hint::opaque_wide(scales));
            let within = top + turn * TURN_LINES;
            let (line, segment) = (Line::new(job, tile, is_column, within), |half| tile.segment(is_column, within, half));
            let widened = |half| Segment::<f32>::of_values(segment(half).values());
            let to = if target.has_tiled_scales() {
                [data, line.microscale(block), line.microscale(block + BLOCKS_APART)]
            } else {
                [data, scales, scales + times(BLOCKS_APART, scale_block)]
            };
            match T::DTYPE {
                DType::F16 => write_segments(&line, [widened(0), widened(1)], of_squares, scale_blocks, rng, to),
                _ => write_segments(&line, [segment(0), segment(1)], of_squares, scale_blocks, rng, to),
            }
            (data, scales) = (data + times(TURN_LINES, data_line), scales + times(TURN_LINES, scale_line));
            rng.end_turn();
        });
    }
}

/// Quantises and stores both segments together, so that each branch is taken once. `data` is the first one's address.
#[inline(always)]
unsafe fn write_segments<T: Float>(
    line: &Line<'_>,
    mut segments: [Segment<T>; 2],
    of_squares: [u32; 2],
    scale_blocks: impl Fn([f32; 2]) -> [(u8, f32); 2],
    rng: Rng,
    [data, scales @ ..]: [u64; 3],
) {
    if line.target.transforms != 0 {
        segments = [fp4::transform(segments[0]), fp4::transform(segments[1])];
    }
    let amax = if line.job.has_squares != 0 { of_squares } else { Segment::both_amax(segments) };
    let amax: [f32; 2] = array(|half| f32::from_bits(amax[half]));
    // SAFETY: only this thread writes these two scale blocks.
    unsafe {
        let blocks = scale_blocks(amax);
        let factors: [f32; 2] = array(|half| {
            memory::store_global_if(line.exists[half], scales[half] as *mut u8, blocks[half].0);
            blocks[half].1
        });
        let codes: [[u32; 2]; 2] = if line.job.is_stochastic != 0 {
            array(|half| fp4::stochastic(segments[half].pinned(), factors[half], |pair| rng.pair(8 * half + pair)))
        } else if fp4::is_ordinary(amax[0], factors[0]) & fp4::is_ordinary(amax[1], factors[1]) {
            array(|half| fp4::nearest_ordinary(segments[half].pinned(), factors[half]))
        } else {
            array(|half| fp4::nearest(segments[half].pinned(), factors[half]))
        };
        vector::store_two_if(line.exists[0], data, codes[0]);
        vector::store_two_if(line.exists[1], data + u64::from(SIDE / 4), codes[1]);
    }
}
