//! The split-K reduction of a convolution's wgrad: adds each tile's partial sums, scales them and scatters them to dW.
//!
//! A slot is 16 rows of a tile (16 channels of x at one tap), and an eighth is 8 of its columns (output channels).

pub mod overhang;

use core::ops::Range;

use tilewright_dsl::Divisor;
use tilewright_dsl::instruction::hint;
use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::conv::{Cuts, channel_at};
use tilewright_dsl::view::Vectors;

use self::overhang::{Bytes, Overhang};

pub const WARPS: u32 = 8;
/// The number of eighths per warp in the wide kernel. The narrow kernel takes one.
pub const WIDE: u32 = 4;
/// The K-splits that a warp of the narrow kernel loads at once. A warp's index arithmetic costs as much as 30 loads.
pub const NARROW_PARTS: u32 = 22;

/// The strides in floats between columns, and between warps, in shared memory. Both avoid bank conflicts.
const COLUMN_PITCH: u32 = 20;
const WARP_PITCH: u32 = COLUMN_PITCH * 8 * WIDE + 16;

/// Where each partial sum belongs in dW. `steps` and `filter` are \[W, H\].
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Placement {
    pub cuts: Cuts,
    /// log2 of the number of warps that share one slot's K-splits. The wide kernel ignores it.
    pub sharing_log: u32,
    /// The number of blocks across a slot's columns, and the number of slots per tile.
    pub spans: Divisor,
    pub slots: Divisor,
    pub is_transposed_bytes: bool,
    /// The extent of dW's last axis: input channels per group.
    pub channels: Divisor,
    /// Whether a space-to-depth copy moved each stride's pixels, its *phases*, into x's channels.
    pub is_folded: bool,
    /// The phases along W.
    pub phases: Divisor,
    /// The filter taps that each folded tap stands for.
    pub steps: [u32; 2],
    pub filter: [u32; 2],
    /// Whether every column of every slot was stored.
    pub is_whole: bool,
    pub overhang: Overhang,
}

/// One round of a lane's loads: `SPAN` eighths of a slot, from each of several K-splits.
type Batch = [[f32; 4]; NARROW_PARTS as usize];

/// A warp's cursor over every `step`-th K-split of the partial sums.
struct Reader<const SPAN: u32> {
    from: Vectors<f32, 3, 4>,
    flat_slot: u32,
    part: u32,
    step: u32,
    first_eighth: u32,
    needed: Range<u32>,
}

impl<const SPAN: u32> Reader<SPAN> {
    const PARTS: u32 = if SPAN == 1 { NARROW_PARTS } else { 3 };

    #[inline(always)]
    fn load(&mut self) -> Batch {
        let mut batch = [[0.0; 4]; _];
        for index in 0..Self::PARTS {
            for eighth in 0..SPAN {
                let (col, lane) = ((self.first_eighth + eighth) / 2 * 16, thread::thread_idx_x() % 32);
                // The wgrad kernel stored only the columns that are needed.
                let is_needed = (col < self.needed.end) & (col + 16 > self.needed.start);
                let at = [self.part, self.flat_slot, (self.first_eighth + eighth) * 32 + lane];
                batch[(index * SPAN + eighth) as usize] = self.from.load_if(is_needed, at);
            }
            self.part += self.step;
        }
        batch
    }

    /// Sums `batch`, whose loads may still be in flight, and all the remaining K-splits.
    #[inline(always)]
    fn sum(mut self, mut batch: Batch, parts: u32) -> [[f32; 4]; WIDE as usize] {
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
                batch = self.load();
            }
        }
        sums
    }
}

