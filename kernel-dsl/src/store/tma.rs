//! The TMA store.
//!
//! Each warp stores its own rows. It writes boxes to a staging buffer in shared memory, and TMA copies them out while
//! the warp fills the next buffer. No barrier wider than a warp is involved.

use super::claim::Claim;
use crate::element::Element;
use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, barrier, bulk, convert, hint, memory, wgmma};
use crate::parameter::{Deferred, Format};
use crate::tensor::output::Output;
use crate::tensor::tiling::{BUFFER_BYTES, Tiling};

/// The TMA box in which a warp stores a tile. The host encodes the tensor map from it.
#[derive(Clone, Copy)]
pub struct StoreBox {
    /// The width in bytes, which is also the swizzle.
    pub bytes: u32,
    /// The width in elements.
    pub cols: u32,
}

impl StoreBox {
    /// The rows that a warp holds of each band.
    pub const ROWS: u32 = 16;

    /// The widest box, up to 128 bytes, that divides a tile's width.
    #[inline(always)]
    pub const fn of(tile_cols: u32, element_bytes: u32) -> Self {
        let bytes = 1 << ((tile_cols * element_bytes) | 128).trailing_zeros();
        Self { bytes, cols: bytes / element_bytes }
    }

    /// The offset in the swizzled box of a row's `byte`.
    #[inline(always)]
    pub(crate) fn offset(self, row: u32, byte: u32) -> u32 {
        let start = row * self.bytes;
        start + (byte ^ ((start >> 7) % (self.bytes / 16)) << 4)
    }
}

/// Adding a value of at least this magnitude, 2^-100, never gives a subnormal, and any subnormal is lost in its rounding.
const LEAST_ADDEND: f32 = f32::from_bits((127 - 100) << 23);

