//! The split-K reduction of a convolution's wgrad: adds each tile's partial sums, scales them and scatters them to dW.
//!
//! A slot is 16 rows of a tile (16 channels of x at one tap), and an eighth is 8 of its columns (output channels).

use core::ops::Range;

use tilewright_dsl::instruction::{barrier, hint, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::conv::{Cuts, SLOT_CHANNELS, channel_at};
use tilewright_dsl::{Divisor, Packed, Plain};

pub const WARPS: u32 = 8;
/// The number of eighths per warp in the wide kernel. The narrow kernel takes one.
pub const WIDE: u32 = 4;

/// The strides in floats between columns, and between warps, in shared memory. Both avoid bank conflicts.
const COLUMN_PITCH: u32 = 20;
const WARP_PITCH: u32 = COLUMN_PITCH * 8 * WIDE + 16;

/// The reduction's parameters. `parts` is the number of K-splits. `steps` and `filter` are \[W, H\].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    /// The addresses of the partial sums, of dW, and of the scales of x and dy (0 for none).
    pub from: u64,
    pub to: u64,
    pub scales: [u64; 2],
    /// The strides of dW, in elements.
    pub strides: [u64; 4],
    pub cuts: Cuts,
    pub parts: u32,
    /// log2 of the number of warps that share one slot's K-splits. The wide kernel ignores it.
    pub sharing_log: u32,
    /// The number of blocks across a slot's columns, and the number of slots per tile.
    pub spans: Divisor,
    pub slots: Divisor,
    pub is_transposed_bytes: u32,
    pub accumulates: u32,
    /// The extent of dW's last axis: input channels per group.
    pub channels: Divisor,
    /// 1 if a space-to-depth copy moved each stride's pixels, its *phases*, into x's channels.
    pub is_folded: u32,
    /// The phases along W.
    pub phases: Divisor,
    /// The filter taps that each folded tap stands for.
    pub steps: [u32; 2],
    pub filter: [u32; 2],
    /// Whether every column of every slot was stored.
    pub is_whole: u32,
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

/// One round of a lane's loads: `SPAN` eighths of a slot, from each of several K-splits.
type Batch = [[f32; 4]; 12];

/// A warp's cursor over every `step`-th K-split of the partial sums.
struct Reader<const SPAN: u32> {
    at: u64,
    part: u32,
    /// The distance between consecutive loads, in K-splits and in bytes.
    step: u32,
    step_bytes: u64,
    first_eighth: u32,
    needed: Range<u32>,
}

impl<const SPAN: u32> Reader<SPAN> {
    const PARTS: u32 = if SPAN == 1 { 9 } else { 3 };

    #[inline(always)]
    fn new(job: &Job, flat_slot: u32, first_eighth: u32, part: u32, step: u32) -> Self {
        let (tile, slot) = job.slots.divide(flat_slot);
        let needed = match (tile < job.cuts.tiles.value, job.is_whole != 0) {
            (false, _) => 0..0,
            (true, true) => 0..job.cuts.cols,
            (true, false) => job.cuts.needed(&job.cuts.corner(hint::opaque(tile)), slot),
        };
        let slot_bytes = u64::from(job.cuts.cols * SLOT_CHANNELS * 4);
        let part_bytes = u64::from(job.cuts.tiles.value * job.slots.value) * slot_bytes;
        let within = (first_eighth * 32 + thread::thread_idx_x() % 32) * 16;
        let at = job.from + u64::from(part) * part_bytes + u64::from(flat_slot) * slot_bytes + u64::from(within);
        Self { at, part, step, step_bytes: part_bytes * u64::from(step), first_eighth, needed }
    }

    #[inline(always)]
    unsafe fn load(&mut self, parts: u32) -> Batch {
        let mut batch = [[0.0; 4]; 12];
        for index in 0..Self::PARTS {
            for eighth in 0..SPAN {
                let (col, at) = ((self.first_eighth + eighth) / 2 * 16, self.at + u64::from(eighth * 512));
                let counts = (self.part < parts) & (col < self.needed.end) & (col + 16 > self.needed.start);
                // SAFETY: the predicate admits only columns that the wgrad kernel stored.
                batch[(index * SPAN + eighth) as usize] =
                    unsafe { memory::load_global_vector_if(counts, at as *const _) };
            }
            self.part += self.step;
            self.at += self.step_bytes;
        }
        batch
    }

    /// Sums `batch`, whose loads may still be in flight, and all the remaining K-splits.
    #[inline(always)]
    unsafe fn sum(mut self, mut batch: Batch, parts: u32) -> [[f32; 4]; WIDE as usize] {
        let (mut sums, mut has_batch) = ([[0.0; 4]; WIDE as usize], parts > 0);
        // Without a branch between loads and additions, ptxas saves registers by waiting for each load in turn.
        while hint::opaque(has_batch.into()) != 0 {
            hint::keep_loop_rolled();
            for index in 0..Self::PARTS * SPAN {
                for word in 0..4 {
                    sums[(index % SPAN) as usize][word] += batch[index as usize][word];
                }
            }
            has_batch = self.part < parts;
            if has_batch {
                // SAFETY: the caller's promise.
                batch = unsafe { self.load(parts) };
            }
        }
        sums
    }
}

/// Each block reduces `SPAN` eighths of several consecutive slots. The order of the additions is fixed.
///
/// # Safety
///
/// `job.from` holds `job.parts` partial sums that a wgrad kernel stored with the same `job.cuts`. `job.to` is valid for
/// all of dW at `job.strides`, and each non-null scale for one `f32`. No two of these overlap.
#[kernel(arch: [sm_80, sm_90a], for T in [f32, f16, bf16], for SPAN in [1, 4])]
pub unsafe fn sum_tiles<T: Float, const SPAN: u32>(mut shared: SharedMemory, job: Packed<Job>) {
    job.prefetch();
    let (staged, job) = (shared.array::<f32, { (WARPS * WARP_PITCH) as usize }>(), job.get());
    let (thread, (run, span)) = (thread::thread_idx_x(), job.spans.divide(thread::block_idx_x()));
    let sharing_log = if SPAN == 1 { job.sharing_log } else { 0 };
    let (warp, lane, slots_log) = (thread / 32, thread % 32, WARPS.ilog2() - sharing_log);
    let (first_slot, slot_mask) = (run << slots_log, (1 << slots_log) - 1);

    let mut reader =
        Reader::<SPAN>::new(&job, first_slot + (warp & slot_mask), span * SPAN, warp >> slots_log, 1 << sharing_log);
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    // The remaining index arithmetic overlaps the latency of these loads.
    // SAFETY: the caller's promise.
    let (batch, scales) =
        unsafe { (reader.load(job.parts), job.scales.map(|at| memory::load_global_if(at != 0, at as *const f32))) };

    // Each thread finally stores one row of a slot, at every `col_step`-th column.
    let (row, own_slot, first_col) = (thread % 16, (thread / 16) & slot_mask, (thread / 16) >> slots_log);
    let (first, filters, first_filter) = row_of(&job, hint::opaque(first_slot + own_slot), row);
    let is_permuted = job.is_transposed_bytes != 0;
    // The wide kernel un-permutes columns as it stages them. The narrow one cannot, as it holds only 8 of each 16.
    let filter = match SPAN {
        1 => first_filter + span / 2 * 16 + channel_at(span % 2 * 8 + first_col, is_permuted),
        _ => first_filter + span * SPAN * 8 + first_col,
    };
    let (col_step, first) = (2 << sharing_log, first.wrapping_add(u64::from(filter).wrapping_mul(job.strides[0])));
    let filter_step = col_step << u32::from(SPAN == 1 && is_permuted);
    let target = |index: u32| {
        let (col, ahead) = (first_col + index * col_step, index * filter_step);
        let counts = (col < SPAN * 8) & (filter + ahead >= filters.start) & (filter + ahead < filters.end);
        let offset = first.wrapping_add(u64::from(ahead).wrapping_mul(job.strides[0]));
        (col.min(SPAN * 8 - 1), counts, (job.to as *mut T).wrapping_add(offset as usize))
    };

    // SAFETY: each lane stages its own sums before the barrier, and each element of dW belongs to one thread.
    unsafe {
        let sums = reader.sum(batch, job.parts);
        for eighth in 0..SPAN {
            for word in 0..4 {
                let (col, place) = (eighth % 2 * 8 + lane % 4 * 2 + word % 2, lane / 4 + word / 2 * 8);
                let col = eighth / 2 * 16 + channel_at(col, SPAN > 1 && is_permuted);
                staged.write(warp * WARP_PITCH + col * COLUMN_PITCH + place, sums[eighth as usize][word as usize]);
            }
        }
        thread::sync_threads();
        let scale = |index: usize| if job.scales[index] == 0 { 1.0 } else { scales[index] };
        let (factor, place) = (scale(0) * scale(1), if is_permuted { row / 2 + row % 2 * 8 } else { row });
        let mut totals = [0.0; 4 * WIDE as usize];
        for sharer in 0..1 << sharing_log {
            hint::keep_loop_rolled();
            let row = ((sharer << slots_log) + own_slot) * WARP_PITCH + place;
            for index in 0..4 * SPAN {
                totals[index as usize] += staged.read(row + target(index).0 * COLUMN_PITCH);
            }
        }
        totals = totals.map(|total| total * factor);
        if job.accumulates != 0 {
            for index in 0..4 * SPAN {
                let (_, counts, at) = target(index);
                totals[index as usize] += memory::load_global_if(counts, at).to_f32();
            }
        }
        for index in 0..4 * SPAN {
            let (_, counts, at) = target(index);
            memory::store_global_if(counts, at, T::from_f32(totals[index as usize]));
        }
    }
}

/// For one row of a slot: its offset in dW at output channel 0, its valid output channels, and its tile's first one.
#[inline(always)]
fn row_of(job: &Job, flat_slot: u32, row: u32) -> (u64, Range<u32>, u32) {
    let (tile, slot) = job.slots.divide(flat_slot);
    let (corner, (channel, [across, down])) = (job.cuts.corner(tile), job.cuts.slot(slot));
    let (channel, tap) = (corner.channels[0] + channel + row, [corner.tap[0] + across, corner.tap[1] + down]);
    let partners = job.cuts.partners(&corner, channel..channel + 1, tap);
    let (phase, channel) = job.channels.divide(channel);
    let (lower, later) = job.phases.divide(phase * job.is_folded);
    let tap = [tap[0] * job.steps[0] + later, tap[1] * job.steps[1] + lower];
    let exists = (tile < job.cuts.tiles.value) & (tap[0] < job.filter[0]) & (tap[1] < job.filter[1]);
    let step = |axis: usize, count: u32| u64::from(count).wrapping_mul(job.strides[axis]);
    let offset = step(1, tap[1]).wrapping_add(step(2, tap[0])).wrapping_add(step(3, channel));
    (offset, partners.start..if exists { partners.end } else { 0 }, corner.channels[1])
}
