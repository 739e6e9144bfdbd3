//! A warp's own state: its registers, its stacks, and the program counters of its divergent paths.

use std::cmp::Reverse;
use std::collections::VecDeque;

use crate::check::state::WarpChecker;
use crate::memory::space::Pointer;
use crate::program::{Lanes, Register, Width, lanes_of};

pub(crate) const WARPGROUP_WARPS: usize = 4;

/// One row of 32 lanes for each 32-bit register. A register that was never written holds what an earlier block left.
#[derive(Default)]
pub(crate) struct RegisterFile(pub Vec<[u32; 32]>);

impl RegisterFile {
    pub fn new(rows: u32) -> Self {
        Self(vec![[0; 32]; rows as usize])
    }

    #[inline]
    pub fn get(&self, register: Register, lane: usize) -> u64 {
        let row = register.row as usize;
        let high = if register.width == Width::Double { self.0[row + 1][lane] } else { 0 };
        u64::from(high) << 32 | u64::from(self.0[row][lane])
    }

    #[inline]
    pub fn set(&mut self, register: Register, lane: usize, value: u64) {
        self.0[register.row as usize][lane] = value as u32;
        if register.width == Width::Double {
            self.0[register.row as usize + 1][lane] = (value >> 32) as u32;
        }
    }

    #[inline]
    pub fn read(&self, register: Register, values: &mut Lanes) {
        let row = register.row as usize;
        values.iter_mut().zip(&self.0[row]).for_each(|(value, &low)| *value = low.into());
        if register.width == Width::Double {
            values.iter_mut().zip(&self.0[row + 1]).for_each(|(value, &high)| *value |= u64::from(high) << 32);
        }
    }

    #[inline]
    pub fn write(&mut self, register: Register, mask: u32, values: &Lanes) {
        if mask != u32::MAX {
            return lanes_of(mask).for_each(|lane| self.set(register, lane, values[lane]));
        }
        let row = register.row as usize;
        self.0[row].iter_mut().zip(values).for_each(|(low, &value)| *low = value as u32);
        if register.width == Width::Double {
            self.0[row + 1].iter_mut().zip(values).for_each(|(high, &value)| *high = (value >> 32) as u32);
        }
    }
}

/// Why an instruction cannot complete yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// For these lanes to reach the same instruction.
    Lanes(u32),
    /// For these lanes to reach any `bar.warp.sync`.
    WarpSync(u32),
    /// For a named barrier, at which the lanes have arrived, to leave this generation.
    Named { id: usize, generation: u64 },
    /// For the cluster barrier.
    Cluster,
    /// For the current phase of the mbarrier at this shared address to complete.
    Mbarrier { offset: u32 },
    /// For the other warps of the warpgroup to issue their share of a `wgmma`, and for its latency.
    Wgmma,
    /// For `setmaxnreg`'s pool to allow this many registers per thread.
    Registers(u32),
    /// For the other block of the CTA pair to reach the same allocation or deallocation.
    Peer,
    /// For this many columns of tensor memory to be free.
    Columns(u32),
    /// For another thread to write here. Only a spin-wait has this reason.
    Memory(Pointer),
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Path {
    pub pc: u32,
    pub lanes: u32,
    /// The depth of the lanes' call stack.
    pub depth: u32,
    /// Why the instruction blocked, the last time that it was tried.
    pub wait: Option<Wait>,
    /// The last polling instruction and what it polled, for a deadlock report.
    pub last_poll: Option<(u32, Wait)>,
    /// Whether the lanes have polled since their last backward branch, which makes the next one a spin.
    pub has_polled: bool,
    /// The path is blocked or spinning, and does not run again in this turn.
    pub yielded: bool,
}

impl Path {
    fn has_arrived(&self) -> bool {
        matches!(self.wait, Some(Wait::Named { .. }))
    }
}

/// A call in progress.
pub(crate) struct Frame {
    pub call_pc: u32,
    pub callee: usize,
    pub caller_base: u32,
    pub caller_end: usize,
    /// The callee's registers, if an outer call of the same function is using them.
    pub saved_registers: Vec<u32>,
}

/// One thread's local memory and calls.
#[derive(Default)]
pub(crate) struct Stack {
    /// The local memory, up to the end of the running function's frame.
    pub bytes: Vec<u8>,
    pub base: u32,
    pub frames: Vec<Frame>,
}

#[derive(Default)]
pub(crate) struct Warp {
    /// The rank of the warp's block in its cluster.
    pub rank: usize,
    pub index: usize,
    pub registers: RegisterFile,
    /// Empty once every lane has exited. The running path is not among them.
    pub paths: Vec<Path>,
    pub stacks: [Stack; 32],
    /// For each lane, the generation of the cluster barrier that its last arrival leads to.
    pub cluster_arrivals: [u64; 32],
    /// Committed `wgmma` groups: the serial of the last instruction, and the round in which they complete.
    pub wgmma_groups: VecDeque<(u64, u64)>,
    pub register_allowance: u32,
    /// A hash of the addresses of the last turn that polled. A loop that moves on to new addresses is not stuck.
    pub polled_hash: u64,
    /// Turns in a row that ended with lanes still running.
    pub full_turns: u32,
    pub checker: WarpChecker,
}

impl Warp {
    /// Takes the path that is furthest behind, so that the others wait for it where the code joins.
    #[inline]
    pub fn take_path(&mut self) -> Option<Path> {
        let runnable = self.paths.iter().enumerate().filter(|(_, path)| !path.yielded);
        let (index, _) = runnable.min_by_key(|(_, path)| (Reverse(path.depth), path.pc))?;
        Some(self.paths.swap_remove(index))
    }

    /// Suspends a path, and reconverges it with any other path at the same instruction.
    pub fn park(&mut self, path: Path) {
        let joins = |other: &&mut Path| other.pc == path.pc && !other.has_arrived() && !path.has_arrived();
        match self.paths.iter_mut().find(joins) {
            Some(other) => {
                other.lanes |= path.lanes;
                other.yielded &= path.yielded;
                other.has_polled |= path.has_polled;
                other.last_poll = path.last_poll.or(other.last_poll);
            }
            None => self.paths.push(path),
        }
    }
}
