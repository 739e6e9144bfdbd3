//! A model of a weight gradient's time. A stage's rates are in clocks of an SM, and the others in microseconds.

use super::{LAUNCH, READ_EFFICIENCY, overlapping};
use crate::TileSpec;

const CLOCKS_A_US: f64 = 1755.0;

/// What one box brings. Pairs are of x and of dy.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stage {
    pub steps: u32,
    /// The passes that shared memory takes over a gather from x.
    pub conflicts: u32,
    pub copies: u32,
    pub lines: [u32; 2],
    pub line_bytes: [u32; 2],
}

/// A weight gradient, as one cut of one variant sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    pub tile: TileSpec,
    pub element_bytes: u32,
    /// Whether it multiplies without tensor cores.
    pub is_exact: bool,
    pub promotes: bool,
    /// Whether dy is transposed in shared memory.
    pub transposes: bool,
    pub slots: u32,
    /// The columns of a slot that are written.
    pub stored_cols: u32,
    pub tiles: u32,
    /// What must come from memory at least once.
    pub input_bytes: f64,
    pub copies_us: f64,
    pub sm_count: u32,
    pub memory_gb_per_s: u32,
    pub stage: Stage,
    pub boxes: u32,
}

/// The time of a copy that makes so many loads and writes so many bytes.
pub(crate) fn pack_us(loads: f64, bytes: f64, memory_gb_per_s: u32) -> f64 {
    LAUNCH + overlapping([loads * 1e-6, 2.0 * bytes / (0.7e3 * f64::from(memory_gb_per_s))])
}

impl Workload {
    fn bands(&self) -> f64 {
        f64::from(self.slots.div_ceil(4))
    }

    fn step_clocks(&self) -> f64 {
        let slowdown = match (self.tile.is_portable(), self.is_exact, self.element_bytes) {
            (false, ..) => 1.0,
            (true, true, _) => 16.0,
            (true, _, 1) => 5.0,
            (true, ..) => 2.5,
        };
        self.bands() * f64::from(self.tile.cols / 2) * slowdown
    }

    /// A time that no box gets under, if the pixels make so many steps.
    pub fn least_us(&self, steps: f64) -> f64 {
        let clocks = steps * self.step_clocks() * f64::from(self.tiles) / f64::from(self.sm_count);
        self.copies_us + 2.0 * LAUNCH + clocks / CLOCKS_A_US
    }

    /// What may bound a stage, each with its clocks.
    fn bounds(&self) -> [(&'static str, f64); 4] {
        let Stage { steps, conflicts, copies, lines, line_bytes } = self.stage;
        let (cols, runs, steps) = (f64::from(self.tile.cols), f64::from(steps.div_ceil(4)), f64::from(steps));
        let bytes = [0, 1].map(|operand| f64::from(lines[operand] * line_bytes[operand]));
        let moved = bytes[0] + bytes[1] * if self.transposes { 3.0 } else { 1.0 };
        let shared = steps * self.bands() * (16.0 * f64::from(conflicts) + cols / 4.0) + moved / 128.0;
        let own_bands = (self.bands() / f64::from(self.tile.consumers)).ceil();
        let chain = 100.0 + own_bands * (steps * cols / 2.0 + runs * (110.0 + if self.promotes { cols } else { 0.0 }));
        let line = |operand: usize| f64::from(lines[operand]) * (f64::from(line_bytes[operand]) / 32.0).max(1.5);
        let loads = 30.0 * f64::from(copies) + line(0) + line(1);
        [
            ("the tensor cores", steps * self.step_clocks()),
            ("shared memory", shared),
            ("latency", chain),
            ("loads", loads),
        ]
    }

    fn memory_us(&self) -> f64 {
        self.input_bytes / (READ_EFFICIENCY * 1e3 * f64::from(self.memory_gb_per_s))
    }

    fn tile_bytes(&self) -> f64 {
        f64::from(self.slots * self.stored_cols * 16 * 4)
    }

    /// The main loops, storing the parts, and adding them up.
    fn phases(&self, stage_us: f64, parts: u32) -> [f64; 3] {
        let shares = f64::from(self.tiles) * f64::from(parts);
        let waves = (shares / f64::from(self.sm_count)).ceil();
        let loops = waves * f64::from(self.boxes.div_ceil(parts)) * stage_us;
        let store = (waves * self.tile_bytes() / 6e4).max(shares * self.tile_bytes() / 3e6);
        let main = LAUNCH + 1.0 + 0.5 * stage_us + loops.max(self.memory_us());
        [main, store, LAUNCH + shares * self.tile_bytes() / 4e6]
    }

    fn stage_us(&self) -> f64 {
        let squares = self.bounds().map(|(_, clocks)| (clocks * clocks) * (clocks * clocks));
        squares.iter().sum::<f64>().sqrt().sqrt() / CLOCKS_A_US
    }

    /// The fastest number of parts, or the most up to a caller's limit, with its time.
    pub fn best_parts(&self, limit: Option<u32>) -> (u32, f64) {
        let (stage_us, most) = (self.stage_us(), self.boxes.min((1 << 30) / self.tiles));
        let weigh = |parts: u32| {
            let parts = parts.clamp(1, most);
            (parts, self.copies_us + self.phases(stage_us, parts).iter().sum::<f64>())
        };
        if let Some(limit) = limit {
            return weigh(limit);
        }
        let filling = |quarters: u32| self.sm_count * quarters / 4 / self.tiles;
        // The fewest parts that leave none longer.
        let trimmed = |parts: u32| self.boxes.div_ceil(self.boxes.div_ceil(parts.max(1)));
        let ways = [4, 8, 12, 16, 2, 1].map(|quarters| weigh(trimmed(filling(quarters))));
        ways.into_iter().fold(weigh(1), |best, way| if way.1 < best.1 { way } else { best })
    }

    /// Where its time goes.
    pub fn describe(&self, parts: u32) -> String {
        let (stage_us, stages) = (self.stage_us(), self.boxes.div_ceil(parts));
        let ([main, store, sum], shares) = (self.phases(stage_us, parts), self.tiles * parts);
        let slowest = self.bounds().into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name);
        let loops_us = f64::from(shares.div_ceil(self.sm_count)) * f64::from(stages) * stage_us;
        let bound = if self.memory_us() > loops_us { "memory" } else { slowest };
        let rest = store + sum;
        format!(
            "{shares} tasks of {stages} stages: {main:.1} us bound by {bound}, {rest:.1} us to store and add the parts"
        )
    }
}
