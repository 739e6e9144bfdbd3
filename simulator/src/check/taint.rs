//! Taint: which bits of registers and memory come from a racy or uninitialised load.

use std::rc::Rc;

use super::branch::Region;
use super::findings::Cause;
use crate::program::{SINK, Source};

/// The bits of one lane's value that may differ from run to run, and why.
#[derive(Clone, Copy, Default)]
pub(crate) struct Taint {
    pub bits: u64,
    pub cause: Cause,
}

impl Taint {
    pub fn new(bits: u64, cause: Cause) -> Self {
        if bits != 0 && cause.is_some() { Self { bits, cause } } else { Self::default() }
    }

    pub fn whole(cause: Cause) -> Self {
        Self::new(u64::MAX, cause)
    }

    pub fn of_byte(self, index: usize) -> Cause {
        if self.bits >> (8 * index) & 0xFF != 0 { self.cause } else { Cause::NONE }
    }
}

/// The cause of each byte of one memory. It is only as long as its last tainted byte needs.
#[derive(Default)]
pub(crate) struct ByteTaint(Vec<Cause>);

impl ByteTaint {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The causes of up to `len` bytes. Any further bytes are clean.
    pub fn get(&self, offset: usize, len: usize) -> &[Cause] {
        &self.0[offset.min(self.0.len())..(offset + len).min(self.0.len())]
    }

    #[inline]
    pub fn clear(&mut self, offset: usize, len: usize) {
        let end = (offset + len).min(self.0.len());
        self.0[offset.min(end)..end].fill(Cause::NONE);
    }

    pub fn set(&mut self, offset: usize, causes: &[Cause]) {
        self.0.resize(self.0.len().max(offset + causes.len()), Cause::NONE);
        self.0[offset..][..causes.len()].copy_from_slice(causes);
    }
}

/// A lane that has branched on a tainted predicate, and has not yet come to where the two arms join.
pub(crate) struct OpenBranch {
    pub region: Rc<Region>,
    pub lane: usize,
    pub cause: Cause,
}

/// The taint of one warp's registers and local memory.
#[derive(Default)]
pub(crate) struct WarpTaint {
    /// For each register, by its first row, the tainted lanes. It is empty until the warp meets a tainted value.
    lanes: Vec<u32>,
    rows: Vec<Option<Box<[Taint; 32]>>>,
    /// The running instruction's tainted results, by row and lane. They take effect when the instruction completes.
    staged: Vec<(u32, usize, Taint)>,
    /// The causes of the bytes that a load has just read, or that a store is about to write. Empty if all are clean.
    pub in_transit: Vec<Cause>,
    pub local: [ByteTaint; 32],
    pub open_branches: Vec<OpenBranch>,
    pub is_tracked: bool,
}

impl WarpTaint {
    #[inline]
    pub fn lanes_of_row(&self, row: u32) -> u32 {
        self.lanes.get(row as usize).copied().unwrap_or(0)
    }

    #[inline]
    pub fn lanes(&self, source: Source) -> u32 {
        source.register().map_or(0, |register| self.lanes_of_row(register.row))
    }

    pub fn of_row(&self, row: u32, lane: usize) -> Taint {
        match self.rows.get(row as usize) {
            Some(Some(taints)) if self.lanes[row as usize] >> lane & 1 == 1 => taints[lane],
            _ => Taint::default(),
        }
    }

    pub fn of(&self, source: Source, lane: usize) -> Taint {
        let Some(register) = source.register() else { return Taint::default() };
        let Taint { bits, cause } = self.of_row(register.row, lane);
        Taint::new(bits & register.width.mask(), cause)
    }

    pub fn stage(&mut self, row: u32, lane: usize, taint: Taint) {
        if taint.bits != 0 && row != SINK.row {
            self.staged.push((row, lane, taint));
            self.is_tracked = true;
        }
    }

    /// Forgets the results of an instruction that is blocked, and will run again.
    pub fn discard(&mut self) {
        self.staged.clear();
    }

    /// Cleans these lanes of the registers that an instruction has written, and then taints its staged results.
    #[inline]
    pub fn commit(&mut self, written_rows: impl Iterator<Item = u32>, active: u32) {
        for row in written_rows {
            if let Some(lanes) = self.lanes.get_mut(row as usize) {
                *lanes &= !active;
            }
        }
        for (row, lane, taint) in self.staged.drain(..) {
            let row = row as usize;
            if row >= self.lanes.len() {
                self.lanes.resize(row + 1, 0);
                self.rows.resize(row + 1, None);
            }
            self.lanes[row] |= 1 << lane;
            self.rows[row].get_or_insert_default()[lane] = taint;
        }
    }
}
