//! Output matrices, and the staged store of a tile.
//!
//! Each warp stores its own rows, a strip at a time: it writes the strip into shared memory, and TMA copies it out
//! while the warp writes the next. No barrier wider than a warp is involved.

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

const BUFFER_BYTES: u32 = Strip::ROWS * 128;
const BUFFERS: u32 = 2;
pub(super) const WARP_STAGING_BYTES: u32 = BUFFERS * BUFFER_BYTES;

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

/// The right and the duty to store one tile of the output. Only a schedule makes one, and only once.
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
        // SAFETY: the whole warp holds the claim. Unless it meets here, ptxas treats the loop over tiles as divergent.
        unsafe { warp::sync() };
    }

    /// Stores elements of `Bits`' size.
    #[inline(always)]
    #[track_caller]
    fn store_strips<Bits: Element>(&self, output: &Output, values: &[f32]) {
        let strip = const { Strip::of(T::SPEC.cols, size_of::<Bits>() as u32) };
        let (origin, across) = (self.origin(), T::SPEC.cols / strip.cols);
        for index in 0..T::SPEC.bands() * across {
            let buffer = self.consumer.staging + index % BUFFERS * BUFFER_BYTES;
            let values = &values[(index * strip.cols / 2) as usize..][..strip.cols as usize / 2];
            let (row, col) = (origin.row + index / across * wgmma::ROWS, origin.col + index % across * strip.cols);
            // SAFETY: the whole warp holds the claim and owns the buffers. The lane that issues copies waits until
            // the last one from this buffer has read it, and the warp meets before and after writing.
            unsafe {
                if index == 0 {
                    bulk::wait_read::<0>();
                } else if index >= BUFFERS {
                    bulk::wait_read::<{ BUFFERS - 1 }>();
                }
                warp::sync();
                if size_of::<Bits>() == 4 {
                    stage_f32(strip, buffer, values);
                } else if output.layout.format == OutputFormat::F16 {
                    stage_16_bit(strip, buffer, values, convert::pack_f16);
                } else {
                    stage_16_bit(strip, buffer, values, convert::pack_bf16);
                }
                barrier::fence_async_proxy();
                warp::sync();
                if !output.layout.mapped {
                    copy_out::<Bits>(strip, buffer, &output.layout, [row, col]);
                } else if warp::elect() {
                    bulk::store(output.map, [col, row, 0], buffer);
                    bulk::commit();
                }
            }
        }
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage_f32(strip: Strip, buffer: SharedAddr, values: &[f32]) {
    for pair in 0..strip.cols / 4 {
        let (row, col) = (lane() / 4 + pair % 2 * 8, pair / 2 * 8 + lane() % 4 * 2);
        let first = 2 * pair as usize;
        // SAFETY: the caller owns the buffer.
        unsafe { memory::store_shared_pair(buffer + strip.offset(row, 4 * col), [values[first], values[first + 1]]) };
    }
}

#[inline(always)]
#[track_caller]
unsafe fn stage_16_bit(strip: Strip, buffer: SharedAddr, values: &[f32], pack: impl Fn(f32, f32) -> u32) {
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
unsafe fn copy_out<Bits: Element>(strip: Strip, buffer: SharedAddr, layout: &OutputLayout, [row, col]: [u32; 2]) {
    let [row_stride, col_stride] = layout.strides;
    let (lane, size) = (hint::opaque(lane()), size_of::<Bits>() as u32);
    let first = u64::from(row) * row_stride + u64::from(col + lane) * col_stride;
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
