//! One warp's turn: picks lanes, runs instructions, and handles divergence.

use super::Grid;
use super::cluster::{Block, Cluster, Origin};
use super::warp::{Path, Wait, Warp};
use crate::finding::{Outcome, fault};
use crate::memory::space::{Place, SharedPlace};
use crate::program::{Instruction, Lanes, Op};

/// After this many full turns in a row, the lanes that are ahead stop waiting for those behind.
const STARVATION_TURNS: u32 = 256;

/// What became of the active lanes that an instruction did not send elsewhere.
pub(super) enum Flow {
    Next,
    Blocked(Wait),
}

pub(super) struct Turn<'t, 'a> {
    pub grid: &'t mut Grid<'a>,
    pub cluster: &'t mut Cluster,
    pub warp: &'t mut Warp,
    /// The lanes that are running.
    pub path: Path,
    /// Those of them whose guard is true.
    pub active: u32,
    polled_places: u64,
}

impl<'t, 'a> Turn<'t, 'a> {
    pub fn take(grid: &'t mut Grid<'a>, cluster: &'t mut Cluster, warp: &'t mut Warp) -> Outcome {
        warp.paths.iter_mut().for_each(|path| path.rests = false);
        let Some(path) = warp.take_path() else { return Ok(()) };
        let mut turn = Self { grid, cluster, warp, path, active: 0, polled_places: 0 };
        turn.run().map_err(|finding| turn.cluster.locate(turn.grid.program, turn.origin(), finding))?;
        if turn.polled_places != 0 && turn.polled_places != turn.warp.polled_places {
            turn.warp.polled_places = turn.polled_places;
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
                self.warp.park(Path { rests: true, ..path });
                let starved = if self.warp.full_turns < STARVATION_TURNS { None } else { self.warp.take_path() };
                let Some(path) = starved else { return Ok(()) };
                (self.path, self.warp.full_turns, steps) = (path, 0, self.grid.schedule.turn_steps());
            }
        }
    }

    #[inline]
    fn step(&mut self, operands: &mut [Lanes; 4]) -> Outcome {
        let instruction = &self.grid.program.instructions[self.path.pc as usize];
        self.active = self.path.lanes & instruction.guard.map_or(u32::MAX, |guard| self.truths(guard));
        let flow = if self.active == 0 { Flow::Next } else { self.perform(instruction, operands)? };
        match flow {
            Flow::Next => {
                self.grid.summary.steps += 1;
                self.grid.schedule.spend(1)?;
            }
            Flow::Blocked(wait) => self.divert(Path { lanes: self.active, wait: Some(wait), rests: true, ..self.path }),
        }
        (self.path.pc, self.path.wait) = (self.path.pc + 1, None);
        Ok(())
    }

    /// Executes an instruction, in sight of the checker and the counters.
    #[inline]
    fn perform(&mut self, Instruction { op, facts, .. }: &Instruction, operands: &mut [Lanes; 4]) -> Outcome<Flow> {
        let pc = self.path.pc as usize;
        self.grid.tallies[pc].has_run = true;
        self.watch_start(op, facts)?;
        let flow = self.execute(op, operands)?;
        if !matches!(op, Op::Compute { .. }) && matches!(flow, Flow::Next) {
            self.watch_end(op, facts);
            if self.grid.banks.lanes != 0 {
                self.grid.banks.settle(&mut self.grid.tallies[pc]);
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
            Op::Access(access) => self.after_previous_kernel(|turn| turn.access(access))?,
            Op::Copy(copy) => self.after_previous_kernel(|turn| turn.copy(copy))?,
            Op::Exchange { members, exchange } => return self.exchange(*members, exchange),
            Op::Barrier(barrier) => return self.barrier(barrier),
            Op::Mbarrier { address, op } => return self.mbarrier(*address, op),
            Op::Matrix(matrix) => return self.matrix(matrix),
            // Launches run one after another, so it has always ended.
            Op::WaitForPreviousKernel => self.block().has_waited = true,
            Op::Fence | Op::Hint => {}
            Op::Unsupported(reason) => fault!(Unsupported, "{reason}"),
        }
        Ok(Flow::Next)
    }

    /// Does `work`, which may touch global memory only if no earlier kernel can still be running.
    #[inline]
    fn after_previous_kernel(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let before = self.grid.summary.global;
        work(self)?;
        if self.grid.must_wait && self.grid.summary.global != before && !self.block().has_waited {
            fault!(
                Race,
                "the launch may start before the previous kernel ends, and this block touches global memory ahead of any \
                 `griddepcontrol.wait`"
            );
        }
        Ok(())
    }

    /// Takes some of the running lanes off on a path of their own.
    pub fn divert(&mut self, path: Path) {
        self.path.lanes &= !path.lanes;
        self.warp.park(path);
    }

    /// Notes that the lanes looked for a change that they may be waiting for.
    pub fn poll(&mut self, wait: Wait) {
        let place = match wait {
            Wait::Memory(Place::Device(address)) => address,
            Wait::Memory(Place::Shared(SharedPlace { offset, .. })) | Wait::Mbarrier { offset } => offset.into(),
            _ => return,
        };
        self.polled_places = self.polled_places.wrapping_add(place.wrapping_mul(place | 1));
        (self.path.last_poll, self.path.has_polled) = (Some((self.path.pc, wait)), true);
    }

    /// What an `.aligned` instruction must wait for, if the warp has not converged on it.
    pub fn stragglers(&self) -> Outcome<Option<Flow>> {
        if self.grid.watch.is_on && self.active != self.path.lanes {
            fault!(
                Divergence,
                "the guard of an instruction for a whole warp holds in lanes {:#010x} only",
                self.active
            );
        }
        let missing = self.live_lanes() & !self.active;
        Ok((missing != 0).then_some(Flow::Blocked(Wait::Lanes(missing))))
    }

    pub fn live_lanes(&self) -> u32 {
        self.cluster.blocks[self.warp.rank].live_lanes[self.warp.index]
    }

    pub fn first_lane(&self) -> usize {
        self.active.trailing_zeros() as usize % 32
    }

    pub fn block(&mut self) -> &mut Block {
        &mut self.cluster.blocks[self.warp.rank]
    }

    pub fn origin(&self) -> Origin {
        Origin { rank: self.warp.rank, warp: self.warp.index, pc: self.path.pc }
    }
}
