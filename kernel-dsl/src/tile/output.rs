//! Output matrices, and the staged store of a tile.
//!
//! Each warp stores its own rows, a strip at a time: it writes strips into a buffer in shared memory, and TMA copies
//! them out while the warp fills the next. No barrier wider than a warp is involved.

use core::marker::PhantomData;
use core::ops::Deref;

use super::block::{Consumer, lane, prefetch};
use super::fragments::{Fragments, Position};
use super::schedule::Work;
use super::tiling::Tiling;
use crate::Element;
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::{SharedAddr, barrier, convert, hint, memory, warp, wgmma};
use crate::parameter::{Kind, OutputFormat, OutputLayout, Parameter, Reader};

pub(super) const BUFFER_BYTES: u32 = Strip::ROWS * 128;

/// A matrix that tiles are stored into. Each launch chooses its strides and its type: `f32`, `f16` or `bf16`.
pub struct Output {
    map: TensorMap,
    layout: OutputLayout,
}

impl Parameter for Output {
    const KIND: Kind = Kind::Output;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (map, layout) = words.output();
        if layout.mapped {
            prefetch(map);
        }
        Self { map, layout }
    }
}

impl Output {
    /// A second handle, for a claim. It is private, so that an output has only one schedule.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        Self { ..*self }
    }
}

/// The piece of a tile that a warp stores at once. The host encodes the tensor map from it.
#[derive(Clone, Copy)]
pub struct Strip {
    /// The width in bytes, which is also the swizzle.
    pub bytes: u32,
    /// The width in elements.
    pub cols: u32,
}

impl Strip {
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
    fn offset(self, row: u32, byte: u32) -> u32 {
        let start = row * self.bytes;
        start + (byte ^ ((start >> 7) % (self.bytes / 16)) << 4)
    }
}

/// The right and the duty to store one tile of the output. Only a task makes one, and only once.
#[must_use = "this tile of the output is written only by `store`"]
pub struct Claim<'a, T> {
    pub(super) work: Work,
    pub(super) output: Output,
    /// A copy: behind a reference, it would be kept in local memory.
    pub(super) consumer: Consumer<T>,
    pub(super) role: PhantomData<&'a Consumer<T>>,
}

impl<T> Deref for Claim<'_, T> {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        &self.work
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// The consumer that holds it.
    #[inline(always)]
    pub fn consumer(&self) -> &Consumer<T> {
        &self.consumer
    }

    #[inline(always)]
    fn origin(&self) -> Position {
        Position { row: self.row() + self.consumer.first_warp_row(), col: self.col() }
    }

    #[inline(always)]
    pub(super) fn fragments(&self, values: T::Sums) -> Fragments<T> {
        Fragments { values, origin: self.origin(), shape: self.output.layout.shape }
    }

    /// Rounds the values to the output's type and stores them, without what lies beyond its edges.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, values: Fragments<T>) {
        self.store_beside(&self.output, &values);
    }

    /// Stores the same tile of another output, such as a saved pre-activation.
    #[inline(always)]
    #[track_caller]
    pub fn store_beside(&self, output: &Output, values: &Fragments<T>) {
        if output.layout.format == OutputFormat::F32 {
            self.store_strips::<u32>(output, values.values.as_ref());
        } else {
            self.store_strips::<u16>(output, values.values.as_ref());
        }
    }

    /// Stores elements of `Bits`' size.
    #[inline(always)]
    #[track_caller]
    fn store_strips<Bits: Element>(&self, output: &Output, values: &[f32]) {
        let strip = const { Strip::of(T::SPEC.cols, size_of::<Bits>() as u32) };
        let (origin, across) = (self.origin(), T::SPEC.cols / strip.cols);
        let (strips, strip_bytes) = (T::SPEC.bands() * across, Strip::ROWS * strip.bytes);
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
                        stage_f32(strip, staged(index));
                    }
                } else if output.layout.format == OutputFormat::F16 {
                    for index in 0..count {
                        stage_16_bit(strip, staged(index), convert::pack_f16);
                    }
                } else {
                    for index in 0..count {
                        stage_16_bit(strip, staged(index), convert::pack_bf16);
                    }
                }
                barrier::fence_async_proxy();
                warp::sync();
                if !output.layout.mapped {
                    for (from, row, col) in (0..count).map(place) {
                        copy_out::<Bits>(strip, from, &output.layout, [self.plane(), row, col]);
                    }
                } else if warp::elect() {
                    for (from, row, col) in (0..count).map(place) {
                        bulk::store(output.map, [col, row, self.plane()], from);
                    }
                    bulk::commit();
                }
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
unsafe fn stage_f32(strip: Strip, (buffer, values): (SharedAddr, &[f32])) {
    for pair in 0..strip.cols / 4 {
        let (row, col) = (lane() / 4 + pair % 2 * 8, pair / 2 * 8 + lane() % 4 * 2);
        let first = 2 * pair as usize;
        // SAFETY: the caller owns the buffer.
        unsafe { memory::store_shared_pair(buffer + strip.offset(row, 4 * col), [values[first], values[first + 1]]) };
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage_16_bit(strip: Strip, (buffer, values): (SharedAddr, &[f32]), pack: impl Fn(f32, f32) -> u32) {
    for square in 0..strip.cols / 16 {
        let pair = |index: usize| pack(values[8 * square as usize + index], values[8 * square as usize + index + 1]);
        let row = buffer + strip.offset(lane() % 16, 32 * square + lane() / 16 * 16);
        // SAFETY: the caller's whole warp owns the buffer.
        unsafe { memory::store_matrices(row, [pair(0), pair(2), pair(4), pair(6)]) };
    }
}

/// Copies a staged strip to an output that TMA cannot describe, such as one with unaligned rows.
///
/// No lane branches by itself here: ptxas would then treat the whole loop over tiles as divergent.
#[inline(always)]
#[track_caller]
unsafe fn copy_out<Bits: Element>(
    strip: Strip,
    buffer: SharedAddr,
    layout: &OutputLayout,
    [plane, row, col]: [u32; 3],
) {
    let [row_stride, col_stride, plane_stride] = layout.strides;
    let (lane, size) = (hint::opaque(lane()), size_of::<Bits>() as u32);
    let first = u64::from(plane) * plane_stride + u64::from(row) * row_stride + u64::from(col + lane) * col_stride;
    let mut to = (layout.address as *mut Bits).wrapping_add(first as usize);
    for strip_row in 0..hint::opaque(layout.shape[0].saturating_sub(row).min(Strip::ROWS)) {
        hint::keep_loop_rolled();
        for skipped in (0..strip.cols.div_ceil(warp::LANES)).map(|pass| pass * warp::LANES) {
            let strip_col = skipped + lane;
            let inside = (strip_col < strip.cols) & (col + strip_col < layout.shape[1]);
            // SAFETY: the load stays in the buffer. What is stored is inside the output, and the claim covers it.
            unsafe {
                let value: Bits = memory::load_shared(buffer + strip.offset(strip_row, strip_col % strip.cols * size));
                memory::store_global_if(inside, to.wrapping_add((u64::from(skipped) * col_stride) as usize), value);
            }
        }
        to = to.wrapping_add(row_stride as usize);
    }
}
