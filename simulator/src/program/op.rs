//! Decoded instructions.

use std::sync::Arc;

use super::{Address, Lanes, Register, Source};
use crate::ptx::Type;
use crate::tensor_core::{Mma, Wgmma};

/// Computes a result for all 32 lanes, active or not, so it must be total.
pub(crate) type LaneFunction = Box<dyn Fn(&[Lanes; 4], &mut Lanes) + Send + Sync>;

/// An atomic's new value, from the old one and its two operands.
pub(crate) type Combine = Arc<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(crate) enum Op {
    /// Any instruction whose results depend only on up to four operands of the same lane.
    Compute {
        inputs: Vec<Source>,
        outputs: Vec<(Register, LaneFunction)>,
    },
    Control(Control),
    Access(Access),
    /// An exchange among the lanes in `members`.
    Exchange {
        members: Source,
        exchange: Exchange,
    },
    Barrier(Barrier),
    Mbarrier {
        address: Address,
        op: Mbarrier,
    },
    Copy(AsyncCopy),
    Matrix(Matrix),
    /// Memory is sequentially consistent here, so a fence matters only to the checker.
    Fence,
    /// `griddepcontrol.wait`.
    WaitForPreviousKernel,
    /// A prefetch, or another instruction that affects only speed.
    Hint,
    Unsupported(String),
}

pub(crate) enum Control {
    /// `bra`, or with an index `brx.idx`.
    Branch {
        index: Option<Source>,
        targets: Vec<u32>,
    },
    Call {
        callee: Source,
        arguments: Vec<Source>,
        results: Vec<Source>,
    },
    Return,
    Exit,
    Trap,
    ActiveMask(Register),
}

pub(crate) enum Access {
    /// `polls` marks the loads that a spin-wait is made of: volatile, relaxed and acquiring ones.
    Load {
        results: Vec<Register>,
        address: Address,
        ty: Type,
        polls: bool,
    },
    Store {
        address: Address,
        values: Vec<Source>,
        ty: Type,
    },
    /// `red` has no results, and only `cas` a second operand.
    Atomic {
        results: Vec<Register>,
        address: Address,
        values: Vec<Source>,
        second: Source,
        ty: Type,
        combine: Combine,
    },
    /// A 128-bit `atom.exch`, or with `expected` an `atom.cas`. Each operand is two halves.
    WideSwap {
        results: Vec<Register>,
        address: Address,
        expected: Option<Vec<Source>>,
        values: Vec<Source>,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

pub(crate) enum Exchange {
    Sync,
    Shuffle { mode: Shuffle, result: Register, in_range: Register, value: Source, lane: Source, clamp: Source },
    Vote { mode: Vote, result: Register, predicate: Source },
    Reduce { result: Register, value: Source, combine: Combine },
    Match { all: bool, result: Register, agreed: Register, value: Source, ty: Type },
    Elect { leader: Register, elected: Register },
}

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Count,
    All,
    Any,
}

/// What a thread does at a named barrier.
#[derive(Clone, Copy)]
pub(crate) enum Visit {
    Arrive,
    Sync,
    Reduce { tally: Tally, result: Register, predicate: Source },
}

pub(crate) enum Barrier {
    Named {
        id: Source,
        threads: Option<Source>,
        visit: Visit,
        aligned: bool,
    },
    ClusterArrive {
        aligned: bool,
    },
    ClusterWait {
        aligned: bool,
    },
    /// `setmaxnreg`
    Registers(u32),
}

pub(crate) enum Mbarrier {
    Init {
        count: Source,
    },
    Invalidate,
    /// With `drops`, later phases expect `count` fewer arrivals.
    Arrive {
        state: Register,
        count: Source,
        expected_bytes: Source,
        drops: bool,
    },
    Expect {
        bytes: Source,
    },
    Complete {
        bytes: Source,
    },
    /// `phase` is a parity or a state; in both, the lowest bit is the parity. Only `try_wait` suspends.
    Wait {
        result: Register,
        phase: Source,
        suspends: bool,
    },
    /// `cp.async.mbarrier.arrive`
    ArriveAfterCopies {
        counted: bool,
    },
}

/// A thread's two independent sequences of commit groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    /// `cp.async`
    Small,
    /// `cp.async.bulk`
    Bulk,
}

/// How much of the source a `cp.async` reads. The rest of the target is zeroed.
#[derive(Clone, Copy)]
pub(crate) enum Prefix {
    Bytes(Source),
    NoneIf(Source),
}

/// The reduction of an `atom`, a `red` or a bulk copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
}

/// The barrier that a bulk copy signals, and with `multicast`, the mask of blocks that get both.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub barrier: Address,
    pub multicast: Option<Source>,
}

/// Where in a tensor a copy starts.
pub(crate) struct TensorPlace {
    pub coordinates: Vec<Source>,
    /// In im2col mode, the filter tap's offset along each spatial dimension.
    pub offsets: Option<Vec<Source>>,
}

pub(crate) enum AsyncCopy {
    Small {
        to: Address,
        from: Address,
        bytes: u32,
        prefix: Prefix,
    },
    /// Without a signal, it joins the thread's bulk group.
    Bulk {
        to: Address,
        from: Address,
        bytes: Source,
        reduce: Option<(Type, Combine)>,
        signal: Option<Signal>,
    },
    TensorLoad {
        to: Address,
        map: Address,
        at: TensorPlace,
        signal: Signal,
    },
    TensorStore {
        map: Address,
        at: TensorPlace,
        from: Address,
        reduce: Option<Reduction>,
    },
    /// `st.async` and `red.async`
    Remote {
        to: Address,
        values: Vec<Source>,
        ty: Type,
        combine: Option<Combine>,
        barrier: Address,
    },
    Commit(Queue),
    Wait {
        queue: Queue,
        pending: u64,
        commits: bool,
    },
    /// `tensormap.replace`
    EditMap {
        map: Address,
        field: MapField,
        value: Source,
    },
    /// `tensormap.cp_fenceproxy`
    PublishMap {
        to: Address,
        from: Address,
    },
}

/// A field of a tensor map. The number is the dimension.
#[derive(Clone, Copy)]
pub(crate) enum MapField {
    Address,
    Rank,
    Dim(usize),
    Stride(usize),
    BoxDim(usize),
    ElementStride(usize),
    Element,
    Swizzle,
    Fill,
    /// Only "none" is modelled, so setting it changes nothing.
    Interleave,
}

pub(crate) enum MatrixA {
    Descriptor(Source),
    Registers([Source; 4]),
}

pub(crate) enum Matrix {
    Load { results: Vec<Register>, address: Address, transpose: bool },
    Store { address: Address, values: Vec<Source>, transpose: bool },
    Transpose { result: Register, value: Source },
    Mma { form: Mma, d: Vec<Register>, a: Vec<Source>, b: Vec<Source>, c: Vec<Source> },
    Wgmma { form: Wgmma, d: Vec<Register>, a: MatrixA, b: Source, scale_d: Source },
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait { pending: u64 },
}
