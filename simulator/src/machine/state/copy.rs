//! Asynchronous copies in flight, and their commit groups.

use std::collections::VecDeque;
use std::convert::Infallible;

use super::Origin;
use crate::machine::profile::Profiler;
use crate::memory::space::{Pointer, SharedPointer};
use crate::program::Combine;
use crate::summary::Summary;
use crate::tma::{Segment, TiledCopy};

/// Only this many commit groups are kept, so that a kernel that never waits does not exhaust the host.
pub(crate) const MAX_GROUPS: usize = 1024;

/// For a reducing copy, the bytes of an element and the reduction.
pub(crate) type Reducer = Option<(usize, Combine)>;

pub(crate) enum Work {
    /// `cp.async` or a linear bulk copy. It copies `read_bytes`, and zeroes the rest of `bytes`.
    Linear { to: Pointer, from: Pointer, bytes: u32, read_bytes: u32, reducer: Reducer },
    /// `st.async` or `red.async`, whose values come from registers.
    Values { to: Pointer, bytes: Vec<u8>, reducer: Reducer },
    /// A TMA load into the block with `rank`.
    TensorLoad { copy: TiledCopy, rank: usize },
    /// A TMA store or reduction.
    TensorStore { copy: TiledCopy, reducer: Reducer },
    /// `cp.async.mbarrier.arrive`. It lands a thread's `cp.async`s up to the `issued`th, and counts as one arrival.
    Drain { thread: usize, issued: u64 },
}

pub(crate) struct PendingCopy {
    pub origin: Origin,
    pub work: Work,
    pub barrier: Option<SharedPointer>,
}

/// One thread's commit groups in one queue.
#[derive(Default)]
pub(crate) struct CommitGroups {
    pub committed: u64,
    pub issued: u64,
    /// How many copies had been issued at each commit that no wait has covered.
    ends: VecDeque<u64>,
    /// How many copies a wait has covered.
    pub awaited: u64,
    /// The copies that have not landed, oldest first, each with the number of its group.
    pub pending: VecDeque<(u64, PendingCopy)>,
}

impl CommitGroups {
    pub fn commit(&mut self) {
        self.committed += 1;
        if self.ends.len() == MAX_GROUPS {
            self.ends.pop_front();
        }
        self.ends.push_back(self.issued);
    }

    pub fn await_all_but(&mut self, pending: u64) {
        let covered = (self.ends.len() as u64).saturating_sub(pending) as usize;
        self.awaited = self.ends.drain(..covered).next_back().unwrap_or(self.awaited);
    }
}

impl Summary {
    /// Counts a copy's writes, and its reads unless it shares them with an earlier part of a multicast.
    pub(crate) fn count_copy(&mut self, work: &Work, reads: bool) {
        let bytes = work.bytes() as usize;
        match *work {
            Work::Linear { to, from, read_bytes, .. } => {
                self.count(from, if reads { read_bytes as usize } else { 0 }, false);
                self.count(to, bytes, true);
            }
            Work::Values { to, .. } => self.count(to, bytes, true),
            Work::TensorLoad { ref copy, .. } => {
                self.global.read_bytes += if reads { copy.global_bytes() as u64 } else { 0 };
                self.shared.written_bytes += bytes as u64;
            }
            Work::TensorStore { ref copy, .. } => {
                let bytes = copy.global_bytes() as u64;
                self.shared.read_bytes += bytes;
                self.global.written_bytes += bytes;
            }
            Work::Drain { .. } => {}
        }
    }
}

impl Profiler {
    /// Notes an asynchronous copy, which counts at the instruction that issues it.
    pub fn note_copy(&mut self, work: &Work) {
        match *work {
            Work::Linear { to, from, bytes, read_bytes, .. } => {
                self.note(from, read_bytes.into());
                self.note(to, bytes.into());
            }
            Work::TensorLoad { ref copy, .. } | Work::TensorStore { ref copy, .. } => {
                let Ok(()) = copy.try_for_each_segment(|Segment { global, bytes, .. }| {
                    if let Some(address) = global {
                        self.note(Pointer::Device(address), bytes.into());
                    }
                    Ok::<(), Infallible>(())
                });
            }
            Work::Values { .. } | Work::Drain { .. } => {}
        }
    }
}

impl Work {
    /// The transaction bytes that the copy completes on an mbarrier.
    pub fn bytes(&self) -> u32 {
        match self {
            Self::Linear { bytes, .. } => *bytes,
            Self::Values { bytes, .. } => bytes.len() as u32,
            Self::TensorLoad { copy, .. } | Self::TensorStore { copy, .. } => copy.transaction_bytes(),
            Self::Drain { .. } => 0,
        }
    }
}
