//! The time of one stage of the mainloop, which is about that of its slowest resource.

use super::{LINE_BYTES, SECTOR_BYTES, Workload};
use crate::Arch;

/// The resources that can limit a stage, as `explain` names them.
pub(super) const LIMITS: [&str; 8] = [
    "the tensor cores",
    "shared memory",
    "issuing stages",
    "loads into the SM",
    "the L2",
    "the latency of loads",
    "TMA's out-of-bounds zero fill",
    "blocks that read the same lines",
];

/// The slowdown of `mma.sync` over wgmma, from a few timings: with a producer warp; unspecialised, with two blocks per
/// SM; unspecialised, with one; and in a small tile, whose warps load more for each MMA.
const PORTABLE_MULTIPLY: [f64; 4] = [2.5, 3.8, 3.0, 3.7];
/// Nothing below is fitted, as no such card was timed. An SM of a B200 has twice the tensor cores of an H100's, by the data
/// sheets, and is assumed to feed them in proportion.
const B200_STAGE: f64 = 0.5;
/// An SM's slowdown over an H100's, by published peak rates: for 16-bit types on an RTX 5090 and fp8 on an RTX 4090, and
/// for fp8 and fp4 on an RTX 5090.
const CONSUMER_MULTIPLY: [f64; 2] = [4.0, 2.0];
/// The 16-bit elements in the widest TMA box of an M-major or N-major operand.
const WIDEST_BOX: u32 = 64;
/// A wider tile promotes its accumulators in two pieces.
const PROMOTED_COLS: u32 = 192;

/// How the tiles load one operand. Lines are those that one block asks for in a stage.
struct Loads {
    /// The tiles along the operand's axis of the output, in whole clusters.
    tiles: f64,
    /// The mean number of lines that lie inside the matrix.
    inside: f64,
    /// `inside`, weighted by the cost of these lines relative to whole, aligned ones.
    weighted: f64,
    /// The mean number of out-of-bounds lines, which TMA fills with zeros.
    beyond: f64,
    /// The number of out-of-bounds lines in a tile at the matrix's edge.
    beyond_at_edge: f64,
    straddles_lines: bool,
}

