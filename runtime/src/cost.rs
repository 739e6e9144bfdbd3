//! A model of a tile kernel's time, in SM cycles.
//!
//! A stage takes as long as the slowest of the tensor cores, shared memory and the L2. A tile is its stages and its
//! store, which overlap in ping-pong. The kernel is its waves of tiles, and no faster than memory.

use tilewright_dsl::tile::{Partition, Shares};

use crate::{DType, DeviceDescription, Error, Result, TileSpec};

/// The numbers of parts that are worth comparing.
const SPLITS: [u32; 8] = [2, 3, 4, 6, 8, 11, 16, 32];
/// The depth of a stage.
const K_BLOCK_BYTES: usize = 128;

/// The bytes that an SM moves in a cycle.
const SHARED_BYTES: f64 = 128.0;
const LOAD_BYTES: f64 = 56.0;
const MAPPED_STORE_BYTES: f64 = 20.0;
const STRIDED_STORE_BYTES: f64 = 8.0;
const PART_WRITE_BYTES: f64 = 12.0;
const PART_READ_BYTES: f64 = 48.0;
/// The bytes that the whole device moves in a cycle.
const L2_BYTES: f64 = 6400.0;
const MEMORY_BYTES: f64 = 2200.0;
const REPACK_BYTES: f64 = 400.0;
/// In cycles.
const LAUNCH: f64 = 3000.0;
const CLUSTER_LAUNCH: f64 = 600.0;
const TURNAROUND: f64 = 400.0;
const TICKET: f64 = 3000.0;
const PART_LATENCY: f64 = 700.0;
/// What each promotion adds to a stage.
const PROMOTION: f64 = 50.0;
/// A busy card is held to its power limit, so each byte from the L2 costs this many cycles even if it is hidden.
const LOAD_ENERGY: f64 = 0.0012;

/// A product, as one tile sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    tile: TileSpec,
    shape: [usize; 3],
    /// Of an input and of the output.
    element_bytes: [usize; 2],
    pub promotes: bool,
    pub stores_by_tma: bool,
}

/// A cluster cannot span two groups of SMs. Pairs fill every group, and larger clusters leave about 10% idle.
pub(crate) fn resident_clusters(device: &DeviceDescription, tile: TileSpec) -> u32 {
    let usable = if tile.cluster_blocks() > 2 { device.sm_count * 10 / 11 } else { device.sm_count };
    (usable / tile.cluster_blocks()).max(1)
}

pub(crate) fn repack_cycles(bytes: usize) -> f64 {
    LAUNCH + bytes as f64 / REPACK_BYTES
}

impl Workload {
    pub fn new(tile: TileSpec, shape: [usize; 3], types: [DType; 2]) -> Self {
        Self { tile, shape, element_bytes: types.map(DType::bytes), promotes: false, stores_by_tma: true }
    }

    fn shares(&self, resident: u32, parts: u32) -> Option<Shares> {
        let [m, n, k] = self.shape;
        let k_blocks = (k * self.element_bytes[0]).div_ceil(K_BLOCK_BYTES) as u32;
        Some(Shares::new(self.tile, Partition::tiles(self.tile, [1, m as u32, n as u32])?, k_blocks, resident, parts))
    }

    /// What the kernel is told, when `resident` clusters run at once.
    pub fn partition(&self, resident: u32, parts: u32) -> Result<Partition> {
        let ([m, n, _], tile) = (self.shape, self.tile);
        let shares = self.shares(resident, parts).ok_or_else(|| Error::TooLarge {
            what: format!("an output of [{m}, {n}] in tiles of {}x{}", tile.rows, tile.cols),
            limit: "2^30 tiles".to_owned(),
        })?;
        Ok(Partition::new(tile, [m as u32, n as u32], shares))
    }

