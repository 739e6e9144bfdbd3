//! The parameters of an attention launch, and its persistent tile schedule.

use tilewright_dsl::chain::{Band, Member, ROWS};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

/// Statistics are stored in groups of this many queries: first the log-sum-exps, then the deltas, rowsum(y * dy).
pub const STATISTICS_ROWS: u32 = 64;

/// Q is \[batch, queries, heads x D\], and K and V are \[batch, keys, KV heads x D\]. Lengths are from 1 to 2^30.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub queries: u32,
    pub keys: u32,
    /// The offset of the causal mask: query `i` attends to keys `0..=i + lead`.
    pub lead: u32,
    /// The softmax scale, as the bits of a positive `f32`.
    pub scale: u32,
    /// The row stride of the outputs, in elements. Their batch entries follow each other with no gap.
    pub pitch: u32,
    /// The number of query heads that share one KV head (grouped-query attention).
    pub share: Divisor,
    /// The number of output heads, and the number of tiles in each.
    pub heads: Divisor,
    pub tiles: u32,
    /// Work units per head. A unit is one tile or, if this is less than `tiles`, tiles `i` and `tiles - 1 - i`, which
    /// balances the load under a causal mask. Neighbouring blocks work on one head, so its keys stay in L2.
    pub head_units: Divisor,
    pub units: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Job {}

impl Job {
    /// The factor that turns a score into a base-2 exponent.
    #[inline(always)]
    pub(super) fn exponent_scale(&self) -> f32 {
        f32::from_bits(self.scale) * core::f32::consts::LOG2_E
    }

    /// The last key that `query` attends to.
    #[inline(always)]
    pub(super) fn last_key(&self, query: u32) -> u32 {
        (query + self.lead).min(self.keys - 1)
    }

    /// The number of key tiles that a tile of queries attends to.
    #[inline(always)]
    pub(super) fn key_panels(&self, tile: Tile) -> u32 {
        self.last_key(tile.row + ROWS - 1) / ROWS + 1
    }

    /// Sets masked scores to -∞. `scores` belongs to the queries of `tile` and key tile number `panel`.
    #[inline(always)]
    pub(super) fn mask(&self, member: &Member, tile: Tile, panel: u32, scores: Band<ROWS>) -> Band<ROWS> {
        if self.last_key(tile.row) >= (panel + 1) * ROWS - 1 {
            return scores;
        }
        let last = member.rows().map(|row| self.last_key(tile.row + row) as i32 - (panel * ROWS) as i32);
        scores.fill_after(last, f32::NEG_INFINITY)
    }

    /// The address of a tile's first element, in an output with `rows` rows per batch entry.
    #[inline(always)]
    pub(super) fn corner<const D: u32>(&self, output: *mut bf16, tile: Tile, rows: u32) -> *mut bf16 {
        let row = tile.plane as usize * rows as usize + tile.row as usize;
        output.wrapping_add(row * self.pitch as usize + (tile.head * D) as usize)
    }

    /// The address of one group of queries' statistics. `head` is `batch index * heads + head index`.
    #[inline(always)]
    pub(super) fn statistics(&self, all: *const f32, head: u32, group: u32) -> *const f32 {
        let group = head as usize * self.queries.div_ceil(STATISTICS_ROWS) as usize + group as usize;
        all.wrapping_add(group * 2 * STATISTICS_ROWS as usize)
    }
}

/// `ROWS` rows of one head of the output.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub plane: u32,
    pub head: u32,
    /// The head's index over the whole batch: `plane * heads + head`, where `plane` is the batch index.
    pub number: u32,
    pub row: u32,
}

#[inline(always)]
pub(super) fn for_each_tile(job: Packed<Job>, mut work: impl FnMut(Tile)) {
    let (mut unit, mut is_second) = (thread::block_idx_x(), false);
    while unit < job.get().units {
        let job = job.get();
        let (number, near) = job.head_units.divide(unit);
        let ((plane, head), far) = (job.heads.divide(number), job.tiles - 1 - near);
        let row = ROWS * if is_second { near } else { far };
        is_second = !is_second & (job.head_units.value < job.tiles) & (near < far);
        unit += if is_second { 0 } else { thread::grid_dim_x() };
        work(Tile { plane, head, number, row });
    }
}
