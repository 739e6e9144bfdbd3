//! The cost model of a convolution's weight gradient (wgrad).
//!
//! A stage takes about as long as its slowest resource, and the mainloop no less than its DRAM traffic. Storing and
//! reducing the split-K partial sums follow. A *task* is one K-split of one tile, a *band* is 64 rows of a tile, and a
//! *step* is one MMA along K. The rates are effective ones, not the hardware's, fitted on an H200 (`docs/wgrad.md`).

use tilewright_kernels::sum::{NARROW_PARTS, WARPS};

use super::overlapping;
use crate::TileSpec;

/// Clock cycles per microsecond. The rates of a stage, from here to `L2_LINE`, are in cycles.
const CLOCKS_A_US: f64 = 1755.0;

/// The tensor cores' time for a column of a band, in one step.
const MULTIPLY: f64 = 0.338;
/// Guesses at the portable path's slowdown over wgmma: with `mma.sync` on 16-bit or wider values, with `mma.sync` on
/// widened fp8 values, and without tensor cores.
const PORTABLE_MULTIPLY: [f64; 3] = [3.0, 6.0, 20.0];
/// Shared memory's time to gather a band of x, to read a column of dy, to receive a byte, and to transpose a byte.
const GATHER: f64 = 17.7;
const READ_COLUMN: f64 = 0.245;
const LAND_BYTE: f64 = 0.00497;
const TRANSPOSE_BYTE: f64 = 0.0148;
/// A warpgroup's latencies: per stage, per batch of steps, per gather, per column, and per promoted column.
const STAGE_WAIT: f64 = 370.0;
const RUN_WAIT: f64 = 144.0;
const GATHER_WAIT: f64 = 24.4;
const COLUMN_WAIT: f64 = 0.251;
const PROMOTE_COLUMN: f64 = 0.713;
/// TMA's time per copy, and per line that it copies.
const COPY: f64 = 12.6;
const LINE: f64 = 1.16;
/// The L2's time per byte and per line, when all SMs are loading.
const L2_BYTE: f64 = 0.018;
const L2_LINE: f64 = 0.193;

/// The times from here on are in microseconds. These are for launching both kernels, and for each wave of tasks.
const START: f64 = 4.21;
const WAVE: f64 = 1.23;
/// The pipeline's fill time before the first MMA, in stages.
const FILL: f64 = 1.32;
/// The achieved share of DRAM bandwidth, the extra traffic of lines under 64 bytes, and the weight of partial sums.
const EFFICIENCY: f64 = 0.852;
const NARROW_LINES: f64 = 0.0727;
const PART_TRAFFIC: f64 = 1.28;
/// Per byte of partial sums: one block's time to store it, and the whole GPU's time to store and read it.
const STORE_BYTE: f64 = 1.37e-6;
const PART_BYTE: f64 = 1.67e-7;
/// The reduction kernel's time per element written, and per L2 round trip, which fetches `TRIP_PARTS` K-splits.
const PLACE: f64 = 1.77e-7;
const TRIP: f64 = 0.239;
const TRIP_PARTS: u32 = WARPS * NARROW_PARTS;

/// Operand copies: the fixed time if there are any, the time per copy, and the achieved share of DRAM bandwidth.
const COPIES: f64 = 1.0;
const EACH_COPY: f64 = 0.0647;
const COPY_EFFICIENCY: f64 = 0.962;
/// The time per load in a plain copy, per load in a folding copy, and per load that has a sector to itself.
const LOAD: f64 = 2.82e-7;
const FOLDED_LOAD: f64 = 1.59e-6;
const SCATTERED_LOAD: f64 = 3.5e-6;

/// The work of one stage, which loads one box. Each pair of values is for x and for dy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stage {
    pub steps: u32,
    /// The bank conflict degree of a gather from x: the number of passes that shared memory needs.
    pub conflicts: u32,
    pub copies: u32,
    pub lines: [u32; 2],
    pub line_bytes: [u32; 2],
}

