//! A scoreboard of the registers that must not be used, because a `wgmma` in flight holds them.
//!
//! Compilers copy such registers freely and leave it to ptxas to remove the copies. So a `mov` does not count as a use,
//! and its destination inherits the state of its source.

use crate::program::Facts;

#[derive(Clone, Copy, Default)]
enum State {
    /// The register may be used.
    #[default]
    Free,
    /// The accumulator of the warp's `serial`th `wgmma`. Once it has been copied, it may live on in the copy alone.
    Accumulator { serial: u64, pc: u32, is_copied: bool },
    /// A part of the A fragment of the warp's `serial`th `wgmma`.
    Operand { serial: u64, pc: u32 },
}

/// The last write to a register, other than by a `wgmma`.
#[derive(Clone, Copy)]
struct Write {
    pc: u32,
    /// How many `wgmma.fence`s came before the write.
    fences: u64,
    is_move: bool,
}

#[derive(Clone, Copy, Default)]
struct Row {
    state: State,
    write: Option<Write>,
}

/// A broken rule, with the program counter of the other instruction involved.
pub(crate) enum RegisterHazard {
    ReadsAccumulator(u32),
    WritesAccumulator(u32),
    WritesOperand(u32),
    Unfenced(Option<u32>),
}

/// The state of one warp's registers.
#[derive(Default)]
pub(crate) struct Scoreboard {
    /// Empty in a module with no `wgmma`.
    rows: Vec<Row>,
    /// The warp's `wgmma`s up to this one have been waited for.
    pub completed: u64,
    fences: u64,
    /// Whether there has been a fence since the last commit.
    is_fenced: bool,
}

impl Scoreboard {
    pub fn track(&mut self, rows: u32) {
        self.rows.resize(rows as usize, Row::default());
    }

    #[inline]
    pub fn is_tracked(&self) -> bool {
        !self.rows.is_empty()
    }

    fn state(&self, row: u32) -> State {
        match self.rows[row as usize].state {
            State::Accumulator { serial, .. } | State::Operand { serial, .. } if serial <= self.completed => {
                State::Free
            }
            state => state,
        }
    }

    /// Checks and records the register uses of any instruction but a `wgmma`.
    pub fn run(&mut self, facts: &Facts, pc: u32) -> Result<(), RegisterHazard> {
        let mut result =
            Row { state: State::Free, write: Some(Write { pc, fences: self.fences, is_move: facts.is_move }) };
        let mut verdict = Ok(());
        for &row in &facts.reads {
            match self.state(row) {
                State::Accumulator { serial, pc, .. } if facts.is_move => {
                    result = Row { state: State::Accumulator { serial, pc, is_copied: true }, write: None };
                    self.rows[row as usize].state = result.state;
                }
                State::Accumulator { pc, .. } => verdict = Err(RegisterHazard::ReadsAccumulator(pc)),
                _ if facts.is_move && facts.reads.len() == 1 => result.write = self.rows[row as usize].write,
                _ => {}
            }
        }
        for &row in &facts.writes {
            verdict = verdict.and(match (self.state(row), result.state) {
                (State::Accumulator { pc, is_copied: false, .. }, State::Free) => {
                    Err(RegisterHazard::WritesAccumulator(pc))
                }
                (State::Operand { pc, .. }, _) if !facts.is_move => Err(RegisterHazard::WritesOperand(pc)),
                _ => Ok(()),
            });
            self.rows[row as usize] = result;
        }
        verdict
    }

    pub fn fence(&mut self) {
        (self.fences, self.is_fenced) = (self.fences + 1, true);
    }

    pub fn commit(&mut self) {
        self.is_fenced = false;
    }

    /// Hands the accumulators and the registers of A to the warp's `serial`th `wgmma`.
    pub fn issue(&mut self, accumulators: &[u32], operand: &[u32], serial: u64, pc: u32) -> Result<(), RegisterHazard> {
        let mut verdict = if self.fences == 0 { Err(RegisterHazard::Unfenced(None)) } else { Ok(()) };
        let rows = operand.iter().map(|&row| (row, false)).chain(accumulators.iter().map(|&row| (row, true)));
        for (row, is_accumulator) in rows {
            if let (State::Accumulator { pc, .. }, false) = (self.state(row), is_accumulator) {
                verdict = verdict.and(Err(RegisterHazard::ReadsAccumulator(pc)));
            }
            // Compilers sink moves, and the packing of A, below a fence. ptxas puts them back.
            if let Some(write) = self.rows[row as usize].write.filter(|write| write.fences == self.fences)
                && (!self.is_fenced || is_accumulator && !write.is_move)
            {
                verdict = verdict.and(Err(RegisterHazard::Unfenced(Some(write.pc))));
            }
            let state = match is_accumulator {
                true => State::Accumulator { serial, pc, is_copied: false },
                false => State::Operand { serial, pc },
            };
            self.rows[row as usize] = Row { state, write: None };
        }
        verdict
    }
}
