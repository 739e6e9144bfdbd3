//! The direct way out for a tile: through TMA.
//!
//! Each warp stores its own rows. It writes strips into a buffer in shared memory, and TMA copies them out while the
//! warp fills the next. No barrier wider than a warp is involved.

use super::claim::Claim;
use crate::element::Element;
use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, barrier, bulk, convert, hint, memory, wgmma};
use crate::parameter::{Deferred, Format};
use crate::tensor::output::Output;
use crate::tensor::tiling::{BUFFER_BYTES, Tiling};

/// The piece of a tile that a warp stores at once. The host encodes the tensor map from it.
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

    /// The widest strip that divides a tile's width.
    #[inline(always)]
    pub const fn of(tile_cols: u32, element_bytes: u32) -> Self {
        let bytes = 1 << ((tile_cols * element_bytes) | 128).trailing_zeros();
        Self { bytes, cols: bytes / element_bytes }
    }

    /// Where the swizzle puts a byte of a row.
    #[inline(always)]
    pub(crate) fn offset(self, row: u32, byte: u32) -> u32 {
        let start = row * self.bytes;
        start + (byte ^ ((start >> 7) % (self.bytes / 16)) << 4)
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// Stores elements of `Bits`' size.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_by_tma<Bits: Element>(&self, output: &Output, values: &[f32]) {
        let strip = const { StoreBox::of(T::SPEC.cols, size_of::<Bits>() as u32) };
        let (origin, across) = (self.origin(), T::SPEC.cols / strip.cols);
        let (strips, strip_bytes) = (T::LAYOUT.bands() * across, StoreBox::ROWS * strip.bytes);
        let lane = hint::opaque(lane());
        let is_whole = |row: u32| self.row_end().is_none_or(|end| row + StoreBox::ROWS <= end);
        // Groups along M may share one plane.
        let plane = if self.row_end().is_some() && output.layout.strides()[2] == 0 { 0 } else { self.plane() };
        let in_a_buffer = BUFFER_BYTES / strip_bytes;
        for round in 0..strips.div_ceil(in_a_buffer) {
            let buffer = self.consumer.staging + round % T::SPEC.buffers * BUFFER_BYTES;
            let first = round * in_a_buffer;
            let count = in_a_buffer.min(strips - first);
            let place = |index: u32| {
                let (band, step) = ((first + index) / across, (first + index) % across);
                (buffer + index * strip_bytes, origin.row + band * wgmma::ROWS, origin.col + step * strip.cols)
            };
            // SAFETY: the whole warp holds the claim and owns the buffers. The lane that issues copies waits until
            // the last ones from this buffer have read it, and the warp meets before and after writing.
            unsafe {
                if round == 0 {
                    bulk::wait_read::<0>();
                } else if round >= T::SPEC.buffers {
                    wait_for_oldest(T::SPEC.buffers);
                }
                warp::sync();
                let staged = |index: u32| (place(index).0, &values[((first + index) * strip.cols / 2) as usize..]);
                if size_of::<Bits>() == 4 {
                    for index in 0..count {
                        stage_f32(strip, lane, staged(index));
                    }
                } else if output.layout.format() == Format::F16 {
                    for index in 0..count {
                        stage_16_bit(strip, lane, staged(index), convert::pack_f16);
                    }
                } else {
                    for index in 0..count {
                        stage_16_bit(strip, lane, staged(index), convert::pack_bf16);
                    }
                }
                barrier::fence_async_proxy();
                warp::sync();
                if warp::elect() {
                    for (from, row, col) in (0..count).map(place) {
                        if is_whole(row) {
                            bulk::store(output.map, [col, row, plane], from);
                        }
                    }
                    bulk::commit();
                }
                for index in 0..count {
                    if !is_whole(place(index).1) {
                        self.store_partial_strip::<Bits>(output.layout, strip, place(index));
                    }
                }
            }
        }
    }

    /// Copies out a staged strip in which a group ends. TMA would write on into the next group.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, once it has met after staging the strip. The output is mapped.
    #[inline(always)]
    #[track_caller]
    unsafe fn store_partial_strip<Bits>(
        &self,
        layout: Deferred,
        strip: StoreBox,
        (from, top, left): (SharedAddr, u32, u32),
    ) {
        const CHUNK_BYTES: u32 = 16;
        let (row_chunks, size) = (strip.bytes / CHUNK_BYTES, size_of::<Bits>() as u32);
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
                let values = memory::load_shared_vector(from + strip.offset(line, byte));
                memory::store_global_vector_if((row < rows) & (col < cols), to, values);
            }
        }
    }
}

/// Waits until the oldest of so many buffers has been read. The instruction takes only a literal.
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
pub(crate) unsafe fn stage_f32(strip: StoreBox, lane: u32, (buffer, values): (SharedAddr, &[f32])) {
    for pair in 0..strip.cols / 4 {
        let (row, col) = (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
        let first = 2 * pair as usize;
        // SAFETY: the caller owns the buffer.
        unsafe { memory::store_shared_pair(buffer + strip.offset(row, 4 * col), [values[first], values[first + 1]]) };
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage_16_bit(
    strip: StoreBox,
    lane: u32,
    (buffer, values): (SharedAddr, &[f32]),
    pack: impl Fn(f32, f32) -> u32,
) {
    for square in 0..strip.cols / 16 {
        let pair = |index: usize| pack(values[8 * square as usize + index], values[8 * square as usize + index + 1]);
        let row = buffer + strip.offset(lane % 16, 32 * square + lane / 16 * 16);
        // SAFETY: the caller's whole warp owns the buffer.
        unsafe { memory::store_matrices(row, [pair(0), pair(2), pair(4), pair(6)]) };
    }
}
