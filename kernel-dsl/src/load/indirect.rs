//! What the operands whose lines lie at computed addresses have in common: `gather.rs` and `im2col.rs`.
//!
//! TMA cannot describe them, so the producer's whole warpgroup copies them with `cp.async`, 16 lines in each pass. While
//! wgmmas hold the register file, a producer warp issues only about 200 instructions a stage, and more would starve the
//! tensor cores. So a thread keeps what it knows of its lines in registers, from one stage to the next.

use core::cell::Cell;

use super::cp_async::{LINE_CHUNKS, PASS_LINES, swizzled};
use super::tma::OperandBox;
use crate::instruction::{SharedAddr, copy, special};
use crate::tensor::tiling::K_BLOCK_BYTES;

/// The passes over the tallest tile.
pub(super) const MAX_PASSES: usize = 16;

/// What a thread knows of its line in each pass, and a key that says which lines those are.
pub(super) struct Kept<Line> {
    pub key: Cell<[u32; 2]>,
    pub lines: [Cell<Line>; MAX_PASSES],
}

impl<Line: Copy> Kept<Line> {
    /// Lines that do not exist, under the key of an empty range.
    #[inline(always)]
    pub fn new(absent: Line) -> Self {
        Self { key: Cell::new([u32::MAX, 0]), lines: core::array::from_fn(|_| Cell::new(absent)) }
    }

    /// Starts this thread's copies of a tile. From a kept line and a panel's number, `locate` gives the address of this
    /// thread's chunk, and a number and a limit. The chunk exists if the number is below the limit.
    ///
    /// # Safety
    ///
    /// The producer's whole warpgroup calls it, and owns the stage. The chunks that exist are readable.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn copy(&self, boxes: OperandBox, to: SharedAddr, locate: impl Fn(Line, u32) -> (u64, u32, u32)) {
        let ((panels, lines), thread) = (panels_and_lines(boxes), special::thread_idx_x());
        let first = to + swizzled(thread / LINE_CHUNKS, thread % LINE_CHUNKS);
        for pass in 0..lines / PASS_LINES {
            for panel in 0..panels {
                let (from, value, limit) = locate(self.lines[pass as usize].get(), panel);
                let line = panel * lines + pass * PASS_LINES;
                // SAFETY: the caller owns the stage, and vouches for the source.
                unsafe { copy::start_if_below(first + line * K_BLOCK_BYTES, from as *const u8, value, limit) };
            }
        }
    }
}

/// A tile's panels, which are 128 bytes wide, and the lines in each.
#[inline(always)]
pub(super) fn panels_and_lines(boxes: OperandBox) -> (u32, u32) {
    if boxes.k_major { (1, boxes.extent) } else { (boxes.extent / boxes.depth, boxes.depth) }
}