/// Each block reduces `SPAN` eighths of several consecutive slots. The order of the additions is fixed.
///
/// `from` is \[K-splits, slots of all tiles, a slot's floats\], and without it dW is zero. The scales are those of x and dy.
/// x and dy themselves are given only if boxes overhang dy where x has pixels.
#[kernel(pdl, arch: [sm_80, sm_90a], for T in [f32, f16, bf16], for SPAN in [1, 4])]
pub fn sum_tiles<T: Float, const SPAN: u32>(
    mut shared: SharedMemory,
    from: Option<View<f32, 3>>,
    x_scale: Option<View<f32>>,
    dy_scale: Option<View<f32>>,
    dw: Scatter<T, 4>,
    accumulates: bool,
    placement: Placement,
    x: Option<Bytes>,
    dy: Option<Bytes>,
) {
    let (from, thread) = (from.unwrap_or_default(), thread::thread_idx_x() % (32 * WARPS));
    let (run, span) = placement.spans.divide(thread::block_idx_x());
    let sharing_log = if SPAN == 1 { placement.sharing_log % 4 } else { 0 };
    let (warp, lane, slots_log) = (thread / 32, thread % 32, WARPS.ilog2() - sharing_log);
    let (first_slot, slot_mask) = (run << slots_log, (1 << slots_log) - 1);

    let flat_slot = first_slot + (warp & slot_mask);
    let mut reader = Reader::<SPAN> {
        from: from.vectors().unwrap_or_default(),
        flat_slot,
        part: warp >> slots_log,
        step: 1 << sharing_log,
        first_eighth: span * SPAN,
        needed: needed_columns(&placement, flat_slot),
    };
    // The remaining index arithmetic overlaps the latency of these loads.
    let (batch, scales) =
        (reader.load(), [x_scale.unwrap_or_default().load([0]), dy_scale.unwrap_or_default().load([0])]);

    // Each thread finally stores one row of a slot, at every `col_step`-th column.
    let (row, own_slot, first_col) = (thread % 16, (thread / 16) & slot_mask, (thread / 16) >> slots_log);
    let ([down, across, channel], filters, first_filter) = row_of(&placement, hint::opaque(first_slot + own_slot), row);
    let is_permuted = placement.is_transposed_bytes;
    // The wide kernel un-permutes columns as it stages them. The narrow one cannot, as it holds only 8 of each 16.
    let filter = match SPAN {
        1 => first_filter + span / 2 * 16 + channel_at(span % 2 * 8 + first_col, is_permuted),
        _ => first_filter + span * SPAN * 8 + first_col,
    };
    let col_step = 2 << sharing_log;
    let target = |index: u32| {
        let (col, filter) =
            (first_col + index * col_step, filter + index * (col_step << u32::from(SPAN == 1 && is_permuted)));
        let counts = (col < SPAN * 8) & (filter >= filters.start) & (filter < filters.end);
        (col.min(SPAN * 8 - 1), counts, [filter, down, across, channel])
    };

    let (sums, mut buffer) =
        (reader.sum(batch, from.shape()[0]), shared.buffer::<f32, { (WARPS * WARP_PITCH) as usize }>());
    let staged = buffer.fill(|staged| {
        for eighth in 0..SPAN {
            for word in 0..4 {
                let (col, place) = (eighth % 2 * 8 + lane % 4 * 2 + word % 2, lane / 4 + word / 2 * 8);
                let col = eighth / 2 * 16 + channel_at(col, SPAN > 1 && is_permuted);
                staged.set(warp * WARP_PITCH + col * COLUMN_PITCH + place, sums[eighth as usize][word as usize]);
            }
        }
    });
    let factor = x_scale.map_or(1.0, |_| scales[0]) * dy_scale.map_or(1.0, |_| scales[1]);
    let (place, mut totals) = (if is_permuted { row / 2 + row % 2 * 8 } else { row }, [0.0; 4 * WIDE as usize]);
    for sharer in 0..1 << sharing_log {
        hint::keep_loop_rolled();
        let row = ((sharer << slots_log) + own_slot) % WARPS * WARP_PITCH + place;
        for index in 0..4 * SPAN {
            totals[index as usize] += staged.at(row + target(index).0 * COLUMN_PITCH);
        }
    }
    // A bit for each total that an overhang may have spoilt. Those are stored last, when no others hold registers.
    let mut suspects = 0;
    for index in 0..4 * SPAN {
        suspects |= u32::from(totals[index as usize].is_nan()) << index;
    }
    totals = totals.map(|total| total * factor);
    if accumulates {
        for index in 0..4 * SPAN {
            let (_, counts, at) = target(index);
            totals[index as usize] += dw.load_if(counts, at).to_f32();
        }
    }
    for index in 0..4 * SPAN {
        let (_, counts, at) = target(index);
        dw.store_if(counts & (suspects >> index & 1 == 0), at, T::from_f32(totals[index as usize]));
    }

    if suspects == 0 || filters.is_empty() {
        return;
    }
    let (operands, group) = ([x, dy].map(Option::unwrap_or_default), placement.cuts.group[1].divide(filters.start).0);
    let (tap, channel) = ([across, down], group * placement.channels.value + channel);
    let is_poisoned = placement.overhang.is_poisoned(&operands, tap, channel);
    for index in 0..hint::opaque(4 * SPAN) {
        hint::keep_loop_rolled();
        let (_, counts, at @ [filter, ..]) = target(index);
        if counts && suspects >> index & 1 != 0 {
            let sum =
                if is_poisoned { placement.overhang.direct_sum(&operands, tap, [channel, filter]) } else { f32::NAN };
            dw.set(at, T::from_f32(sum * factor + dw.load_if(accumulates, at).to_f32()));
        }
    }
}

/// The columns of a slot that dW needs.
#[inline(always)]
fn needed_columns(Placement { cuts, slots, is_whole, .. }: &Placement, flat_slot: u32) -> Range<u32> {
    let (tile, slot) = slots.divide(flat_slot);
    if *is_whole { 0..cuts.cols } else { cuts.needed(&cuts.corner(hint::opaque(tile)), slot) }
}

/// For one row of a slot: its tap and channel in dW, its valid output channels, and its tile's first output channel.
#[inline(always)]
fn row_of(placement: &Placement, flat_slot: u32, row: u32) -> ([u32; 3], Range<u32>, u32) {
    let (Placement { cuts, steps, filter, .. }, (tile, slot)) = (placement, placement.slots.divide(flat_slot));
    let (corner, (channel, [across, down])) = (cuts.corner(tile), cuts.slot(slot));
    let (channel, tap) = (corner.channels[0] + channel + row, [corner.tap[0] + across, corner.tap[1] + down]);
    let partners = cuts.partners(&corner, channel..channel + 1, tap);
    let (phase, channel) = placement.channels.divide(channel);
    let (lower, later) = placement.phases.divide(if placement.is_folded { phase } else { 0 });
    let tap = [tap[0] * steps[0] + later, tap[1] * steps[1] + lower];
    let exists = (tile < cuts.tiles.value) & (tap[0] < filter[0]) & (tap[1] < filter[1]);
    ([tap[1], tap[0], channel], partners.start..if exists { partners.end } else { 0 }, corner.channels[1])
}