/// The cost model's inputs for one wgrad, computed by one variant with one cut.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub tile: TileSpec,
    pub element_bytes: u32,
    /// Whether the kernel multiplies in exact f32, without tensor cores.
    pub is_exact: bool,
    pub promotes: bool,
    /// Whether dy is transposed in shared memory.
    pub transposes: bool,
    pub slots: u32,
    /// The number of columns that are stored for each slot (16 channels at one tap).
    pub stored_cols: u32,
    pub tiles: u32,
    /// The bytes of x and dy that must be read from DRAM at least once.
    pub input_bytes: f64,
    pub copies_us: f64,
    pub sm_count: u32,
    pub memory_gb_per_s: u32,
    pub stage: Stage,
    pub boxes: u32,
}

/// A copy that repacks x or dy before the wgrad kernel.
pub(crate) struct Packing {
    pub bytes: f64,
    pub loads: f64,
    pub folds: bool,
    /// The loads that share no sector with their neighbours'.
    pub scattered_loads: f64,
}

pub(crate) fn copies_us(copies: impl Iterator<Item = Packing>, memory_gb_per_s: u32) -> f64 {
    let us = |Packing { bytes, loads, folds, scattered_loads }| {
        let memory = 2.0 * bytes / (COPY_EFFICIENCY * 1e3 * f64::from(memory_gb_per_s));
        EACH_COPY
            + overlapping([memory, loads * if folds { FOLDED_LOAD } else { LOAD }, scattered_loads * SCATTERED_LOAD])
    };
    copies.map(us).reduce(|first, second| first + second).map_or(0.0, |all| COPIES + all)
}

/// The 4-norm of `times`, a smooth maximum for work that overlaps well. Two square roots beat a cube root in speed.
fn slowest_or_so(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().map(|time| (time * time) * (time * time)).sum::<f64>().sqrt().sqrt()
}

impl Workload {
    fn bands(&self) -> u32 {
        self.slots.div_ceil(4)
    }

    fn step_clocks(&self) -> f64 {
        let kind = if self.is_exact { 2 } else { usize::from(self.element_bytes == 1) };
        let slowdown = if self.tile.is_portable() { PORTABLE_MULTIPLY[kind] } else { 1.0 };
        f64::from(self.bands() * self.tile.cols) * MULTIPLY * slowdown
    }

    fn gather_clocks(&self, conflicts: u32) -> f64 {
        f64::from(self.bands()) * (GATHER * f64::from(conflicts) + READ_COLUMN * f64::from(self.tile.cols))
    }

    /// A lower bound on the time with any box, if all the pixels take `steps` steps.
    pub fn least_us(&self, steps: f64) -> f64 {
        let step = slowest_or_so([self.step_clocks(), self.gather_clocks(1)]);
        self.copies_us + START + WAVE + steps * step * f64::from(self.tiles) / f64::from(self.sm_count) / CLOCKS_A_US
    }

