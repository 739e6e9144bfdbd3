//! Racy loads that show as such only at a later write.
//!
//! By then the load's value is long gone. So the launch is run again, on the same schedule and from the same memory, and
//! this time those loads taint their results.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::findings::Cause;

/// One thread's loads of some bytes of a chunk, at the times of its agent that the write is not ordered after.
pub(crate) struct RacyLoads {
    pub lane: usize,
    pub bytes: u16,
    pub times: RangeInclusive<u32>,
    pub cause: Cause,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// Whether this is the second run.
    pub is_running: bool,
    /// By the loading agent and the chunk's address.
    pub loads: HashMap<(u32, u64), Vec<RacyLoads>>,
}
