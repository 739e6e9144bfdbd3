//! A tile as written, and its check against its architecture's limits.

use proc_macro2::Span;
use syn::parse::ParseStream;
use syn::{Error, Result};

use super::microscaling::Microscaling;
use crate::arch::Arch;
use crate::fields::{Located, parse_choice};
/// One staging buffer for each of a consumer's four warps.
const BUFFER_BYTES: u32 = 4 * 2048;
const MAX_BUFFERS: u32 = 4;
/// The two mbarriers of a stage, or of the consumers' turns.
const BARRIER_BYTES: u32 = 16;
/// The mbarriers of two accumulators in tensor memory, and the word that holds their address.
const TENSOR_MEMORY_BYTES: u32 = 2 * BARRIER_BYTES + 8;
/// The period of the 128-byte swizzle.
pub(super) const STAGE_ALIGN_BYTES: u32 = 1024;
const DEFAULT_MAX_STAGES: u32 = 8;
/// The registers that a consumer needs for addresses, counters and its epilogue.
const SPARE_REGISTERS: u32 = 32;

#[derive(Default)]
pub struct TileFields {
    pub(super) shape: Option<Located<[u32; 2]>>,
    pub(super) stages: Option<Located<u32>>,
    pub(super) cluster: Option<Located<[u32; 2]>>,
    pub(super) consumers: Option<Located<u32>>,
    pub(super) schedule: Option<Located<&'static str>>,
    pub(super) arch: Option<Located<Arch>>,
    pub(super) scales: Option<Located<&'static str>>,
    pub(super) depth: Option<Located<u32>>,
    pub gather: Option<Located<&'static str>>,
    pub(super) scheduler: Option<Located<&'static str>>,
    pub split_k: Option<Located<&'static str>>,
}

/// A tile that the hardware can run.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: u32,
    pub cols: u32,
    pub stages: u32,
    pub consumers: u32,
    pub cluster: [u32; 2],
    pub ping_pong: bool,
    /// Whether its consumer loads its own stages.
    pub unified: bool,
    pub arch: Arch,
    pub is_dynamic: bool,
    pub splits_in_cluster: bool,
    /// The size of a convolution's stage, which does not follow from the tile's shape. A GEMM has none.
    pub patch_bytes: Option<u32>,
    /// The granularity of B's block scales, `Line` or `Square`, if the tile is block-scaled.
    pub scales: Option<&'static str>,
    pub microscaling: Option<Microscaling>,
    pub weights: Option<Decoding>,
    /// The operand that is loaded from computed addresses, `A` or `B`.
    pub gather: Option<&'static str>,
    /// The span of the tile's `shape`, where errors are reported.
    pub span: Span,
}

/// The extra settings of a tile for quantised weights.
#[derive(Clone, Copy)]
pub struct Decoding {
    pub format: &'static str,
    /// The values of K in a stage.
    pub depth: u32,
}

impl TileFields {
    /// Parses the value of one of a tile's keys.
    pub fn parse_value(&mut self, key: &str, input: ParseStream<'_>) -> Result<()> {
        match key {
            "shape" => self.shape = Some(input.parse()?),
            "stages" => self.stages = Some(input.parse()?),
            "depth" => self.depth = Some(input.parse()?),
            "cluster" => self.cluster = Some(input.parse()?),
            "schedule" => {
                self.schedule = Some(parse_choice(input, "a schedule", &["Cooperative", "PingPong", "Unified"])?)
            }
            "arch" => self.arch = Some(Arch::parse(input)?),
            "scales" => self.scales = Some(parse_choice(input, "a granularity of scales", &["Line", "Square"])?),
            "gather" => self.gather = Some(parse_choice(input, "an operand", &["A", "B"])?),
            "scheduler" => self.scheduler = Some(parse_choice(input, "a tile scheduler", &["Static", "Dynamic"])?),
            "split_k" => self.split_k = Some(parse_choice(input, "a place to add K-splits", &["Global", "Cluster"])?),
            _ => self.consumers = Some(input.parse()?),
        }
        Ok(())
    }

