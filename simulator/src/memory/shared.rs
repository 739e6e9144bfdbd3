//! One block's shared memory. Every access to it passes through here.

use std::collections::VecDeque;
use std::ops::Range;

use super::mbarrier::State;
use super::space::SHARED_BASE;
use super::{POISON, set_word, word};
use crate::finding::{Outcome, fault};

/// A kernel that never waits for its `wgmma`s must not exhaust the host.
const MAX_LEASES: usize = 1024;

/// Bytes that a `wgmma` may read until it is waited for.
pub(crate) struct Lease {
    pub warpgroup: usize,
    /// The instruction's place among those of its warpgroup, from 1.
    pub serial: u64,
    pub ptx_line: u32,
    /// Ascending.
    pub ranges: Vec<Range<u32>>,
}

impl Lease {
    fn overlaps(&self, range: &Range<usize>) -> bool {
        let (Some(first), Some(last)) = (self.ranges.first(), self.ranges.last()) else { return false };
        if range.end <= first.start as usize || last.end as usize <= range.start {
            return false;
        }
        let next = self.ranges.partition_point(|leased| leased.end as usize <= range.start);
        (self.ranges[next].start as usize) < range.end
    }
}

pub(crate) struct SharedMemory {
    /// From address 0, the system's part included.
    bytes: Vec<u8>,
    leases: VecDeque<Lease>,
}

impl SharedMemory {
    pub fn new(end: u32) -> Self {
        Self { bytes: vec![POISON; end as usize], leases: VecDeque::new() }
    }

    /// Checks that these bytes exist.
    #[inline]
    pub fn range(&self, verb: &str, offset: u32, len: usize) -> Outcome<Range<usize>> {
        let range = offset as usize..offset as usize + len;
        if offset < SHARED_BASE || range.end > self.bytes.len() {
            let (inside, size) = (i64::from(offset) - i64::from(SHARED_BASE), self.bytes.len() - SHARED_BASE as usize);
            fault!(OutOfBounds, "a {verb} of {len} bytes at offset {inside} of {size} bytes of shared memory");
        }
        Ok(range)
    }

    #[inline]
    pub fn read(&self, offset: u32, len: usize) -> Outcome<&[u8]> {
        Ok(&self.bytes[self.range("read", offset, len)?])
    }

    #[inline]
    pub fn write(&mut self, offset: u32, len: usize) -> Outcome<&mut [u8]> {
        let range = self.range("write", offset, len)?;
        if let Some(Lease { warpgroup, ptx_line, .. }) = self.leases.iter().find(|lease| lease.overlaps(&range)) {
            fault!(
                Race,
                "a write to shared address {offset:#x}, which the wgmma at PTX line {ptx_line} may still read: \
                 warpgroup {warpgroup} has not waited for it"
            );
        }
        Ok(&mut self.bytes[range])
    }

    /// Lends operands to the tensor cores until [`release`](Self::release).
    pub fn lease(&mut self, lease: Lease) -> Outcome {
        for range in lease.ranges.first().into_iter().chain(lease.ranges.last()) {
            self.range("wgmma read", range.start, range.len())?;
        }
        if self.leases.len() == MAX_LEASES {
            self.leases.pop_front();
        }
        self.leases.push_back(lease);
        Ok(())
    }

    /// Ends the leases of a warpgroup's instructions up to `serial`.
    pub fn release(&mut self, warpgroup: usize, serial: u64) {
        self.leases.retain(|lease| lease.warpgroup != warpgroup || lease.serial > serial);
    }

    /// All of it, for a reader that has taken a [`lease`](Self::lease).
    pub fn whole(&self) -> &[u8] {
        &self.bytes
    }

    pub fn mbarrier(&self, offset: u32) -> Outcome<State> {
        match State::from_bits(word(self.read(offset, 8)?)) {
            Some(state) => Ok(state),
            None => fault!(IllegalInstruction, "no mbarrier has been initialised at shared address {offset:#x}"),
        }
    }

    /// Applies [`State::advance`], and returns the state before it.
    pub fn signal(&mut self, offset: u32, arrivals: i64, bytes: i64) -> Outcome<State> {
        let before = self.mbarrier(offset)?;
        let mut state = before;
        state.advance(arrivals, bytes)?;
        self.set_mbarrier(offset, Some(state)).map(|()| before)
    }

    pub fn set_mbarrier(&mut self, offset: u32, state: Option<State>) -> Outcome {
        self.write(offset, 8).map(|bytes| set_word(bytes, state.map_or(u64::MAX, State::to_bits)))
    }
}
