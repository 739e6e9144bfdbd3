//! What shadow memory records of an access.

use crate::program::{Proxy, Scope};

/// The kind of instruction that made an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    Thread,
    Wgmma,
    /// `tcgen05.mma` or `tcgen05.cp`, as it reads shared memory.
    Tcgen05,
    /// `cp.async`
    CpAsync,
    /// A bulk copy in a commit group.
    BulkGroupCopy,
    /// A copy that signals an mbarrier.
    MbarrierCopy,
}

/// An access by some `lanes` of an agent to some `bytes` of a 16-byte chunk. Both fields are bit masks.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub agent: u32,
    pub lanes: u32,
    pub time: u32,
    pub pc: u32,
    pub bytes: u16,
    /// The block, by its rank in the agent's cluster, and the warp that ran the instruction.
    pub rank: u8,
    pub warp: u8,
    pub actor: Actor,
    pub writes: bool,
    /// The scope of a strong access: an atomic, volatile, relaxed, acquire or release one. `None` for a weak access.
    pub scope: Option<Scope>,
}

impl Record {
    /// Whether this is a thread's weak store.
    pub fn is_plain_store(&self) -> bool {
        self.writes && self.actor == Actor::Thread && self.scope.is_none()
    }
}

/// An access that is about to be checked against the recorded ones.
#[derive(Clone, Copy)]
pub(crate) struct NewAccess {
    pub record: Record,
    /// The lane that makes or issues the access.
    pub lane: usize,
    /// The proxy that the access reads through, unless that is the generic proxy.
    pub proxy: Option<Proxy>,
    /// The access stores the value that is already there, as threads do that hold copies of one value.
    pub is_redundant: bool,
    pub leaves_record: bool,
}

impl NewAccess {
    pub fn new(record: Record, lane: usize) -> Self {
        Self { record, lane, proxy: None, is_redundant: false, leaves_record: true }
    }
}