    pub fn check(&self, braces: Span, microscaling: Option<Microscaling>) -> Result<Tile> {
        let shape = self.shape.ok_or_else(|| Error::new(braces, "a tile needs a shape: add `shape: [128, 128]`"))?;
        let [rows, cols] = shape.value;
        if let Some(depth) = self.depth {
            return depth.refuse("only a tile for quantised weights takes a K depth: remove `depth`");
        }
        if !matches!(rows, 64 | 128 | 192 | 256) {
            return shape.refuse(format!("a tile cannot have {rows} rows, as wgmma takes 64: use 64, 128, 192 or 256"));
        }
        if !(16..=256).contains(&cols) || cols % 16 != 0 {
            return shape.refuse(format!("a tile cannot have {cols} columns: use a multiple of 16, up to 256"));
        }
        let mut tile = Tile { rows, cols, arch: self.arch(), microscaling, ..Tile::placeholder(shape.span) };
        if self.schedule_if("PingPong").is_some() {
            (tile.ping_pong, tile.consumers) = (true, 2);
            if let Some(consumers) = self.consumers.filter(|consumers| consumers.value != 2) {
                return consumers.refuse("ping-pong takes 2 consumers: remove `consumers`");
            }
        } else {
            tile.consumers = self.check_consumers(rows, "rows")?;
        }
        self.check_arch()?;
        if tile.arch == Arch::Sm100a {
            self.check_tensor_memory(&tile)?;
        }
        microscaling.map(|format| self.check_microscaling(&tile, format)).transpose()?;
        if let Some(schedule) = self.schedule_if("Unified") {
            (tile.unified, tile.consumers) = (true, 1);
            if tile.arch.has_tma() {
                return schedule
                    .refuse("`Unified` is only for sm_80 and sm_89: remove `schedule`, or add `arch: sm_80`");
            }
            if let Some(consumers) = self.consumers.filter(|consumers| consumers.value != 1) {
                return consumers.refuse("a unified tile has 1 consumer: remove `consumers`");
            }
        }
        let max_cols = tile.max_accumulator_registers() * tile.threads_per_tile() / rows / 16 * 16;
        tile.check_registers(&format!("use at most {max_cols} columns, or fewer rows"))?;
        if tile.consumers == 3 && cols > 192 {
            // ptxas needs every instruction to fit in the 128 registers that a block of 512 threads starts with.
            return shape.refuse(format!("3 consumers lack the registers for {cols} columns: use at most 192"));
        }
        tile.scales = self.check_scales(&tile)?;
        tile.gather = self.gather.map(|gather| gather.value);
        if let Some(gather) = self.gather.filter(|_| tile.scales.is_some()) {
            return gather.refuse("a tile with `scales` cannot gather: remove `gather`");
        }
        tile.cluster = self.check_cluster(&tile)?;
        tile.stages = self.check_stages(&tile)?;
        self.check_scheduling(tile)
    }

