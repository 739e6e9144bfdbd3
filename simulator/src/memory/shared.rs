//! One block's shared memory. Every access to it passes through here.

use std::ops::Range;

use super::mbarrier::State;
use super::space::{RESERVED_SHARED, SHARED_BASE};
use super::{POISON, set_word, word};
use crate::finding::{Outcome, fault};

#[derive(Default)]
pub(crate) struct SharedMemory {
    /// The bytes from shared address 0, including the KiB that the system reserves.
    bytes: Vec<u8>,
    /// The part of that KiB which the kernel may use.
    reserved: Range<usize>,
}

impl SharedMemory {
    pub fn new(end: u32, uses_reserved: bool) -> Self {
        let reserved = if uses_reserved { RESERVED_SHARED.start as usize..RESERVED_SHARED.end as usize } else { 0..0 };
        let mut bytes = vec![POISON; end as usize];
        bytes[reserved.clone()].fill(0);
        Self { bytes, reserved }
    }

    /// Checks that these bytes exist.
    #[inline]
    pub fn range(&self, verb: &str, offset: u32, len: usize) -> Outcome<Range<usize>> {
        let range = offset as usize..offset as usize + len;
        let is_reserved = || self.reserved.contains(&range.start) && range.end <= self.reserved.end;
        if offset < SHARED_BASE && !is_reserved() || range.end > self.bytes.len() {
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
        Ok(&mut self.bytes[range])
    }

    /// The whole of shared memory, for `wgmma`'s descriptors to address.
    pub fn whole(&self) -> &[u8] {
        &self.bytes
    }

    pub fn mbarrier(&self, offset: u32) -> Outcome<State> {
        match State::from_bits(word(self.read(offset, 8)?)) {
            Some(state) => Ok(state),
            None => fault!(Uninitialised, "no mbarrier has been initialised at shared address {offset:#x}"),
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