    /// The cycles per stage of each resource that may limit it, with the resource's name, for a grid of `tasks` tasks.
    fn bounds(&self, tasks: u32) -> [(&'static str, f64); 5] {
        let (Stage { steps, conflicts, copies, lines, line_bytes }, tile) = (self.stage, self.tile);
        let has_long_runs = !self.promotes && tile.rows / 64 / tile.consumers * tile.cols / 2 <= 96;
        let runs = if has_long_runs {
            steps / 8 + if steps % 8 == 7 { 1 } else { (steps % 8).div_ceil(4) }
        } else {
            steps.div_ceil(4)
        };
        let (cols, runs, steps) = (f64::from(tile.cols), f64::from(runs), f64::from(steps));
        let [of_x, of_dy] = [0, 1].map(|operand| f64::from(lines[operand] * line_bytes[operand]));
        let (bytes, lines) = (of_x + of_dy, f64::from(lines[0] + lines[1]));
        let transposing = if self.transposes { TRANSPOSE_BYTE * of_dy } else { 0.0 };
        let run = RUN_WAIT + if self.promotes { PROMOTE_COLUMN * cols } else { 0.0 };
        let band = steps * (COLUMN_WAIT * cols + GATHER_WAIT * f64::from(conflicts)) + runs * run;
        let busy = f64::from(tasks.min(self.sm_count)) / f64::from(self.sm_count);
        [
            ("the tensor cores", steps * self.step_clocks()),
            ("shared memory", steps * self.gather_clocks(conflicts) + LAND_BYTE * bytes + transposing),
            ("latency", STAGE_WAIT + f64::from(self.bands().div_ceil(tile.consumers)) * band),
            ("TMA", COPY * f64::from(copies) + LINE * lines),
            ("the L2", busy * (L2_BYTE * bytes + L2_LINE * lines)),
        ]
    }

    /// With `parts` K-splits: the mainloop's time, DRAM's time, and the time of the launches, stores and reduction.
    fn phases(&self, parts: u32) -> [f64; 3] {
        let (tasks, tile_bytes) = (self.tiles * parts, f64::from(self.slots * self.stored_cols * 16 * 4));
        let (waves, partial_bytes) = (f64::from(tasks.div_ceil(self.sm_count)), f64::from(tasks) * tile_bytes);
        let stage_us = slowest_or_so(self.bounds(tasks).map(|(_, clocks)| clocks)) / CLOCKS_A_US;
        let is_narrow = self.stage.line_bytes.iter().any(|&bytes| bytes < 64);
        let traffic =
            self.input_bytes * if is_narrow { 1.0 + NARROW_LINES } else { 1.0 } + PART_TRAFFIC * partial_bytes;
        let elements = f64::from(self.tiles) * f64::from(self.slots * 16 * self.tile.cols);
        let sum = PART_BYTE * partial_bytes + PLACE * elements + TRIP * f64::from(parts.div_ceil(TRIP_PARTS));
        [
            waves * f64::from(self.boxes.div_ceil(parts)) * stage_us,
            traffic / (EFFICIENCY * 1e3 * f64::from(self.memory_gb_per_s)),
            START + FILL * stage_us + waves * (WAVE + STORE_BYTE * tile_bytes) + sum,
        ]
    }

    /// The fastest number of K-splits, or the most that `limit` allows if it is given, with the modelled time.
    pub fn best_splits(&self, limit: Option<u32>) -> (u32, f64) {
        let weigh = |parts: u32| {
            let parts = parts.clamp(1, self.boxes.min((1 << 30) / self.tiles));
            let [stages, memory, rest] = self.phases(parts);
            (parts, self.copies_us + slowest_or_so([stages, memory]) + rest)
        };
        if let Some(limit) = limit {
            return weigh(limit);
        }
        // The K-splits that fill `quarters` quarter-waves, lowered as far as possible without lengthening any split.
        let filling = |quarters: u32| {
            self.boxes.div_ceil(self.boxes.div_ceil((self.sm_count * quarters / 4 / self.tiles).max(1)))
        };
        let ways = [8, 12, 16, 2, 1].map(|quarters| weigh(filling(quarters)));
        ways.into_iter().fold(weigh(filling(4)), |best, way| if way.1 < best.1 { way } else { best })
    }

    /// A breakdown of the time with `parts` K-splits, for `explain`.
    pub fn describe(&self, parts: u32) -> String {
        let ([stages, memory, rest], tasks) = (self.phases(parts), self.tiles * parts);
        let slowest = self.bounds(tasks).into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name);
        let (bound, us) = (if memory > stages { "memory" } else { slowest }, slowest_or_so([stages, memory]));
        let count = self.boxes.div_ceil(parts);
        format!("{tasks} tasks of {count} stages: {us:.1} us bound by {bound}, {rest:.1} us to launch and to reduce")
    }
}