    pub(super) fn schedule_if(&self, name: &str) -> Option<Located<&'static str>> {
        self.schedule.filter(|schedule| schedule.value == name)
    }

    fn arch(&self) -> Arch {
        self.arch.map(|arch| arch.value).unwrap_or_default()
    }

    /// The tile's architecture, for a kind of tile that only these two have. `what` names it.
    pub(super) fn ampere_or_hopper(&self, what: &str) -> Result<Arch> {
        self.arch.map_or(Ok(Arch::default()), |arch| arch.require_ampere_or_hopper(what))
    }

    /// The number of consumers that share `extent` rows or columns, as `axis` says.
    pub(super) fn check_consumers(&self, extent: u32, axis: &str) -> Result<u32> {
        let usual = Tile::default_consumers(extent);
        match self.consumers {
            None => Ok(usual),
            Some(Located { value, .. }) if (1..=3).contains(&value) && extent.is_multiple_of(64 * value) => Ok(value),
            Some(given) => given.refuse(format!(
                "{} consumers cannot share {extent} {axis}, as each of 1 to 3 takes a multiple of 64: use {usual}",
                given.value
            )),
        }
    }

    /// Refuses a cluster or ping-pong that the tile's architecture lacks.
    pub(super) fn check_arch(&self) -> Result<()> {
        let arch = self.arch();
        match (self.cluster.filter(|cluster| cluster.value != [1, 1]), self.schedule_if("PingPong")) {
            (Some(cluster), _) if !arch.has_tma() => {
                cluster.refuse(format!("{arch} has no clusters: remove `cluster`"))
            }
            (Some(cluster), _) if arch == Arch::Sm120a => {
                cluster.refuse("multicast is slow on sm_120a: remove `cluster`")
            }
            (_, Some(schedule)) if arch != Arch::Sm90a => schedule.refuse("ping-pong needs sm_90a: remove `schedule`"),
            _ => Ok(()),
        }
    }

    fn check_scales(&self, tile: &Tile) -> Result<Option<&'static str>> {
        let Some(scales) = self.scales else { return Ok(None) };
        let arch = self.ampere_or_hopper("a tile with `scales`")?;
        if tile.unified {
            return scales.refuse("a unified tile has no producer to copy the scales: remove `schedule`");
        }
        // A thread reads the scales of 16 columns at once.
        let has_room = match arch == Arch::Sm80 {
            true => 2 * tile.accumulator_registers() <= tile.max_accumulator_registers(),
            false => tile.promotion_cols().is_some_and(|width| width % 16 == 0),
        };
        if !has_room {
            let Tile { rows, cols, .. } = tile;
            return scales
                .refuse(format!("a {rows}x{cols} tile leaves no registers for block scaling: use a smaller one"));
        }
        Ok(Some(scales.value))
    }

    pub(super) fn check_stages(&self, tile: &Tile) -> Result<u32> {
        // An `mma.sync` tile is stored through its last stage, so only one for quantised weights needs staging buffers.
        let (arch, limit) = (tile.arch, tile.arch.shared_bytes());
        let buffers = if arch.uses_mma_sync() && tile.weights.is_none() { 0 } else { tile.consumers * BUFFER_BYTES };
        let (fixed, each) = (buffers + tile.ring_bytes(0), tile.ring_bytes(1) - tile.ring_bytes(0));
        let (max_stages, with_scales) = ((limit - fixed) / each, tile.stages_in_tensor_memory().unwrap_or(u32::MAX));
        match self.stages {
            _ if max_stages < 2 && tile.weights.is_none() => {
                tile.refuse(format!("{arch} has no room for 2 stages: use a smaller tile"))
            }
            _ if max_stages < 2 => tile.refuse(format!("{arch} has no room for 2 stages: use a smaller `depth`")),
            None if tile.weights.is_some() => Ok(max_stages.min(DEFAULT_MAX_STAGES)),
            None => Ok(((limit - fixed - buffers) / each).min(DEFAULT_MAX_STAGES).min(with_scales)),
            Some(stages) if stages.value > with_scales => {
                stages.refuse(format!("tensor memory holds the scales of at most {with_scales} stages: use fewer"))
            }
            Some(stages) if stages.value < 2 => {
                stages.refuse("one stage is read while the next is filled: use at least 2 stages")
            }
            Some(stages) if stages.value > max_stages => stages.refuse(format!(
                "{} stages of a {}x{} tile need {} bytes of shared memory, and {arch} has {}: at most {max_stages} fit",
                stages.value,
                tile.rows,
                tile.cols,
                with_commas(u64::from(fixed) + u64::from(stages.value) * u64::from(each)),
                with_commas(limit.into()),
            )),
            Some(stages) => Ok(stages.value),
        }
    }

    pub(super) fn check_cluster(&self, tile: &Tile) -> Result<[u32; 2]> {
        let Some(cluster) = self.cluster else { return Ok([1, 1]) };
        let [m, n] = cluster.value;
        if !matches!(m.saturating_mul(n), 1 | 2 | 4) {
            return cluster.refuse(format!("a cluster cannot be {m}x{n}: use 1, 2 or 4 blocks in all"));
        }
        if !tile.cols.is_multiple_of(8 * m) {
            return cluster.refuse(format!(
                "{m} blocks cannot share {} columns, as each loads groups of 8: use a multiple of {}",
                tile.cols,
                8 * m
            ));
        }
        Ok([m, n])
    }
}

impl Tile {
    /// Stands in for a tile that was refused.
    pub fn placeholder(span: Span) -> Self {
        Self {
            rows: 128,
            cols: 128,
            stages: 2,
            consumers: 2,
            cluster: [1, 1],
            ping_pong: false,
            unified: false,
            arch: Arch::default(),
            is_dynamic: false,
            splits_in_cluster: false,
            patch_bytes: None,
            scales: None,
            microscaling: None,
            weights: None,
            gather: None,
            span,
        }
    }

    pub fn refuse<T>(&self, message: String) -> Result<T> {
        Err(Error::new(self.span, message))
    }

    /// Refuses a tile whose accumulator does not fit in registers.
    pub(super) fn check_registers(&self, remedy: &str) -> Result<()> {
        let (needed, room) = (self.accumulator_registers(), self.max_accumulator_registers());
        if needed <= room {
            return Ok(());
        }
        self.refuse(format!(
            "a {}x{} tile needs {needed} registers a thread for its accumulator, and there is room for {room}: {remedy}",
            self.rows, self.cols,
        ))
    }

