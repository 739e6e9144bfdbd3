//! A model of a tile kernel's time, in microseconds.
//!
//! A tile's time is its mainloop stages plus its store; the two overlap in ping-pong. A kernel's time is its waves of
//! tiles, and at least its DRAM time. `benches/` has the fitter that finds the rates, and the timings that it uses.

pub(crate) mod conv;
mod fitted;
mod in_cluster;
mod ragged;
mod rates;
mod reduction_kernel;
mod split;
mod stage;
mod store;
mod traffic;
mod weights;

use tilewright_dsl::tile::{Partition, Shares};

pub use self::fitted::FITTED;
pub use self::rates::Rates;
use self::stage::LIMITS;
pub(crate) use self::store::{Store, stores_transposed};
use crate::device::DeviceDescription;
use crate::error::{Error, Result};
use crate::{DType, GroupAxis, TileSpec};

/// A stage's depth along K, and the L2's line size. In this model a *line* is this many bytes of one operand row.
const LINE_BYTES: usize = 128;
const SECTOR_BYTES: usize = 32;

/// The sizes of L2 that the timings cover. The effect of its size on bandwidth is not extrapolated beyond them.
const FITTED_L2_BYTES: [f64; 2] = [(50 << 20) as f64, (60 << 20) as f64];
/// Guesses at a repacking kernel's launch time, and at the share of DRAM's nominal bandwidth that it reaches.
const REPACK_LAUNCH: f64 = 1.4;
const REPACK_EFFICIENCY: f64 = 0.15;

/// The cost model's inputs for one GEMM, computed with one tile configuration.
#[derive(Clone, Copy, Debug)]
pub struct Workload<'r> {
    pub rates: &'r Rates,
    tile: TileSpec,
    shape: [usize; 3],
    /// The size of an input element and of an output element.
    element_bytes: [usize; 2],
    /// The batch size.
    pub planes: usize,
    pub promotes: bool,
    /// Whether K is the contiguous axis of A, and of B.
    pub k_major: [bool; 2],
    pub store: Store,
    /// Whether the epilogue applies a bias, an activation or the like to the accumulator.
    pub activates: bool,
    memory_gb_per_s: u32,
    sm_count: u32,
    l2_bytes: u64,
    /// How much larger the largest fitted L2 is, as a share of this one.
    l2_shortfall: f64,
    /// The grouped axis of a grouped GEMM. `planes` then counts the groups, and `shape` is a typical group's.
    pub groups: Option<GroupAxis>,
    /// Whether split-K may use a reduction kernel. That needs an unbatched GEMM with no fused epilogue.
    pub allows_reduction_kernel: bool,
}

/// Estimates the resident clusters. None can span two GPCs: pairs fill every GPC, and larger ones idle 10% of SMs.
pub(crate) fn resident_clusters(device: &DeviceDescription, tile: TileSpec) -> u32 {
    let usable = if tile.cluster_blocks() > 2 { device.sm_count * 10 / 11 } else { device.sm_count };
    // The driver keeps a kilobyte for each block, and barriers take a little.
    let fitting = (device.shared_bytes_per_block + 1024) / (tile.stages * tile.stage_bytes() + 2048);
    (usable * tile.blocks_an_sm().min(fitting.max(1)) / tile.cluster_blocks()).max(1)
}

pub(crate) fn repack_us(bytes: usize, device: &DeviceDescription) -> f64 {
    REPACK_LAUNCH + bytes as f64 / (REPACK_EFFICIENCY * 1e3 * f64::from(device.memory_gb_per_s))
}

/// The 3-norm of `times`: a smooth maximum, for work that overlaps imperfectly.
fn overlapping<const COUNT: usize>(times: [f64; COUNT]) -> f64 {
    times.iter().map(|time| time * time * time).sum::<f64>().cbrt()
}

/// A lower bound on [`overlapping`] that needs no cube root. For two times it is within 1%.
fn overlapping_floor<const COUNT: usize>(times: [f64; COUNT]) -> f64 {
    // Unlike `f64::max`, this is one instruction. The start keeps the divisor above zero.
    let most = times.into_iter().fold(1e-30, |most, time| if time > most { time } else { most });
    let (cube, sum) = (most * most * most, times.iter().map(|time| time * time * time).sum::<f64>());
    // One of Halley's steps towards the root, which from below never overshoots.
    most * (cube + 2.0 * sum) / (2.0 * cube + sum)
}

