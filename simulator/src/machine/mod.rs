//! The interpreter: runs one launch.
//!
//! Time passes in *rounds*. In each round, the asynchronous copies that are due land, and every resident warp gets a
//! *turn*: a time slice of up to 256 instructions. A blocked instruction is retried on its warp's next turn.
//!
//! [`state`] holds the data, [`execute`] runs instructions on it, and [`hooks`] reports each one to the checker.

mod counters;
mod deadlock;
mod execute;
mod geometry;
mod hooks;
mod job;
mod profile;
mod schedule;
mod state;
mod turn;

pub(crate) use self::job::Job;
pub use self::schedule::total_steps;
use self::state::cluster::Cluster;
use self::state::warp::{Path, RegisterFile, Warp};
use self::state::{Grid, Resident};
use self::turn::Turn;
use crate::card::Feature;
use crate::check::Home;
use crate::check::ordering::WarpClocks;
use crate::check::tensor_memory::Milestone;
use crate::finding::{Outcome, fault};
use crate::memory::POISON;

/// How many turns in a row, over all warps, may change nothing before that counts as a deadlock.
const PATIENCE_TURNS: usize = 1 << 18;
const MIN_PATIENCE_ROUNDS: usize = 256;

/// A launch is asked whether it is cancelled after so many steps, which take some tens of milliseconds.
const CANCEL_STEPS: u64 = 1 << 18;

impl Grid<'_> {
    fn run(&mut self, is_cancelled: &dyn Fn() -> bool) -> Outcome {
        let mut residents: Vec<Resident> = Vec::new();
        let mut free_slots: Vec<u32> = (0..self.geometry.resident_clusters).rev().collect();
        let mut spare_files: Vec<RegisterFile> = Vec::new();
        let mut idle_rounds = 0;
        loop {
            while !free_slots.is_empty()
                && let Some(index) = self.waiting.next()
            {
                residents.push(self.admit(index, free_slots.pop().unwrap_or(0), &mut spare_files)?);
            }
            if residents.is_empty() || self.checker.findings.is_full() {
                return Ok(());
            }
            let before = self.schedule.spent_steps / CANCEL_STEPS;
            self.round(&mut residents)?;
            if self.schedule.spent_steps / CANCEL_STEPS != before && is_cancelled() {
                fault!(StepLimit, "the launch was cancelled after {} steps", self.schedule.spent_steps);
            }
            for Resident { cluster, warps } in residents.extract_if(.., |resident| resident.cluster.is_finished()) {
                free_slots.push(cluster.slot);
                spare_files.extend(warps.into_iter().map(|warp| warp.registers));
            }
            idle_rounds = if self.schedule.end_round() { 0 } else { idle_rounds + 1 };
            let warps = residents.iter().map(|resident| resident.warps.len()).sum::<usize>();
            if idle_rounds > MIN_PATIENCE_ROUNDS.max(PATIENCE_TURNS / warps.max(1)) {
                return Err(deadlock::report(self.program, &residents, self.waiting.end - self.waiting.start));
            }
        }
    }

    fn admit(&mut self, index: u64, slot: u32, spare_files: &mut Vec<RegisterFile>) -> Outcome<Resident> {
        let cluster = Cluster::new(&self.geometry, index, slot);
        let kernel = &self.program.functions[self.geometry.function];
        let mut warps = Vec::new();
        for (rank, block) in cluster.blocks.iter().enumerate() {
            for (index, &lanes) in block.live_lanes.iter().enumerate() {
                let mut warp = Warp { rank, index, register_allowance: self.geometry.registers, ..Warp::default() };
                warp.registers = spare_files.pop().unwrap_or_else(|| RegisterFile::new(self.program.rows));
                warp.paths.push(Path { pc: kernel.start.unwrap_or_default(), lanes, ..Path::default() });
                warp.stacks.iter_mut().for_each(|stack| stack.bytes = vec![POISON; kernel.frame_bytes as usize]);
                if self.checker.is_on {
                    let home = Home { cluster: cluster.index, block: block.index };
                    warp.checker.clocks = WarpClocks::new(self.checker.agents.add(home)?);
                    for _ in 0..if self.program.uses(Feature::Tcgen05) { Milestone::COUNT } else { 0 } {
                        self.checker.agents.add(home)?;
                    }
                }
                if self.tracks_registers {
                    warp.checker.scoreboard.track(self.program.rows);
                }
                warps.push(warp);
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