    /// Refuses a tile that lacks the registers for `what`, which fast accumulation does without.
    pub fn refuse_unless_fast(&self, what: &str) -> Result<()> {
        let Self { rows, cols, .. } = self;
        self.refuse(format!(
            "a {rows}x{cols} tile leaves no registers for {what}: use a smaller tile, or give this one \
             `accumulation: [Fast]`"
        ))
    }

    pub fn default_consumers(rows: u32) -> u32 {
        match rows {
            64 => 1,
            192 => 3,
            _ => 2,
        }
    }

    pub fn accumulator_registers(&self) -> u32 {
        self.rows * self.cols / self.threads_per_tile()
    }

    fn threads_per_tile(&self) -> u32 {
        128 * if self.ping_pong { 1 } else { self.consumers }
    }

    /// Bytes in one stage: the operands' tiles and any block scales, each padded to the swizzle's period.
    pub(super) fn stage_bytes(&self) -> u32 {
        let Self { rows, cols, .. } = *self;
        if let Some(Decoding { format, depth }) = self.weights {
            // What 32 weights take in a slab. The author's own format gets the most that any can take.
            let block_bytes = match format {
                "q4_0" => 18,
                "q4_1" | "q4_k" => 20,
                "q5_0" => 22,
                "q5_k" => 24,
                "q6_k" => 28,
                "q8_0" => 34,
                _ => 36,
            };
            return (depth * 2 * rows + depth / 32 * block_bytes * cols).next_multiple_of(STAGE_ALIGN_BYTES);
        }
        let row_bytes = self.microscaling.map_or(self.scales.map_or(0, |_| 4), |format| format.scales);
        let scale_bytes = (row_bytes * (rows + cols)).next_multiple_of(STAGE_ALIGN_BYTES);
        let staged_cols = if self.is_pair() { cols / 2 } else { cols };
        self.patch_bytes.unwrap_or((rows + staged_cols) * 128 + scale_bytes)
    }

    /// The shared memory of this many stages, with every mbarrier of the block.
    fn ring_bytes(&self, stages: u32) -> u32 {
        let (for_block, for_scales) = match self.arch {
            Arch::Sm100a => (TENSOR_MEMORY_BYTES, self.microscaling.map_or(0, |_| BARRIER_BYTES / 2)),
            _ => (0, 0),
        };
        BARRIER_BYTES + for_block + stages * (self.stage_bytes() + BARRIER_BYTES + for_scales)
    }

    /// A warp's staging buffers: as many as fit beside the stages, and no more than a 16-bit tile can fill.
    pub fn buffers(&self) -> u32 {
        if self.weights.is_some() {
            return 1;
        } else if self.arch.uses_mma_sync() || self.patch_bytes.is_some() {
            return 0;
        }
        let room = (self.arch.shared_bytes() - self.ring_bytes(self.stages)) / (self.consumers * BUFFER_BYTES);
        room.min(MAX_BUFFERS).min(self.accumulator_registers().div_ceil(32))
    }

    /// The registers that a consumer thread can give its accumulator, from the `setmaxnreg` counts of
    /// `Block::specialize`. A block before Hopper shares its registers evenly, and `mma.sync` holds operands in them too.
    pub fn max_accumulator_registers(&self) -> u32 {
        if self.arch.uses_mma_sync() {
            return if self.arch.has_tma() { [128, 128, 64] } else { [128, 96, 48] }[self.consumers as usize - 1];
        }
        [248, 232, 160][self.consumers as usize - 1] - SPARE_REGISTERS
    }

    /// Whether the partial sums of a wgmma of this `width` fit in registers beside the accumulator.
    pub fn has_room_for_partial_sums(&self, width: u32) -> bool {
        self.accumulator_registers() + width / 2 <= self.max_accumulator_registers()
    }

    /// For promotion, the widest wgmma that divides the tile and whose partial sums fit beside the accumulator, if any.
    /// It is at least 32 wide, or the whole tile, as a narrower one would waste most of the tensor cores' time.
    pub fn promotion_cols(&self) -> Option<u32> {
        if self.arch != Arch::Sm90a {
            return None;
        }
        let divides = |width: &u32| width.is_multiple_of(8) && self.cols.is_multiple_of(*width);
        (self.cols.min(32)..=self.cols).rev().filter(divides).find(|&width| self.has_room_for_partial_sums(width))
    }
}

fn with_commas(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", with_commas(number / 1000), number % 1000) }
}
