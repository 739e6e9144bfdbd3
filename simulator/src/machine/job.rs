//! One launch from start to end: its set-up, its run, the checker's replay if that needs one, and its result.

use super::counters::{BankCounter, Counters};
use super::geometry::{self, Geometry};
use super::profile::Profiler;
use super::schedule::Schedule;
use super::state::Grid;
use crate::card::Feature;
use crate::check::findings::Findings;
use crate::check::replay::Replay;
use crate::check::state::GridChecker;
use crate::config::{Config, Launch};
use crate::finding::{Allowance, Finding, FindingKind, Outcome};
use crate::memory::device::DeviceMemory;
use crate::memory::global::{Heap, Regions};
use crate::program::{Instruction, Op, Program, Tcgen05};
use crate::summary::Summary;

/// A cooperative launch's workspace is two words: its own size, and the grid barrier.
const WORKSPACE: [u8; 8] = [8, 0, 0, 0, 0, 0, 0, 0];

pub(crate) struct Job<'a> {
    pub program: &'a Program,
    pub entry: &'a str,
    pub launch: &'a Launch,
    pub params: &'a [&'a [u8]],
    pub config: &'a Config,
    pub allowances: &'a [Allowance],
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Job<'_> {
    pub fn run(&self, heap: &mut Heap, variables: &mut Regions) -> Outcome<Summary> {
        if !self.launch.is_cooperative {
            return self.run_with(&mut heap.regions, variables, 0);
        }
        let refused = |reason: &dyn ToString| Finding::new(FindingKind::IllegalLaunch, reason.to_string());
        let workspace = heap.alloc(WORKSPACE.len() as u64).map_err(|error| refused(&error))?;
        heap.regions.get_mut(workspace, WORKSPACE.len(), false).unwrap_or_default().copy_from_slice(&WORKSPACE);
        let outcome = self.run_with(&mut heap.regions, variables, workspace);
        heap.free(workspace).map_err(|error| refused(&error)).and(outcome)
    }

    fn run_with(&self, heap: &mut Regions, variables: &mut Regions, workspace: u64) -> Outcome<Summary> {
        let Self { program, launch, config, .. } = *self;
        let entry = geometry::find_entry(program, self.entry)?;
        let card = config.card.unwrap_or_else(|| program.target.usual_card());
        let has_fence = |it: &Instruction| matches!(&it.op, Op::Tcgen05(it) if matches!(**it, Tcgen05::FenceBefore | Tcgen05::FenceAfter));
        let params = geometry::pack_params(entry, self.params)?;
        geometry::check_module(program, card)?;
        let (mut findings, mut replay) = (Findings::new(self.allowances), Replay::default());
        loop {
            let geometry = Geometry::new(program, entry, launch, card, config.sm_count)?;
            let mut grid = Grid {
                program,
                waiting: 0..geometry.cluster_count(),
                geometry,
                memory: DeviceMemory { heap, variables, params: &params, saves: config.checks && !replay.is_running },
                workspace,
                schedule: Schedule::new(config),
                summary: Summary { grid: launch.grid, block: launch.block, ..Summary::default() },
                counters: vec![Counters::default(); program.instructions.len()],
                banks: BankCounter::default(),
                profiler: config.profile.then(|| Profiler::new(program)),
                checker: GridChecker { is_on: config.checks, findings, replay, ..GridChecker::default() },
                tracks_registers: config.checks && program.uses(Feature::Wgmma),
                checks_tensor_fences: program.uses(Feature::Tcgen05) && program.instructions.iter().any(has_fence),
                checks_pdl: config.checks && launch.is_pdl,
            };
            let outcome = grid.run(self.is_cancelled);
            let Grid { checker, mut summary, counters, profiler, .. } = grid;
            (findings, replay) = (checker.findings, checker.replay);
            if !replay.is_running && !replay.loads.is_empty() && !(self.is_cancelled)() {
                heap.undo();
                variables.undo();
                findings.retract();
                replay.is_running = true;
                continue;
            }
            heap.keep();
            variables.keep();
            if let Err(mut first) = findings.conclude(program, outcome) {
                first.rest.iter_mut().for_each(|finding| finding.seed = config.seed);
                (first.printed, first.seed) = (summary.printed, config.seed);
                return Err(first);
            }
            summary.add_counters(program, &counters);
            summary.lines = profiler.map_or(Vec::new(), |it| it.lines(program, &counters));
            return Ok(summary);
        }
    }
}
