//! Validates a launch as the driver would, and computes its occupancy.

use crate::card::{Card, Limits};
use crate::check::Step;
use crate::config::Launch;
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::memory::space::SHARED_BASE;
use crate::program::{Bounds, Entry, Op, Param, Program};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u64 = 1024;
const MAX_PARAM_BYTES: usize = 32_764;
pub(super) const MAX_STACK_BYTES: u32 = 512 << 10;
const SM_REGISTERS: u64 = 65_536;

pub(crate) struct Geometry {
    pub card: Card,
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub is_explicit_cluster: bool,
    pub dynamic_start: u32,
    pub shared_end: u32,
    /// The registers of each thread before any `setmaxnreg`.
    pub registers: u32,
    pub sm_count: u32,
    pub resident_clusters: u32,
    pub uses_reserved_shared: bool,
}

pub(super) fn volume(extents: [u32; 3]) -> u64 {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(extent.into()))
}

/// Converts a linear index within `extents` to coordinates, with x running fastest.
pub(super) fn coordinates(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extents.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

pub(super) fn find_entry<'a>(program: &'a Program, name: &str) -> Outcome<&'a Entry> {
    let Some(entry) = program.entries.iter().find(|entry| entry.name == name) else {
        let names: Vec<_> = program.entries.iter().map(Entry::name).collect();
        fault!(IllegalLaunch, "the module has no kernel `{name}`; it has {names:?}");
    };
    Ok(entry)
}

pub(super) fn pack_params(entry: &Entry, params: &[&[u8]]) -> Outcome<Vec<u8>> {
    let (given, wanted) = (params.iter().map(|param| param.len()).collect::<Vec<_>>(), &entry.param_sizes);
    if given != *wanted {
        fault!(IllegalLaunch, "`{}` takes parameters of {wanted:?} bytes, not {given:?}", entry.name);
    }
    let mut bytes = Vec::new();
    for (param, &Param { offset, .. }) in params.iter().zip(&entry.params) {
        if offset + param.len() > MAX_PARAM_BYTES {
            fault!(IllegalLaunch, "`{}` has more than {MAX_PARAM_BYTES} bytes of parameters", entry.name);
        }
        bytes.resize(offset, 0);
        bytes.extend_from_slice(param);
    }
    Ok(bytes)
}

/// Refuses a module that the driver would not compile for `card`.
pub(super) fn check_module(program: &Program, card: Card) -> Outcome {
    let illegal = |pc, message| {
        Err(Finding::new(FindingKind::IllegalInstruction, message).at(Step { pc, ..Step::default() }.site(program, "")))
    };
    if let Some(&(_, pc)) = program.features.iter().find(|&&(feature, _)| !card.has(feature)) {
        return illegal(pc, format!("the {card} does not have this instruction"));
    }
    if !card.runs(&program.target) {
        fault!(IllegalLaunch, "the module is for {}, which the {card} does not run", program.target.name);
    }
    let mut groups = (0..).zip(&program.instructions).filter_map(|(pc, instruction)| match &instruction.op {
        Op::Tcgen05(it) => {
            Some((program.functions.iter().filter_map(|it| it.start).filter(|&it| it <= pc).max(), it.is_pair()?, pc))
        }
        _ => None,
    });
    let mut last = groups.next();
    match groups.find(|&next| last.replace(next).is_some_and(|last| last.0 == next.0 && last.1 != next.1)) {
        Some((.., pc)) => illegal(pc, "the kernel's `tcgen05` instructions have different `.cta_group`s".to_owned()),
        None => Ok(()),
    }
}

fn check_extents(what: &str, extents: [u32; 3], limits: [u32; 3]) -> Outcome {
    if (0..3).any(|axis| !(1..=limits[axis]).contains(&extents[axis])) {
        fault!(IllegalLaunch, "the {what} is {extents:?}; it must be from [1, 1, 1] to {limits:?}");
    }
    Ok(())
}

fn check_block(block: [u32; 3], bounds: &Bounds) -> Outcome {
    check_extents("block", block, MAX_BLOCK)?;
    let (threads, limit) = (volume(block), bounds.max_block.map_or(MAX_THREADS, volume).min(MAX_THREADS));
    if threads > limit {
        fault!(IllegalLaunch, "the block has {threads} threads; this kernel takes at most {limit}");
    }
    if let Some(required) = bounds.block.filter(|&required| required != block) {
        fault!(IllegalLaunch, "the block is {block:?}; the kernel requires {required:?}");
    }
    Ok(())
}

