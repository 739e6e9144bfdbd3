//! How a stage is filled without TMA: each of the producer's threads copies chunks of 16 bytes into the same layout.

use super::tma::{OperandBox, Source};
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, copy, hint, special};
use crate::tensor::map::PlainMap;
use crate::tensor::tiling::K_BLOCK_BYTES;

pub(super) const LINE_CHUNKS: u32 = K_BLOCK_BYTES / copy::BYTES;
/// The 128-byte lines that the producer warpgroup copies with one `cp.async`.
pub(super) const PASS_LINES: u32 = WARPGROUP_THREADS / LINE_CHUNKS;

/// The byte offset of a line's 16-byte `chunk` in the 128-byte swizzle.
#[inline(always)]
pub(crate) fn swizzled(line: u32, chunk: u32) -> u32 {
    line * K_BLOCK_BYTES + (chunk ^ (line % LINE_CHUNKS)) * copy::BYTES
}

/// The copies of one operand's tile, as each of the producer's threads sees them.
#[derive(Clone, Copy)]
pub(crate) struct TileCopy {
    boxes: OperandBox,
    plain: PlainMap,
    to: SharedAddr,
    /// The tile's first element: along the contiguous axis, along the other, and along the batch.
    corner: [u32; 3],
    panels: u32,
    panel_lines: u32,
}

impl OperandBox {
    #[inline(always)]
    pub(crate) fn tile_copy(self, from: Source, to: SharedAddr) -> TileCopy {
        let [k, batch] = self.k_and_batch(from);
        let (corner, panels, panel_lines) = if self.k_major {
            ([k, from.start, batch], 1, self.extent)
        } else {
            ([from.start, k, batch], self.extent / self.depth, self.depth)
        };
        TileCopy { boxes: self, plain: from.plain, to, corner, panels, panel_lines }
    }

    /// Starts this thread's copies of a tile. What lies beyond the matrix becomes zero.
    ///
    /// # Safety
    ///
    /// The caller is one of the producer's threads, which own the stage.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn copy(self, from: Source, to: SharedAddr) {
        let copy = self.tile_copy(from, to);
        // SAFETY: the caller owns the stage.
        unsafe { if copy.is_inside() { copy.start_inside_if(true) } else { copy.start_at_edge() } }
    }
}

impl TileCopy {
    /// The lines of the matrix, of which there are none beyond the batch.
    #[inline(always)]
    fn lines(&self) -> u32 {
        if self.corner[2] < self.plain.dims[2] { self.plain.dims[1] } else { 0 }
    }

    /// Whether the whole tile lies inside the matrix.
    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        let ([left, top, _], lines) = (self.corner, self.lines());
        (self.panels * self.boxes.depth <= self.plain.dims[0].saturating_sub(left))
            & (top < lines)
            & (top.wrapping_add(self.panel_lines) <= lines)
    }

    /// A thread's first chunk: its line, its place along that, and its address in the stage and in the matrix.
    #[inline(always)]
    fn first_chunk(&self, thread: u32) -> (u32, u32, SharedAddr, u64) {
        let (PlainMap { address, strides_bytes: [pitch, batch_pitch], .. }, depth) = (self.plain, self.boxes.depth);
        let ([left, top, batch], line, chunk) = (self.corner, thread / LINE_CHUNKS, thread % LINE_CHUNKS);
        let (in_matrix, along) = (top.wrapping_add(line), left + chunk * (depth / LINE_CHUNKS));
        // The last stage of a group along K may start at a negative line.
        let source = (address + u64::from(batch) * batch_pitch + u64::from(along) * u64::from(K_BLOCK_BYTES / depth))
            .wrapping_add_signed(i64::from(in_matrix as i32) * pitch as i64);
        (in_matrix, along, self.to + swizzled(line, chunk), source)
    }

    #[inline(always)]
    fn staged(&self, first: SharedAddr, panel: u32, pass: u32) -> SharedAddr {
        first + (panel * self.panel_lines + pass * PASS_LINES) * K_BLOCK_BYTES
    }

    /// Starts the copies if `condition` holds, without a branch.
    ///
    /// # Safety
    ///
    /// The caller owns the stage, and `condition` implies [`is_inside`](Self::is_inside).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_inside_if(&self, condition: bool) {
        let (_, _, to, mut source) = self.first_chunk(special::thread_idx_x());
        for pass in 0..self.panel_lines / PASS_LINES {
            // Otherwise each pass's address would be kept in registers from stage to stage.
            source = hint::opaque_wide(source);
            for panel in 0..self.panels {
                let from = source.wrapping_add(u64::from(panel * K_BLOCK_BYTES));
                // SAFETY: if it copies, the whole tile lies inside the matrix.
                unsafe { copy::start_if(condition, self.staged(to, panel, pass), from as *const u8) };
            }
            source = source.wrapping_add(u64::from(PASS_LINES) * self.plain.strides_bytes[0]);
        }
    }

    /// Starts the copies of a tile that may reach beyond the matrix.
    ///
    /// # Safety
    ///
    /// The caller owns the stage.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn start_at_edge(&self) {
        let (PlainMap { address, dims: [len, ..], strides_bytes: [pitch, _] }, depth) = (self.plain, self.boxes.depth);
        // Hidden from the compiler, so that nothing of this rare path holds registers from stage to stage.
        let hidden = Self { corner: self.corner.map(hint::opaque), ..*self };
        let (line, along, to, mut source) = hidden.first_chunk(hint::opaque(special::thread_idx_x()));
        // Unrolled, ptxas would predicate these copies, and every stage would pay to issue them.
        for pass in 0..hint::opaque(self.panel_lines / PASS_LINES) {
            hint::keep_loop_rolled();
            for panel in 0..self.panels {
                let inside =
                    len.saturating_sub(along + panel * depth).min(depth / LINE_CHUNKS) * (K_BLOCK_BYTES / depth);
                let bytes = if line.wrapping_add(pass * PASS_LINES) < hidden.lines() { inside } else { 0 };
                let from = if bytes > 0 { source.wrapping_add(u64::from(panel * K_BLOCK_BYTES)) } else { address };
                // SAFETY: only the bytes inside the matrix are read.
                unsafe { copy::start_prefix(self.staged(to, panel, pass), from as *const u8, bytes) };
            }
            source = source.wrapping_add(u64::from(PASS_LINES) * pitch);
        }
    }
}