impl<T: Tiling> Claim<'_, T> {
    /// Whether `matrix` is the output itself, and TMA can add `values` to it with the bits of an ordinary addition.
    ///
    /// The L2 then does the addition, and the warp need not wait for the old values.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn can_add_by_tma(&self, matrix: Deferred, values: &[f32]) -> bool {
        let output = self.output.layout;
        let is_same = (0..4).fold(true, |is_same, word| is_same & (matrix.word(word) == output.word(word)));
        if T::LAYOUT.is_transposed()
            || self.row_end().is_some()
            || !(is_same & output.is_mapped() & (output.format() == Format::F32))
        {
            return false;
        }
        let mut least = [f32::INFINITY; 4];
        for (index, value) in values.iter().enumerate() {
            least[index % 4] = least[index % 4].min(value.abs());
        }
        let is_tiny = least[0].min(least[1]).min(least[2].min(least[3])) < LEAST_ADDEND;
        // SAFETY: the whole warp holds the claim.
        unsafe { warp::sum(is_tiny.into()) == 0 }
    }

    /// Stores the tile to an output whose elements have the size of `Bits`, or with `ADDS` adds it to that output.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_by_tma<Bits: Element, const ADDS: bool>(&self, output: &Output, values: &[f32]) {
        let shape = const { StoreBox::of(T::SPEC.cols, size_of::<Bits>() as u32) };
        let (origin, across) = (self.origin(), T::SPEC.cols / shape.cols);
        let (boxes, box_bytes) = (T::LAYOUT.bands() * across, StoreBox::ROWS * shape.bytes);
        let lane = hint::opaque(lane());
        let is_whole = |row: u32| self.row_end().is_none_or(|end| row + StoreBox::ROWS <= end);
        // Groups along M may share one output matrix, whose batch stride is then 0.
        let batch = if self.row_end().is_some() && output.layout.strides()[2] == 0 { 0 } else { self.plane() };
        // Each round costs a fence, so a tile that fits the buffers takes one round.
        let fits = boxes * box_bytes <= T::SPEC.buffers * BUFFER_BYTES;
        let boxes_per_buffer = if fits { boxes } else { BUFFER_BYTES / box_bytes };
        for round in 0..boxes.div_ceil(boxes_per_buffer) {
            let buffer = self.consumer.staging + round % T::SPEC.buffers * BUFFER_BYTES;
            let first = round * boxes_per_buffer;
            let count = boxes_per_buffer.min(boxes - first);
            let place = |index: u32| {
                let (band, step) = ((first + index) / across, (first + index) % across);
                (buffer + index * box_bytes, origin.row + band * wgmma::ROWS, origin.col + step * shape.cols)
            };
            // SAFETY: the whole warp holds the claim and owns the buffers. The issuing lane waits until earlier TMA
            // stores have read this buffer, and the warp synchronises before and after writing it.
            unsafe {
                if round == 0 {
                    bulk::wait_read::<0>();
                } else if round >= T::SPEC.buffers {
                    wait_for_oldest(T::SPEC.buffers);
                }
                warp::sync();
                let staged = |index: u32| (place(index).0, &values[((first + index) * shape.cols / 2) as usize..]);
                if size_of::<Bits>() == 4 {
                    for index in 0..count {
                        stage_f32(shape, lane, staged(index));
                    }
                } else if output.layout.format() == Format::F16 {
                    for index in 0..count {
                        stage_16_bit(shape, lane, staged(index), convert::pack_f16);
                    }
                } else {
                    for index in 0..count {
                        stage_16_bit(shape, lane, staged(index), convert::pack_bf16);
                    }
                }
                barrier::fence_async_proxy();
                warp::sync();
                if warp::elect() {
                    for (from, row, col) in (0..count).map(place) {
                        if ADDS {
                            bulk::add(output.map, [col, row, batch], from);
                        } else if is_whole(row) {
                            bulk::store(output.map, [col, row, batch], from);
                        }
                    }
                    bulk::commit();
                }
                for index in 0..count {
                    if !is_whole(place(index).1) {
                        self.store_partial_box::<Bits>(output.layout, shape, place(index));
                    }
                }
            }
        }
    }

    /// Stores a staged box in which a group ends, with ordinary stores. TMA would write on into the next group.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, and has synchronised since staging the box. The output has a tensor map.
    #[inline(always)]
    #[track_caller]
    unsafe fn store_partial_box<Bits>(
        &self,
        layout: Deferred,
        shape: StoreBox,
        (from, top, left): (SharedAddr, u32, u32),
    ) {
        const CHUNK_BYTES: u32 = 16;
        let (row_chunks, size) = (shape.bytes / CHUNK_BYTES, size_of::<Bits>() as u32);
        for pass in 0..hint::opaque(StoreBox::ROWS * row_chunks / warp::LANES) {
            hint::keep_loop_rolled();
            let ([row_stride, _, batch_stride], [rows, cols]) = (layout.strides(), self.bounds(layout));
            let chunk = hint::opaque(pass) * warp::LANES + hint::opaque(lane());
            let (line, byte) = (chunk / row_chunks, chunk % row_chunks * CHUNK_BYTES);
            let (row, col) = (top + line, left + byte / size);
            let element = u64::from(self.plane()) * batch_stride + u64::from(row) * row_stride + u64::from(col);
            let to = (layout.address() + element * u64::from(size)) as *mut [f32; 4];
            // SAFETY: a mapped output's rows are whole, aligned chunks, and the claim covers those that are inside.
            unsafe {
                let values = memory::load_shared_vector(from + shape.offset(line, byte));
                memory::store_global_vector_if((row < rows) & (col < cols), to, values);
            }
        }
    }
}

/// Waits until TMA has read the oldest of `buffers` staging buffers. The instruction takes only an immediate.
#[inline(always)]
#[track_caller]
fn wait_for_oldest(buffers: u32) {
    match buffers {
        1 => bulk::wait_read::<0>(),
        2 => bulk::wait_read::<1>(),
        3 => bulk::wait_read::<2>(),
        _ => bulk::wait_read::<3>(),
    }
}

#[inline(always)]
#[track_caller]
pub(crate) unsafe fn stage_f32(shape: StoreBox, lane: u32, (buffer, values): (SharedAddr, &[f32])) {
    for pair in 0..shape.cols / 4 {
        let (row, col) = (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
        let first = 2 * pair as usize;
        // SAFETY: the caller owns the buffer.
        unsafe { memory::store_shared_pair(buffer + shape.offset(row, 4 * col), [values[first], values[first + 1]]) };
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage_16_bit(
    shape: StoreBox,
    lane: u32,
    (buffer, values): (SharedAddr, &[f32]),
    pack: impl Fn(f32, f32) -> u32,
) {
    for square in 0..shape.cols / 16 {
        let pair = |index: usize| pack(values[8 * square as usize + index], values[8 * square as usize + index + 1]);
        let row = buffer + shape.offset(lane % 16, 32 * square + lane / 16 * 16);
        // SAFETY: the caller's whole warp owns the buffer.
        unsafe { memory::store_matrices(row, [pair(0), pair(2), pair(4), pair(6)]) };
    }
}
