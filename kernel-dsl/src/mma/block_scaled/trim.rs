//! A group along K may start or end inside a scale block. The neighbouring groups' values are then zeroed in the stage.

use core::ops::Range;

use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, barrier, hint, memory, special};
use crate::load::cp_async::swizzled;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// The named barrier of a tile's consumers. In ping-pong, the second has the next one.
const BARRIER: u32 = 13;

/// The bits of the bytes below `end`, in the word that starts at byte `first`.
#[inline(always)]
fn bits_below(end: i32, first: i32) -> u32 {
    ((1u64 << (8 * (end - first).clamp(0, 4))) - 1) as u32
}

/// Zeroes each 128-byte line of both operands, except for the bytes in `kept`.
///
/// # Safety
///
/// All consumers of the tile call it, before any of them multiplies the stage.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn trim<T: Tiling>(stage: SharedAddr, kept: Range<i32>) {
    let (threads, lines) = (T::SPEC.tile_warps() * 32, T::SPEC.rows + T::SPEC.cols);
    let thread = hint::opaque(special::thread_idx_x()) - WARPGROUP_THREADS;
    // SAFETY: each line belongs to one thread until the barrier.
    unsafe {
        for chunk in 0..hint::opaque(K_BLOCK_BYTES / 16) {
            hint::keep_loop_rolled();
            let first = 16 * chunk as i32;
            if (first >= kept.start) & (first + 16 <= kept.end) {
                continue;
            }
            for pass in 0..lines.div_ceil(threads) {
                let line = pass * threads + thread % threads;
                if lines.is_multiple_of(threads) || line < lines {
                    let mut words = memory::load_shared_vector(stage + swizzled(line, chunk));
                    for (index, word) in words.iter_mut().enumerate() {
                        let first = first + 4 * index as i32;
                        *word = f32::from_bits(
                            word.to_bits() & bits_below(kept.end, first) & !bits_below(kept.start, first),
                        );
                    }
                    memory::store_shared_vector(stage + swizzled(line, chunk), words);
                }
            }
        }
        if const { !T::SPEC.is_portable() } {
            barrier::fence_async_proxy();
        }
        barrier::sync_some(BARRIER + thread / threads, threads);
    }
}
