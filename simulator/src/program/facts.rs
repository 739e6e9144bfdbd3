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

/// A memory proxy other than the generic one. It sees a thread's writes only after a proxy fence.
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
    /// For each [`Proxy`], whether this is a fence for that proxy.
    pub proxies: [bool; Proxy::COUNT],
}

/// Which bits of an instruction's operands each bit of its result depends on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Dataflow {
    /// Any of them.
    #[default]
    Whole,
    /// At most one bit of each of the first `data_operands`. The other operands, such as a shift's count, choose which.
    Bitwise { data_operands: usize },
    /// The same half of each operand, as in `add.f16x2`.
    Halves,
    /// The high half on the first operand, and the low half on the second, as in `cvt.f16x2.f32`.
    Packs,
}

#[derive(Default)]
pub(crate) struct Facts {
    /// The first row of each register that the instruction reads. `writes` has those that it writes.
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
    pub is_move: bool,
    pub dataflow: Dataflow,
    /// The scope of a strong access: an atomic, volatile, relaxed, acquire or release one.
    pub scope: Option<Scope>,
    pub acquires: bool,
    pub releases: bool,
    pub is_relaxed: bool,
    /// An atomic whose result in memory depends on what was there.
    pub accumulates: bool,
    /// A compare-and-swap.
    pub compares: bool,
    /// A wait that covers only the reads of its copies.
    pub awaits_reads: bool,
    pub fence: Option<Fence>,
    pub is_mul: bool,
    /// Why the result may differ on a GPU, and the opcode. A fusable one counts only where a `mul` feeds an `add`.
    pub inexact: Option<(Inexactness, Box<str>)>,
}
