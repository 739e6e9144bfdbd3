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

impl OperandBox {
    /// Starts this thread's copies of a tile. What lies beyond the matrix becomes zero.
    ///
    /// # Safety
    ///
    /// The caller is one of the producer's threads, which own the stage.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn copy(self, from: Source, to: SharedAddr) {
        let PlainMap { address, dims: [len, lines, batches], strides_bytes: [pitch, batch_pitch] } = from.plain;
        let (element_bytes, chunk_len) = (K_BLOCK_BYTES / self.depth, self.depth / LINE_CHUNKS);
        let [k, batch] = self.k_and_batch(from);
        let ([left, top], panels, panel_lines) = if self.k_major {
            ([k, from.start], 1, self.extent)
        } else {
            ([from.start, k], self.extent / self.depth, self.depth)
        };
        // A thread's first chunk: its line, its place along that, and its address in the stage and in the matrix.
        let first_chunk = |thread: u32| {
            let (line, chunk) = (thread / LINE_CHUNKS, thread % LINE_CHUNKS);
            let (in_matrix, along) = (top.wrapping_add(line), left + chunk * chunk_len);
            // The last stage of a group along K may start at a negative line.
            let source = (address + u64::from(batch) * batch_pitch + u64::from(along) * u64::from(element_bytes))
                .wrapping_add_signed(i64::from(in_matrix as i32) * pitch as i64);
            (in_matrix, along, to + swizzled(line, chunk), source)
        };
        let staged = |first: SharedAddr, panel: u32, pass: u32| {
            first + (panel * panel_lines + pass * PASS_LINES) * K_BLOCK_BYTES
        };
        let lines = if batch < batches { lines } else { 0 };
        if (panels * self.depth <= len.saturating_sub(left)) & (top < lines) & (top.wrapping_add(panel_lines) <= lines)
        {
            let (_, _, to, mut source) = first_chunk(special::thread_idx_x());
            for pass in 0..panel_lines / PASS_LINES {
                // Otherwise each pass's address would be kept in registers from stage to stage.
                source = hint::opaque_wide(source);
                for panel in 0..panels {
                    // SAFETY: the whole tile lies inside the matrix.
                    unsafe {
                        copy::start(staged(to, panel, pass), (source + u64::from(panel * K_BLOCK_BYTES)) as *const u8)
                    };
                }
                source += u64::from(PASS_LINES) * pitch;
            }
        } else {
            let (line, along, to, mut source) = first_chunk(hint::opaque(special::thread_idx_x()));
            // Unrolled, ptxas would predicate both arms and run them one after the other.
            for pass in 0..hint::opaque(panel_lines / PASS_LINES) {
                hint::keep_loop_rolled();
                for panel in 0..panels {
                    let inside = len.saturating_sub(along + panel * self.depth).min(chunk_len) * element_bytes;
                    let bytes = if line.wrapping_add(pass * PASS_LINES) < lines { inside } else { 0 };
                    let from = if bytes > 0 { source.wrapping_add(u64::from(panel * K_BLOCK_BYTES)) } else { address };
                    // SAFETY: only the bytes inside the matrix are read.
                    unsafe { copy::start_prefix(staged(to, panel, pass), from as *const u8, bytes) };
                }
                source = source.wrapping_add(u64::from(PASS_LINES) * pitch);
            }
        }
    }
}
