//! What the checker and the counters need to know of an instruction, beyond what it computes.

use crate::summary::Inexactness;

/// The threads that an ordering applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scope {
    Block,
    Cluster,
    Device,
}

impl Scope {
    pub const COUNT: usize = 3;
    pub const ALL: [Self; Self::COUNT] = [Self::Block, Self::Cluster, Self::Device];
}

/// A way to memory that sees a thread's writes only after a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proxy {
    AsyncShared,
    AsyncGlobal,
    TensorMap,
}

impl Proxy {
    pub const COUNT: usize = 3;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fence {
    pub scope: Scope,
    pub acquires: bool,
    pub releases: bool,
    /// Whether it is one for each [`Proxy`].
    pub proxies: [bool; Proxy::COUNT],
}

#[derive(Default)]
pub(crate) struct Facts {
    /// The first rows of the registers that it reads, and of those that it writes.
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
    pub is_move: bool,
    /// It may discard an operand.
    pub is_selection: bool,
    /// That of an atomic, volatile, relaxed, acquiring or releasing access.
    pub scope: Option<Scope>,
    pub acquires: bool,
    pub releases: bool,
    pub is_relaxed: bool,
    /// An atomic whose result in memory depends on what was there.
    pub accumulates: bool,
    /// A wait that covers only the reads of its copies.
    pub awaits_reads: bool,
    pub fence: Option<Fence>,
    pub is_product: bool,
    /// Why its bits may differ on a GPU, and its opcode. A fusable one is inexact only if it has a partner.
    pub inexact: Option<(Inexactness, Box<str>)>,
}
