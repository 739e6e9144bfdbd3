//! Runs a warp's turn: picks a path, and dispatches each instruction to the module for its family.

mod access;
mod barrier;
mod control;
mod copy;
mod exchange;
mod fragment;
mod landing;
mod matrix;
mod mbarrier;
mod operand;
mod printf;
mod system;
mod tcgen05;
mod tcgen05_mma;

use super::state::Grid;
use super::state::cluster::Cluster;
use super::state::warp::{Path, Warp};
use super::turn::{Flow, Turn};
use crate::finding::{Outcome, fault};
use crate::program::{Instruction, Lanes, Op};

/// After this many full turns in a row, the lanes that are ahead stop waiting for those behind.
const STARVATION_TURNS: u32 = 256;

impl<'t, 'a> Turn<'t, 'a> {
    pub fn take(grid: &'t mut Grid<'a>, cluster: &'t mut Cluster, warp: &'t mut Warp) -> Outcome {
        warp.paths.iter_mut().for_each(|path| path.yielded = false);
        let Some(path) = warp.take_path() else { return Ok(()) };
        let mut turn = Self { grid, cluster, warp, path, active: 0, polled_hash: 0 };
        turn.run().map_err(|finding| turn.cluster.locate(turn.grid.program, turn.origin(), finding))?;
        if turn.polled_hash != 0 && turn.polled_hash != turn.warp.polled_hash {
            turn.warp.polled_hash = turn.polled_hash;
            turn.grid.schedule.progress();
        }
        Ok(())
    }

    /// Runs until every path is blocked or spinning, or the turn's steps are spent.
    fn run(&mut self) -> Outcome {
        let mut operands = [[0; 32]; 4];
        let mut steps = self.grid.schedule.turn_steps();
        loop {
            self.step(&mut operands)?;
            steps -= 1;
            if self.path.lanes != 0 {
                if steps > 0 && self.warp.paths.is_empty() {
                    continue;
                }
                self.warp.park(self.path);
            }
            let Some(path) = self.warp.take_path() else {
                self.warp.full_turns = 0;
                return Ok(());
            };
            self.path = path;
            if steps == 0 {
                self.grid.schedule.progress();
                self.warp.full_turns = self.warp.full_turns.saturating_add(1);
                self.warp.park(Path { yielded: true, ..path });
                let starved = if self.warp.full_turns < STARVATION_TURNS { None } else { self.warp.take_path() };
                let Some(path) = starved else { return Ok(()) };
                (self.path, self.warp.full_turns, steps) = (path, 0, self.grid.schedule.turn_steps());
            }
        }
    }

    #[inline]
    fn step(&mut self, operands: &mut [Lanes; 4]) -> Outcome {
        let pc = self.path.pc as usize;
        let instruction = &self.grid.program.instructions[pc];
        self.active = self.path.lanes & instruction.guard.map_or(u32::MAX, |guard| self.truths(guard));
        let lanes = self.path.lanes;
        if self.warp.checker.taint.is_tracked {
            self.trace(instruction);
        }
        let flow = if self.active == 0 { Flow::Next } else { self.perform(instruction, operands)? };
        if self.warp.checker.taint.is_tracked {
            match flow {
                Flow::Next => self.commit_trace(instruction, lanes),
                Flow::Blocked(_) => self.warp.checker.taint.discard(),
            }
        }
        match flow {
            Flow::Next => {
                self.grid.summary.steps += 1;
                if let Some(profiler) = &mut self.grid.profiler {
                    profiler.settle(pc);
                }
                self.grid.schedule.spend(1)?;
            }
            Flow::Blocked(wait) => {
                self.divert(Path { lanes: self.active, wait: Some(wait), yielded: true, ..self.path })
            }
        }
        (self.path.pc, self.path.wait) = (self.path.pc + 1, None);
        Ok(())
    }

    /// Executes an instruction, and reports it to the checker and the counters.
    #[inline]
    fn perform(&mut self, Instruction { op, facts, .. }: &Instruction, operands: &mut [Lanes; 4]) -> Outcome<Flow> {
        let pc = self.path.pc as usize;
        self.grid.counters[pc].has_run = true;
        self.before_instruction(op, facts);
        let flow = self.execute(op, operands)?;
        if !matches!(op, Op::Compute { .. }) && matches!(flow, Flow::Next) {
            self.after_instruction(op, facts);
            if self.grid.banks.lanes != 0 {
                self.grid.banks.settle(&mut self.grid.counters[pc]);
            }
        }
        Ok(flow)
    }

    #[inline]
    fn execute(&mut self, op: &Op, operands: &mut [Lanes; 4]) -> Outcome<Flow> {
        match op {
            Op::Compute { inputs, outputs } => {
                inputs.iter().zip(&mut *operands).for_each(|(&input, values)| self.read(input, values));
                let mut results = [0; 32];
                for (register, function) in outputs {
                    function(operands, &mut results);
                    self.warp.registers.write(*register, self.active, &results);
                }
            }
            Op::Control(control) => self.control(control)?,
            Op::Access(access) => self.with_pdl_check(|turn| turn.access(access))?,
            Op::Copy(copy) => self.with_pdl_check(|turn| turn.copy(copy))?,
            Op::Exchange { members, exchange } => return self.exchange(*members, exchange),
            Op::Barrier { barrier, aligned } => return self.barrier(barrier, *aligned),
            Op::Mbarrier { address, op } => return self.mbarrier(*address, op),
            Op::Matrix(matrix) => return self.matrix(matrix),
            Op::Tcgen05(instruction) => return self.tcgen05(instruction),
            // Launches run one after another, so the previous kernel has always ended.
            Op::WaitForPreviousKernel => self.block().has_waited = true,
            Op::Fence | Op::Hint => {}
            Op::Unsupported(reason) => fault!(Unsupported, "{reason}"),
        }
        Ok(Flow::Next)
    }
}
