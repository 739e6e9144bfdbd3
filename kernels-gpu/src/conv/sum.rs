//! Adds up the parts of a weight gradient's tiles, scales the sums, and puts each where it belongs in dW.

use core::ops::Range;

use tilewright_dsl::instruction::{barrier, hint, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::conv::{Cuts, SLOT_CHANNELS, channel_at};
use tilewright_dsl::{Divisor, Packed, Plain};

/// The warps of a block.
pub const WARPS: u32 = 8;
/// The most eighths, of 8 columns each, that a warp takes.
pub const WIDE: u32 = 4;

/// The floats from one column to the next in shared memory, and from one warp to the next. Both avoid bank conflicts.
const COLUMN_PITCH: u32 = 20;
const WARP_PITCH: u32 = COLUMN_PITCH * 8 * WIDE + 16;

/// Pairs are along W and then H.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    /// The addresses of the parts and of dW, and of each scale or 0.
    pub from: u64,
    pub to: u64,
    pub scales: [u64; 2],
    /// Of dW, in elements.
    pub strides: [u64; 4],
    pub cuts: Cuts,
    pub parts: u32,
    /// The logarithm of the number of warps that share a slot's parts. A wide block ignores it.
    pub sharing_log: u32,
    /// The blocks across a slot, and the slots of a tile.
    pub spans: Divisor,
    pub slots: Divisor,
    pub is_transposed_bytes: u32,
    pub accumulates: u32,
    /// The last axis of dW.
    pub channels: Divisor,
    /// If x was folded, its channels come in phases: so many along W. Its taps then stand for `steps` of the filter's.
    pub is_folded: u32,
    pub phases: Divisor,
    pub steps: [u32; 2],
    pub filter: [u32; 2],
    /// Whether every column of every slot was stored.
    pub is_whole: u32,
}

// SAFETY: it is made of integers, and those of 32 bits come in an even number.
unsafe impl Plain for Job {}

/// What a warp loads at once: `SPAN` eighths of a slot, from several parts.
type Batch = [[f32; 4]; 12];

/// A warp's way through every so-manyth part.
struct Reader<const SPAN: u32> {
    at: u64,
    part: u32,
    /// The parts from one load to the next, and their bytes.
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
                // SAFETY: the tiles' kernel stored these columns.
                batch[(index * SPAN + eighth) as usize] =
                    unsafe { memory::load_global_vector_if(counts, at as *const _) };
            }
            self.part += self.step;
            self.at += self.step_bytes;
        }
        batch
    }

    /// Adds up a batch that is on its way, and all later ones.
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

/// A block takes `SPAN` eighths of some consecutive slots. The order of the additions is fixed.
///
/// # Safety
///
/// The parts are those that a kernel stored under the same cuts. dW and the scales are live, and nothing overlaps.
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
    // SAFETY: every thread gets here, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    // The rest of the index arithmetic hides behind these loads.
    // SAFETY: the caller's promise.
    let (batch, scales) =
        unsafe { (reader.load(job.parts), job.scales.map(|at| memory::load_global_if(at != 0, at as *const f32))) };

    // A thread ends with one row of a slot, in every so-manyth column.
    let (row, own_slot, first_col) = (thread % 16, (thread / 16) & slot_mask, (thread / 16) >> slots_log);
    let (first, filters, first_filter) = row_of(&job, hint::opaque(first_slot + own_slot), row);
    let is_permuted = job.is_transposed_bytes != 0;
    // A wide block puts its columns in order as it stages them. A narrow one has only half of each 16.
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

/// A row of a slot: its offset in dW at filter 0, the filters that it has, and the first one of its tile.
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
