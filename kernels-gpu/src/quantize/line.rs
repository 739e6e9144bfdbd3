//! Writes a thread's share of one line of an fp8 copy, with its block scales.

use tilewright_dsl::instruction::{memory, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::microscales::scale_offset;

use super::job::{Job, Target};
use super::rule;
use super::segment::{Segment, array};
use super::tile::{self, SIDE, Tile};

/// The maximum of `value` over the lanes whose indices differ only in `bits`.
#[inline(always)]
pub(super) unsafe fn lanes_max<const N: usize>(mut value: u32, bits: [u32; N]) -> u32 {
    for &bit in &bits {
        // SAFETY: the caller guarantees that the whole warp makes this call.
        value = value.max(unsafe { warp::shuffle_xor(value, bit) });
    }
    value
}

/// The destination of a thread's two segments. The `write_*` methods need the whole warp, and valid target addresses.
pub(super) struct Line<'a> {
    pub job: &'a Job,
    pub target: &'a Target,
    plane: u32,
    pub number: u32,
    pub starts: [u32; 2],
    pub exists: [bool; 2],
}

impl<'a> Line<'a> {
    #[inline(always)]
    pub fn new<T>(job: &'a Job, tile: Tile<T>, is_column: bool, within: u32) -> Self {
        let (axis, [_, rows, cols]) = (usize::from(is_column), job.source.extents);
        // A piece is padded to a whole tile in the columnwise copy.
        let padded_rows = if job.source.pieces != 0 { u32::MAX } else { rows };
        let (lines, first, len) =
            if is_column { (cols, tile.padded_row, padded_rows) } else { (tile.rows_end, tile.corner[1], cols) };
        let number = tile.corner[axis] + within;
        let starts = array(|half| first + tile::segment_start(half));
        let exists = array(|half| (number < lines) & (starts[half] < len));
        Self { job, target: &job.targets[axis], plane: tile.plane, number, starts, exists }
    }

    #[inline(always)]
    fn data(&self, half: usize) -> u64 {
        let [plane_bytes, line_bytes] = self.target.data_strides_bytes;
        let line = self.target.data + u64::from(self.plane) * plane_bytes + u64::from(self.number) * line_bytes;
        line + u64::from(self.starts[0]) + u64::from(half as u32 * SIDE / 2)
    }

    #[inline(always)]
    fn scale(&self, line: u32, block: u32) -> u64 {
        let [planes, lines, blocks] = self.target.scale_strides_bytes;
        self.target.scales + u64::from(self.plane) * planes + u64::from(line) * lines + u64::from(block) * blocks
    }

    /// `amax` is an upper bound on the segments' magnitudes, as `f32` bits.
    #[inline(always)]
    pub unsafe fn write_fp8<T: Float>(&self, mut segments: [Segment<T>; 2], scales: [f32; 2], amax: u32) {
        if amax >= f32::INFINITY.to_bits() {
            segments = [segments[0].without_infinities(), segments[1].without_infinities()];
        }
        let words = if self.job.is_e5m2 != 0 {
            [segments[0].to_fp8::<true>(scales[0]), segments[1].to_fp8::<true>(scales[1])]
        } else {
            [segments[0].to_fp8::<false>(scales[0]), segments[1].to_fp8::<false>(scales[1])]
        };
        // SAFETY: only this thread writes these segments.
        unsafe {
            vector::store_four_if(self.exists[0], self.data(0), words[0]);
            vector::store_four_if(self.exists[1], self.data(1), words[1]);
        }
    }

    #[inline(always)]
    pub unsafe fn write_block<T: Float>(&self, segments: [Segment<T>; 2], of_square: f32, mut amax: u32) {
        // SAFETY: only the thread that holds a scale block's first value stores its scale.
        unsafe {
            let (scale, line, is_top) = if self.job.has_squares != 0 {
                (of_square, self.number / SIDE, self.number.is_multiple_of(SIDE))
            } else {
                amax = lanes_max(segments[0].amax().max(segments[1].amax()), [1, 2]);
                (self.job.scale(f32::from_bits(amax)), self.number, true)
            };
            let stores = self.exists[0] & is_top & self.starts[0].is_multiple_of(SIDE);
            memory::store_global_if(stores, self.scale(line, self.starts[0] / SIDE) as *mut f32, 1.0 / scale);
            self.write_fp8(segments, [scale; 2], amax);
        }
    }

    /// The address of this line's one-byte scale for `block`.
    #[inline(always)]
    pub fn microscale(&self, block: u32) -> u64 {
        let [planes, bands, _] = self.target.scale_strides_bytes;
        if self.target.has_tiled_scales() {
            self.target.scales + u64::from(self.plane) * planes + scale_offset(self.number, block, bands)
        } else {
            self.scale(self.number, block)
        }
    }

    #[inline(always)]
    pub unsafe fn write_mx<T: Float>(&self, segments: [Segment<T>; 2]) {
        let inverse_largest = if self.job.is_e5m2 != 0 { 1.0 / 57_344.0 } else { 1.0 / 448.0 };
        let (mut scales, mut most) = ([0.0; 2], 0);
        // SAFETY: only the thread that holds a scale block's first value stores its scale.
        unsafe {
            for (half, scale) in scales.iter_mut().enumerate() {
                let amax = lanes_max(segments[half].amax(), [1]);
                let exponent = rule::mx_exponent(f32::from_bits(amax), inverse_largest);
                most = most.max(amax);
                let stores = self.exists[half] & self.starts[half].is_multiple_of(32);
                let to = self.microscale(self.starts[half] / 32);
                memory::store_global_if(stores, to as *mut u8, exponent as u8);
                *scale = rule::mx_scale(exponent);
            }
            self.write_fp8(segments, scales, most);
        }
    }
}