impl Workload<'_> {
    /// The loads of A (`axis` 0) or B (`axis` 1), when `sharers` blocks of a cluster divide them by multicast.
    #[inline(always)]
    fn loads(&self, axis: usize, sharers: f64) -> Loads {
        let (tile, rates) = (&self.tile, self.rates);
        let extent = [tile.rows, tile.cols][axis];
        // The rows past a group's end belong to the next group, and are loaded like any others.
        let is_ragged = axis == 0 && self.is_ragged();
        let stacked = if is_ragged { 1 } else { tile.cluster[axis] };
        let size = self.shape[axis].max(1) as f64;
        let tiles = (size / f64::from(extent * stacked)).ceil() * f64::from(stacked);
        let missing = if is_ragged { 0.0 } else { tiles * f64::from(extent) - size };

        let pitch_bytes = self.shape[if self.k_major[axis] { 2 } else { axis }] * self.element_bytes[0];
        let straddles_lines = !pitch_bytes.is_multiple_of(LINE_BYTES);
        let halvings = if self.k_major[axis] { 0 } else { WIDEST_BOX.ilog2() - (extent | WIDEST_BOX).trailing_zeros() };
        let weight = 1.0
            + rates.straddled_lines * f64::from(straddles_lines)
            + rates.straddled_sectors * f64::from(!pitch_bytes.is_multiple_of(SECTOR_BYTES))
            + rates.narrow_box * f64::from(halvings);
        let (share, beyond) = (1.0 / sharers, missing / (tiles * sharers));
        let inside = f64::from(extent) * share - beyond;
        let beyond_at_edge = missing.min(extent.into()) * share;
        Loads { tiles, inside, weighted: inside * weight, beyond, beyond_at_edge, straddles_lines }
    }

    /// The slowdown factor from this card's L2 size, for a rate with the given `small_l2_*` sensitivity.
    pub(super) fn l2_slowdown(&self, sensitivity: f64) -> f64 {
        1.0 + sensitivity * self.l2_shortfall
    }

    fn tensor_cores(&self, blocks: f64) -> f64 {
        let (tile, rates) = (&self.tile, self.rates);
        let slowdown = match (tile.is_portable(), tile.unified) {
            _ if tile.arch == Arch::Sm120a && self.element_bytes[0] == 1 => CONSUMER_MULTIPLY[1],
            (false, _) if tile.uses_mma_sync() => CONSUMER_MULTIPLY[0],
            (false, _) if tile.ping_pong || tile.uses_tensor_memory() => 1.0,
            (false, _) if tile.scales.is_some() && tile.consumers == 3 => 1.0 + rates.three_scaled_multiply,
            (false, _) if tile.consumers == 3 => 1.0 + rates.three_multiply,
            (false, _) => 1.0 + rates.cooperative_multiply,
            (true, false) if tile.rows * tile.cols < 128 * 128 => PORTABLE_MULTIPLY[3],
            (true, false) => PORTABLE_MULTIPLY[0],
            (true, true) => PORTABLE_MULTIPLY[if blocks > f64::from(self.sm_count) { 1 } else { 2 }],
        };
        let is_lone = tile.ping_pong || tile.consumers == 1;
        let lone = if is_lone { rates.lone_promotion * (1.0 + f64::from(tile.cols) / 64.0) } else { 0.0 };
        let bands = if tile.ping_pong { 1 } else { tile.rows / 64 / tile.consumers };
        let each = if tile.scales.is_some() { rates.scaled_promotion } else { rates.promotion };
        let promotion = each * f64::from(bands * tile.cols.div_ceil(PROMOTED_COLS)) + lone;
        f64::from(tile.rows * tile.cols) / 1024.0 * rates.multiply * slowdown + promotion * f64::from(self.promotes)
    }

    /// The time of a stage if each of [`LIMITS`] were the only one.
    pub(super) fn stage_limits(&self, clusters: u32) -> [f64; LIMITS.len()] {
        if self.tile.weights.is_some() {
            return self.decoding_limits();
        }
        let (tile, rates) = (&self.tile, self.rates);
        let blocks = f64::from(clusters * tile.cluster_blocks());
        let [along_m, along_n] = tile.cluster.map(f64::from);
        let a = self.loads(0, along_n);
        // A cluster whose blocks lie in different groups shares no B.
        let along_m = along_m.min(a.tiles);
        let b = self.loads(1, along_m);

        let fetched = a.weighted + b.weighted;
        let received = if tile.is_pair() { 0.0 } else { f64::from(tile.rows + tile.cols) - a.inside - b.inside };
        // The slowest block has at least one tile at each edge.
        let one_tile = (blocks / (a.tiles * b.tiles * self.planes as f64)).min(1.0);
        let filled = a.beyond.max(a.beyond_at_edge * one_tile) + b.beyond.max(b.beyond_at_edge * one_tile);
        let contenders = (b.tiles / along_n).max(a.tiles / along_m).min(clusters.into());
        let straddling = rates.straddled_contender * f64::from(a.straddles_lines || b.straddles_lines);
        // Only TMA has been timed loading faster into an SM that has its TPC to itself.
        let crowding = 1.0 + rates.crowded_line * f64::from(self.is_crowded(clusters) || !tile.uses_tma());
        let line_into_sm = rates.line_into_sm * crowding * self.l2_slowdown(rates.small_l2_into_sm);
        // For each 64 rows of the tile, wgmma reads those rows of A and all of B.
        let shared_lines = f64::from(tile.rows / 64 * (64 + tile.cols));
        let limits = [
            self.tensor_cores(blocks),
            shared_lines * rates.shared_line,
            rates.issue,
            (fetched + received * rates.multicast_line) * line_into_sm + filled * rates.fill_own,
            fetched * blocks * rates.line_from_l2 * self.l2_slowdown(rates.small_l2_bandwidth),
            rates.load_latency * self.l2_slowdown(rates.small_l2_latency) / f64::from(tile.stages),
            (a.beyond + b.beyond) * blocks * rates.fill_all,
            contenders * rates.contender * self.l2_slowdown(rates.small_l2_contender) * (1.0 + straddling),
        ];
        if tile.uses_tensor_memory() { limits.map(|us| us * B200_STAGE) } else { limits }
    }
}