    /// Calls `visit` with each number of parts that is worth a look, or with the one that is `forced`, and its time.
    pub fn weigh_splits(&self, resident: u32, forced: Option<u32>, mut visit: impl FnMut(u32, f64)) {
        let first = forced.unwrap_or(1);
        visit(first, self.cycles(resident, first));
        let mut last = 1;
        for parts in SPLITS.into_iter().filter(|_| forced.is_none()) {
            let Some(shares) = self.shares(resident, parts).filter(|shares| shares.parts > last) else { break };
            visit(shares.parts, self.cycles_of(&shares));
            last = shares.parts;
        }
    }

    /// The number of parts that ends first.
    pub fn best_split(&self, resident: u32) -> u32 {
        let mut best = (1, f64::INFINITY);
        self.weigh_splits(resident, None, |parts, cycles| best = if cycles < best.1 { (parts, cycles) } else { best });
        best.0
    }

    pub fn cycles(&self, resident: u32, parts: u32) -> f64 {
        self.shares(resident, parts).map_or(f64::INFINITY, |shares| self.cycles_of(&shares))
    }

    fn stage(&self, clusters: u32) -> f64 {
        let (tile, [m, n, _]) = (self.tile, self.shape.map(|size| size as f64));
        let [rows, cols, along_m, along_n] = [tile.rows, tile.cols, tile.cluster[0], tile.cluster[1]].map(f64::from);
        let bytes = |lines: f64| lines * K_BLOCK_BYTES as f64;
        // Each band of 64 rows reads all of B's tile.
        let multiply = (rows * cols / 32.0).max(rows / 64.0 * bytes(64.0 + cols) / SHARED_BYTES);
        let promotions = if self.promotes { (rows * cols / (128.0 * 192.0)).ceil() } else { 0.0 };
        let loaded = bytes(rows.min(m) / along_n + cols.min(n) / along_m);
        let load = loaded / LOAD_BYTES.min(L2_BYTES / f64::from(clusters * tile.cluster_blocks()));
        (multiply + promotions * PROMOTION).max(load) + loaded * LOAD_ENERGY
    }

    fn cycles_of(&self, shares: &Shares) -> f64 {
        let ([m, n, k], [input, output]) = (self.shape.map(|size| size as f64), self.element_bytes.map(|b| b as f64));
        let (stage, area) = (self.stage(shares.clusters), f64::from(self.tile.rows).min(m) * f64::from(self.tile.cols));
        let overlapped = |first: f64, second: f64| if self.tile.ping_pong { first.max(second) } else { first + second };
        let store = area * output / if self.stores_by_tma { MAPPED_STORE_BYTES } else { STRIDED_STORE_BYTES };
        let waves = f64::from(shares.whole.div_ceil(shares.clusters.max(1)));
        let whole_tile = f64::from(shares.k_blocks) * stage;
        let mut busy =
            waves * overlapped(whole_tile, TURNAROUND + store) + if self.tile.ping_pong { store } else { 0.0 };
        if shares.cut > 0 {
            let write = TICKET + 4.0 * area / PART_WRITE_BYTES;
            let read = f64::from(shares.parts - 1) * (PART_LATENCY + 4.0 * area / PART_READ_BYTES) + store;
            let part = f64::from(shares.part_blocks) * stage;
            let turns = part + f64::from(shares.turns - 1) * overlapped(part, 0.8 * write);
            let hidden = if self.tile.ping_pong && waves > 0.0 { whole_tile } else { 0.0 };
            let meeting = (write + read - hidden).max(0.1 * (write + read));
            busy += turns.max(f64::from(shares.head_blocks) * stage) + meeting;
        }
        let memory = ((m + n) * k * input + m * n * output) / MEMORY_BYTES;
        let launch = LAUNCH + if self.tile.cluster_blocks() > 1 { CLUSTER_LAUNCH } else { 0.0 };
        // The two overlap, but not perfectly.
        launch + busy.max(memory) + 0.1 * busy.min(memory)
    }
}