fn choose_cluster(launch: &Launch, bounds: &Bounds, card_limit: u32) -> Outcome<Option<[u32; 3]>> {
    let Some(cluster) = launch.cluster.or(bounds.cluster) else {
        if bounds.needs_cluster {
            fault!(IllegalLaunch, "the kernel is `.explicitcluster`, and the launch gives no cluster size");
        }
        return Ok(None);
    };
    if let Some(required) = bounds.cluster.filter(|&required| required != cluster) {
        fault!(IllegalLaunch, "the cluster is {cluster:?}; the kernel requires {required:?}");
    }
    let limit = u64::from(bounds.max_cluster_blocks.unwrap_or(card_limit).min(card_limit));
    if !(1..=limit).contains(&volume(cluster)) {
        fault!(IllegalLaunch, "the cluster is {cluster:?}; it must have 1 to {limit} blocks");
    }
    if (0..3).any(|axis| !launch.grid[axis].is_multiple_of(cluster[axis])) {
        fault!(IllegalLaunch, "the grid {:?} is not a whole number of {cluster:?} clusters", launch.grid);
    }
    Ok(Some(cluster))
}

impl Geometry {
    pub fn new(program: &Program, entry: &Entry, launch: &Launch, card: Card, sm_count: u32) -> Outcome<Self> {
        let (bounds, limits) = (&entry.bounds, card.limits());
        let Limits { block_shared_bytes, sm_threads, sm_blocks, .. } = limits;
        check_extents("grid", launch.grid, MAX_GRID)?;
        check_block(launch.block, bounds)?;
        let explicit_cluster = choose_cluster(launch, bounds, limits.cluster_blocks)?;
        let cluster = explicit_cluster.unwrap_or([1; 3]);

        let alignment = if launch.shared_bytes == 0 { 1 } else { program.dynamic_alignment };
        let dynamic_start = entry.shared_end.next_multiple_of(alignment);
        let shared_bytes = u64::from(dynamic_start - SHARED_BASE) + u64::from(launch.shared_bytes);
        if shared_bytes > block_shared_bytes.into() {
            fault!(
                IllegalLaunch,
                "a block needs {shared_bytes} bytes of shared memory; an SM of the {card} has {block_shared_bytes}"
            );
        }
        let frame_bytes = program.functions[entry.function].frame_bytes;
        if frame_bytes > MAX_STACK_BYTES {
            fault!(IllegalLaunch, "a thread needs {frame_bytes} bytes of local memory; the limit is {MAX_STACK_BYTES}");
        }
        if sm_count == 0 {
            fault!(IllegalLaunch, "the device has no SMs; set `sm_count` to 1 or more");
        }

        // ptxas gives a kernel that uses `setmaxnreg` all the registers that its launch bounds allow.
        let bound_threads = volume(bounds.block.or(bounds.max_block).unwrap_or(launch.block)).min(MAX_THREADS);
        let sharers = bound_threads.next_multiple_of(128) * u64::from(bounds.blocks_per_sm.unwrap_or(1).max(1));
        let registers = bounds.registers.unwrap_or((SM_REGISTERS / sharers) as u32 / 8 * 8).min(256);

        let shared_end = dynamic_start + launch.shared_bytes;
        let threads = (volume(launch.block) as u32).next_multiple_of(32);
        let blocks_per_sm = ((block_shared_bytes + SHARED_BASE) / shared_end).min(sm_threads / threads).min(sm_blocks);
        // A cooperative launch may use all of the real card's SMs, however few the simulated device has.
        let usable_sms = if launch.is_cooperative { sm_count.max(limits.sm_count) } else { sm_count };
        let resident_clusters = u64::from(usable_sms) * u64::from(blocks_per_sm) / volume(cluster);
        let cluster_count = volume(launch.grid) / volume(cluster);
        if launch.is_cooperative && cluster_count > resident_clusters {
            let (blocks, limit) = (volume(launch.grid), resident_clusters * volume(cluster));
            fault!(IllegalLaunch, "a cooperative launch has {blocks} blocks, and only {limit} fit on {usable_sms} SMs");
        }
        Ok(Self {
            card,
            function: entry.function,
            grid: launch.grid,
            block: launch.block,
            cluster,
            is_explicit_cluster: explicit_cluster.is_some(),
            dynamic_start,
            shared_end,
            registers,
            sm_count,
            uses_reserved_shared: program.uses_reserved_shared,
            resident_clusters: resident_clusters.clamp(1, cluster_count.min(u32::MAX.into())) as u32,
        })
    }

    /// The `%ctaid` of the block with `rank` in `cluster`.
    pub fn block_index(&self, cluster: [u32; 3], rank: u64) -> [u32; 3] {
        let within = coordinates(rank, self.cluster);
        std::array::from_fn(|axis| cluster[axis] * self.cluster[axis] + within[axis])
    }

    /// The grid, measured in clusters.
    pub fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster[axis])
    }

    pub fn cluster_count(&self) -> u64 {
        volume(self.clusters())
    }
}
