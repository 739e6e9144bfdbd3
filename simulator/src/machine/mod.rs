//! The interpreter: runs one launch.
//!
//! Time passes in rounds. In each, every resident warp gets a turn, and the asynchronous copies that are due land. A
//! blocked instruction is simply tried again on its warp's next turn.

mod access;
mod barrier;
mod cluster;
mod control;
mod copy;
mod count;
mod deadlock;
mod exchange;
mod geometry;
mod matrix;
mod mbarrier;
mod operand;
mod printf;
mod schedule;
mod system;
mod transfer;
mod turn;
mod warp;
mod watch;

use self::cluster::Cluster;
use self::count::{Banks, Tally};
use self::geometry::Geometry;
use self::schedule::Schedule;
pub use self::schedule::total_steps;
use self::turn::Turn;
use self::warp::{RegisterFile, Warp};
use self::watch::{GridWatch, WarpWatch};
use crate::check::Home;
use crate::finding::Outcome;
use crate::memory::device::DeviceMemory;
use crate::memory::global::Regions;
use crate::program::{Matrix, Op, Program};
use crate::{Config, Launch, Summary};

/// How many turns in a row, over all warps, may change nothing before that counts as a deadlock.
const PATIENCE_TURNS: usize = 1 << 18;
const MIN_PATIENCE_ROUNDS: usize = 256;

/// What all clusters of a launch share.
struct Grid<'a> {
    program: &'a Program,
    geometry: Geometry,
    memory: DeviceMemory<'a>,
    schedule: Schedule,
    summary: Summary,
    /// One for each instruction.
    tallies: Vec<Tally>,
    banks: Banks,
    watch: GridWatch,
    /// Whether registers are checked from the start, as a `wgmma` needs.
    tracks_registers: bool,
    /// Whether each block is checked for waiting for the previous kernel.
    must_wait: bool,
}

/// A cluster on the device. Its warps lie apart from it, so that one of them can run against the rest.
struct Resident {
    cluster: Cluster,
    warps: Vec<Warp>,
}

/// The global memory that a launch runs on.
pub(crate) struct Storage<'a> {
    pub heap: &'a mut Regions,
    pub variables: &'a mut Regions,
}

pub(crate) fn run(
    program: &Program,
    entry: &str,
    launch: &Launch,
    params: &[&[u8]],
    config: &Config,
    Storage { heap, variables }: Storage,
) -> Outcome<Summary> {
    let entry = geometry::find_entry(program, entry)?;
    let memory = DeviceMemory { heap, variables, params: geometry::pack_params(entry, params)? };
    let geometry = Geometry::new(program, entry, launch, config.sm_count)?;
    let has_wgmma =
        program.instructions.iter().any(|instruction| matches!(instruction.op, Op::Matrix(Matrix::Wgmma { .. })));
    let mut grid = Grid {
        program,
        geometry,
        memory,
        schedule: Schedule::new(config),
        summary: Summary::default(),
        tallies: vec![Tally::default(); program.instructions.len()],
        banks: Banks::default(),
        watch: GridWatch::new(config.checks),
        tracks_registers: config.checks && has_wgmma,
        must_wait: config.checks && launch.starts_early,
    };
    let outcome = grid.run();
    match grid.watch.conclude(outcome) {
        Ok(()) => {
            grid.summary.add_tallies(program, &grid.tallies);
            Ok(grid.summary)
        }
        Err(mut finding) => {
            (finding.printed, finding.seed) = (grid.summary.printed, config.seed);
            Err(finding)
        }
    }
}

impl Grid<'_> {
    fn run(&mut self) -> Outcome {
        let mut waiting = 0..self.geometry.cluster_count();
        let mut residents: Vec<Resident> = Vec::new();
        let mut free_slots: Vec<u32> = (0..self.geometry.resident_clusters).rev().collect();
        let mut spare_files: Vec<RegisterFile> = Vec::new();
        let mut idle_rounds = 0;
        loop {
            while !free_slots.is_empty()
                && let Some(index) = waiting.next()
            {
                residents.push(self.admit(index, free_slots.pop().unwrap_or(0), &mut spare_files)?);
            }
            if residents.is_empty() {
                return Ok(());
            }
            self.round(&mut residents)?;
            for Resident { cluster, warps } in residents.extract_if(.., |resident| resident.cluster.is_finished()) {
                free_slots.push(cluster.slot);
                spare_files.extend(warps.into_iter().map(|warp| warp.registers));
            }
            idle_rounds = if self.schedule.end_round() { 0 } else { idle_rounds + 1 };
            let warps = residents.iter().map(|resident| resident.warps.len()).sum::<usize>();
            if idle_rounds > MIN_PATIENCE_ROUNDS.max(PATIENCE_TURNS / warps.max(1)) {
                return Err(deadlock::report(self.program, &residents, waiting.end - waiting.start));
            }
        }
    }

    fn admit(&mut self, index: u64, slot: u32, spare_files: &mut Vec<RegisterFile>) -> Outcome<Resident> {
        let cluster = Cluster::new(&self.geometry, index, slot);
        let kernel = &self.program.functions[self.geometry.function];
        let mut warps = Vec::new();
        for (rank, block) in cluster.blocks.iter().enumerate() {
            for (index, &lanes) in block.live_lanes.iter().enumerate() {
                let registers = spare_files.pop().unwrap_or_else(|| RegisterFile::new(self.program.rows));
                let home = Home { cluster: cluster.index, block: block.index };
                let mut watch = WarpWatch::new(if self.watch.is_on { self.watch.agents.add(home)? } else { 0 });
                if self.tracks_registers {
                    watch.registers.track(self.program.rows);
                }
                warps.push(Warp::new(rank, index, lanes, kernel, registers, self.geometry.registers, watch));
            }
        }
        Ok(Resident { cluster, warps })
    }

    fn round(&mut self, residents: &mut [Resident]) -> Outcome {
        for index in self.schedule.order(residents.len()) {
            let Resident { cluster, warps } = &mut residents[index];
            cluster.land_due(self)?;
            for index in self.schedule.order(warps.len()) {
                if !warps[index].paths.is_empty() {
                    Turn::take(self, cluster, &mut warps[index])?;
                }
            }
        }
        Ok(())
    }
}