impl Workload<'_> {
    pub fn new(tile: TileSpec, shape: [usize; 3], types: [DType; 2], device: &DeviceDescription) -> Self {
        Self {
            rates: if tile.weights.is_some() { &weights::RATES } else { &FITTED },
            tile,
            shape,
            element_bytes: types.map(DType::bytes),
            planes: 1,
            promotes: false,
            k_major: [true; 2],
            store: Store::Tma,
            activates: false,
            memory_gb_per_s: device.memory_gb_per_s,
            sm_count: device.sm_count,
            l2_bytes: device.l2_bytes,
            l2_shortfall: FITTED_L2_BYTES[1] / (device.l2_bytes as f64).clamp(FITTED_L2_BYTES[0], FITTED_L2_BYTES[1])
                - 1.0,
            groups: None,
            allows_reduction_kernel: false,
        }
    }

    pub fn us_at(&self, rates: &Rates, resident: u32, splits: u32) -> f64 {
        Workload { rates, ..*self }.us(resident, splits)
    }

    fn tiles(&self) -> Option<u32> {
        let [m, n, _] = self.shape;
        Partition::tiles(self.tile, [self.planes, m, n].map(|size| size as u32))
    }

    /// The number of elements along K in a stage.
    fn depth(&self) -> usize {
        if self.tile.weights.is_some() { self.tile.depth as usize } else { LINE_BYTES / self.element_bytes[0] }
    }

    pub fn k_blocks(&self) -> u32 {
        self.shape[2].div_ceil(self.depth()) as u32
    }

    fn shares(&self, resident: u32, splits: u32) -> Option<Shares> {
        if self.is_ragged() {
            return self.ragged_shares(resident, splits, false);
        }
        let tiles = self.tiles()?;
        let shares = Shares::new(self.tile, tiles, self.k_blocks(), resident, splits);
        let is_in_clusters = self.splits_in_clusters(tiles, shares.splits, resident);
        Some(if is_in_clusters { Shares::in_clusters(tiles, shares.k_blocks, shares.splits) } else { shares })
    }

    /// The kernel's tile schedule, for `resident` resident clusters and at most `splits` K-splits.
    pub fn partition(&self, resident: u32, splits: u32) -> Result<Partition> {
        let ([m, n, _], tile) = (self.shape, self.tile);
        let shares = self.shares(resident, splits).ok_or_else(|| Error::TooLarge {
            what: format!("an output of [{m}, {n}] in tiles of {}x{}", tile.rows, tile.cols),
            limit: "2^30 tiles".to_owned(),
        })?;
        Ok(self.ordered([m as u32, n as u32], shares))
    }

    pub fn us(&self, resident: u32, splits: u32) -> f64 {
        if self.is_ragged() {
            return self.ragged_us(resident, splits);
        } else if let Some(batch) = self.splits_as_batch(resident, splits) {
            return batch.reduction_us(resident);
        }
        self.shares(resident, splits).map_or(f64::INFINITY, |shares| self.us_of(&shares))
    }

    /// The number of tiles, waves and K-splits, and the limiting resource, in words for `explain`.
    pub fn describe(&self, resident: u32, splits: u32) -> String {
        if let Some(batch) = self.splits_as_batch(resident, splits) {
            return format!("{}; a second kernel sums {} K-splits", batch.describe(resident, 1), batch.planes);
        }
        let Some(shares) = self.shares(resident, splits) else { return "it has too many tiles".to_owned() };
        let limits = self.stage_limits(shares.clusters);
        let slowest = (0..limits.len()).max_by(|&a, &b| limits[a].total_cmp(&limits[b])).unwrap_or(0);
        let Times { busy, memory, tail } = self.times(&shares);
        let causes = [
            (busy, LIMITS[slowest]),
            (memory, "memory"),
            (tail, "storing"),
            (self.launch(shares.clusters), "the launch"),
        ];
        let (_, cause) = causes.into_iter().fold(causes[0], |most, next| if next.0 > most.0 { next } else { most });
        let blocks = self.tile.cluster_blocks();
        let waves = f64::from(shares.whole_tiles + shares.split_tiles) / f64::from(resident);
        let cut = if let Some(splits) = shares.split_cluster() {
            format!(", each in a cluster of {splits} K-splits")
        } else if shares.split_tiles > 0 {
            format!(", {} of them in {} K-splits", shares.split_tiles * blocks, shares.splits)
        } else {
            String::new()
        };
        format!(
            "{} tiles in {waves:.2} waves{cut}; bound by {cause}",
            (shares.whole_tiles + shares.split_tiles) * blocks
        )
    }

    fn tile_overhead(&self) -> f64 {
        self.rates.tile + if self.groups.is_some() { self.rates.group_seek } else { 0.0 }
    }

    /// Whether `clusters` clusters take more than half of the SMs.
    fn is_crowded(&self, clusters: u32) -> bool {
        2 * clusters * self.tile.cluster_blocks() > self.sm_count
    }

    fn launch(&self, clusters: u32) -> f64 {
        let crowded = if self.is_crowded(clusters) { self.rates.crowded_launch } else { 0.0 };
        let groups = if self.groups.is_some() { self.rates.group_launch } else { 0.0 };
        let cluster = if self.tile.cluster_blocks() > 1 { self.rates.cluster_launch } else { 0.0 };
        let first_stage = f64::from(self.tile.rows + self.tile.cols) * self.rates.first_line;
        self.rates.launch + crowded + groups + first_stage + cluster
    }

    /// The steady-state time per tile, given the times of its mainloop and of its store.
    fn in_turn(&self, stages: f64, store: f64, overlap: impl Fn([f64; 2]) -> f64) -> f64 {
        if self.tile.ping_pong || self.tile.uses_tensor_memory() {
            overlap([stages, store]) + store * self.rates.store_beside
        } else {
            let exposed = if self.tile.consumers == 3 { self.rates.staggered_store } else { self.rates.store_between };
            stages + store * exposed
        }
    }

    /// The time of `tiles` unsplit tiles, given the time of a cluster's first tile and of each later one.
    fn waves_us(&self, tiles: u32, clusters: u32, [first, later]: [f64; 2]) -> f64 {
        let clusters = clusters.max(1);
        let waves = tiles.div_ceil(clusters);
        if waves <= 1 {
            return f64::from(waves) * first;
        }
        let idle_share = f64::from(waves) - f64::from(tiles) / f64::from(clusters);
        first * (1.0 - self.rates.idle_gain * idle_share) + f64::from(waves - 1) * later
    }

    fn times(&self, shares: &Shares) -> Times {
        let (stage, store) = (overlapping(self.stage_limits(shares.clusters)), self.store_us(shares.clusters));
        let whole = f64::from(shares.k_blocks) * stage + self.tile_overhead();
        let mut busy =
            self.waves_us(shares.whole_tiles, shares.clusters, [whole, self.in_turn(whole, store, overlapping)]);
        let mut tail = store;
        if let Some(splits) = shares.split_cluster() {
            let slowdown = 1.0 + self.rates.cluster_stage * f64::from(splits - 1);
            busy += f64::from(shares.head_blocks.max(shares.tail_blocks)) * stage * slowdown;
            tail += self.cluster_fix_up(splits);
        } else if shares.split_tiles > 0 {
            let part = f64::from(shares.tail_blocks) * stage;
            let turn = self.in_turn(part, self.rates.turn_write * self.partial_write(), overlapping);
            let splits = part + f64::from(shares.turns.saturating_sub(1)) * turn;
            busy += splits.max(f64::from(shares.head_blocks) * stage);
            tail += self.fix_up(shares.whole_tiles.div_ceil(shares.clusters.max(1)))(shares.splits);
        }
        Times { busy, memory: self.memory_us(self.reread_bytes(shares.clusters)), tail }
    }

    fn us_of(&self, shares: &Shares) -> f64 {
        let Times { busy, memory, tail } = self.times(shares);
        self.launch(shares.clusters) + overlapping([busy, memory]) + tail
    }
}

struct Times {
    /// The time of the mainloops, with the stores between them.
    busy: f64,
    memory: f64,
    /// The fix-up of split-K, and the last store.
    tail: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_of_an_overlap_is_just_under_it() {
        for times in (0..=3000).map(|step| [1000.0, f64::from(step)]) {
            let ratio = overlapping_floor(times) / overlapping(times);
            assert!((0.99..1.0 + 1e-12).contains(&ratio), "{ratio} for {times:?}");
        }
        assert!(overlapping_floor([1.0; 7]) < overlapping([1.0; 7]) && overlapping_floor([0.0; 2]) < 1e-20);
    }
}
