//! The state of an mbarrier, which lives in its eight bytes of shared memory.

use std::fmt;

use crate::finding::{Outcome, fault};

const MAX_COUNT: u32 = (1 << 20) - 1;
/// The top two bits of an initialised mbarrier. Neither zeroed nor fresh memory has this pattern.
const TAG: u64 = 0b01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    /// The parity of the phase in progress.
    pub parity: bool,
    pub expected: u32,
    pub pending: u32,
    /// The tx-count: bytes expected less bytes landed. It is negative if a copy lands before its `expect_tx`.
    pub bytes: i32,
}

impl State {
    pub fn new(count: u32) -> Outcome<Self> {
        if !(1..=MAX_COUNT).contains(&count) {
            fault!(ArrivalCount, "an mbarrier cannot expect {count} arrivals; the range is 1 to {MAX_COUNT}");
        }
        Ok(Self { parity: false, expected: count, pending: count, bytes: 0 })
    }

    /// The parity is the lowest bit, so that a wait treats a state and a parity alike.
    pub fn to_bits(self) -> u64 {
        let counts = u64::from(self.expected) << 1 | u64::from(self.pending) << 21;
        u64::from(self.parity) | counts | (self.bytes as u64 & 0x1F_FFFF) << 41 | TAG << 62
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits >> 62 == TAG).then_some(Self {
            parity: bits & 1 == 1,
            expected: (bits >> 1) as u32 & MAX_COUNT,
            pending: (bits >> 21) as u32 & MAX_COUNT,
            bytes: ((bits << 2) as i64 >> 43) as i32,
        })
    }

    /// Adds `bytes` to those outstanding and takes `arrivals` from those pending, then ends the phase if it is over.
    pub fn advance(&mut self, arrivals: i64, bytes: i64) -> Outcome {
        let (pending, outstanding) = (i64::from(self.pending) - arrivals, i64::from(self.bytes) + bytes);
        if pending < 0 && self.pending == 0 {
            fault!(Phase, "a thread arrives for the next phase of an mbarrier where {self}");
        }
        if !(0..=MAX_COUNT.into()).contains(&pending) {
            fault!(ArrivalCount, "{arrivals} more arrivals on an mbarrier where {self}");
        }
        if outstanding.abs() > MAX_COUNT.into() {
            fault!(ByteCount, "an mbarrier cannot count {outstanding} bytes; the limit is {MAX_COUNT}");
        }
        (self.pending, self.bytes) = (pending as u32, outstanding as i32);
        if self.pending == 0 && self.bytes == 0 {
            (self.parity, self.pending) = (!self.parity, self.expected);
        }
        Ok(())
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { parity, expected, pending, bytes } = *self;
        write!(f, "the phase of parity {} lacks {pending} of {expected} arrivals", u8::from(parity))?;
        match bytes {
            0 => Ok(()),
            1.. => write!(f, " and {bytes} bytes"),
            _ => write!(f, " and got {} bytes more than expected", -bytes),
        }
    }
}
