//! An attention problem, and how its tiles are dealt out.

use tilewright_dsl::chain::{Band, Member, ROWS};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

/// The queries whose statistics lie together: their log sums, and then their deltas.
pub const STATISTICS_ROWS: u32 = 64;

/// Queries are \[planes, queries, heads x D\], and keys and values \[planes, keys, groups x D\]. Lengths are from 1 to 2^30.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub queries: u32,
    pub keys: u32,
    /// Query `i` sees the keys up to `i + lead`.
    pub lead: u32,
    /// The bits of the `f32` that scores are multiplied by. It is positive.
    pub scale: u32,
    /// The values between rows of an output. Its planes follow each other with no gap.
    pub pitch: u32,
    /// The heads of queries that share a head of keys.
    pub share: Divisor,
    /// The heads of the output, and the tiles of each.
    pub heads: Divisor,
    pub tiles: u32,
    /// A unit is a tile. If there are fewer, it is also the tile as far from the other end, so that under a causal mask all
    /// units are equally long. Neighbouring blocks work on one head, whose keys then stay in the L2.
    pub head_units: Divisor,
    pub units: u32,
}

// SAFETY: it is made of integers of 32 bits.
unsafe impl Plain for Job {}

impl Job {
    /// What takes a score to an exponent of 2.
    #[inline(always)]
    pub(super) fn exponent_scale(&self) -> f32 {
        f32::from_bits(self.scale) * core::f32::consts::LOG2_E
    }

    /// The last key that a query sees.
    #[inline(always)]
    pub(super) fn last_key(&self, query: u32) -> u32 {
        (query + self.lead).min(self.keys - 1)
    }

    /// The panels of keys that a tile of queries sees.
    #[inline(always)]
    pub(super) fn key_panels(&self, tile: Tile) -> u32 {
        self.last_key(tile.row + ROWS - 1) / ROWS + 1
    }

    /// Makes the scores of keys that a query does not see -∞. They are those of a tile with one panel of keys.
    #[inline(always)]
    pub(super) fn mask(&self, member: &Member, tile: Tile, panel: u32, scores: Band<ROWS>) -> Band<ROWS> {
        if self.last_key(tile.row) >= (panel + 1) * ROWS - 1 {
            return scores;
        }
        let last = member.rows().map(|row| self.last_key(tile.row + row) as i32 - (panel * ROWS) as i32);
        scores.fill_after(last, f32::NEG_INFINITY)
    }

    /// Where a tile begins in an output of so many `rows`.
    #[inline(always)]
    pub(super) fn corner<const D: u32>(&self, output: *mut bf16, tile: Tile, rows: u32) -> *mut bf16 {
        let row = tile.plane as usize * rows as usize + tile.row as usize;
        output.wrapping_add(row * self.pitch as usize + (tile.head * D) as usize)
    }

    /// The statistics of a group of queries of a head. Heads are counted through all planes.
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
    /// The head, counted through all planes.
    pub number: u32,
    pub row: u32,
}

/// Runs `work` on each of this block's tiles.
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
