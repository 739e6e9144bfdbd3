//! The way round a ring of stages in shared memory, each with a `full` and an `empty` mbarrier.

use crate::instruction::{SharedAddr, mbarrier};

/// Where one side of a ring has got to.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    stages: SharedAddr,
    /// Every `full`, and then every `empty`.
    barriers: SharedAddr,
    index: u32,
    parity: u32,
}

/// One stage's addresses.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub data: SharedAddr,
    pub full: SharedAddr,
    pub empty: SharedAddr,
    pub parity: u32,
}

impl Cursor {
    /// At the start of the first lap.
    #[inline(always)]
    pub fn new(stages: SharedAddr, barriers: SharedAddr) -> Self {
        Self { stages, barriers, index: 0, parity: 0 }
    }

    /// The next of `count` stages of so many bytes.
    #[inline(always)]
    pub fn advance(&mut self, count: u32, bytes: u32) -> Place {
        let index = if count == 1 { 0 } else { self.index };
        let (full, data) = (self.barriers + index * mbarrier::BYTES, self.stages + index * bytes);
        let place = Place { data, full, empty: full + count * mbarrier::BYTES, parity: self.parity };
        let wraps = index == count - 1;
        self.index = if wraps { 0 } else { index + 1 };
        self.parity ^= u32::from(wraps);
        place
    }

    /// Passes over so many of `count` stages.
    #[inline(always)]
    pub fn skip(&mut self, count: u32, skipped: u32) {
        let ahead = self.index + skipped;
        (self.index, self.parity) = (ahead % count, self.parity ^ (ahead / count % 2));
    }
}
