//! Decoded instructions.

use std::sync::Arc;

use super::{Address, Lanes, Register, Source, Tcgen05};
use crate::numeric::types::Type;
use crate::tensor_core::{MatrixShape, Mma, Product, Role, Wgmma, Wmma};

/// Computes a result for all 32 lanes, active or not, so it must be total.
pub(crate) type LaneFunction = Box<dyn Fn(&[Lanes; 4], &mut Lanes) + Send + Sync>;

/// An atomic's new value, from the old one and its two operands.
pub(crate) type Combine = Arc<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(crate) enum Op {
    /// Any instruction whose results depend only on up to four operands of the same lane.
    Compute { inputs: Vec<Source>, outputs: Vec<(Register, LaneFunction)> },
    /// A branch, call, return or exit.
    Control(Control),
    /// A synchronous load, store or atomic.
    Access(Access),
    /// A warp-level collective among the lanes in the mask `members`.
    Exchange { members: Source, exchange: Exchange },
    /// `bar`, `barrier` or `setmaxnreg`. If it is `aligned`, the warp's lanes converge first.
    Barrier { barrier: Barrier, aligned: bool },
    /// An operation on the mbarrier at `address`.
    Mbarrier { address: Address, op: Mbarrier },
    /// `cp.async`, a bulk or TMA copy, or an edit of a tensor map.
    Copy(AsyncCopy),
    /// A tensor-core instruction, or a matrix load or store.
    Matrix(Matrix),
    /// An instruction of Blackwell's fifth-generation tensor cores.
    Tcgen05(Box<Tcgen05>),
    /// `fence` or `membar`. Memory is sequentially consistent here, so a fence matters only to the checker.
    Fence,
    /// `griddepcontrol.wait`, the wait of programmatic dependent launch (PDL).
    WaitForPreviousKernel,
    /// A prefetch, or another instruction that affects only speed.
    Hint,
    /// An instruction that is not modelled, with the reason.
    Unsupported(String),
}

pub(crate) enum Control {
    /// `bra`, or with an index `brx.idx`.
    Branch { index: Option<Source>, targets: Vec<u32> },
    /// `call`, direct or indirect.
    Call { callee: Source, arguments: Vec<Source>, results: Vec<Source> },
    /// `ret`, which in a kernel's own body ends the thread.
    Return,
    /// `exit`
    Exit,
    /// `trap` or `brkpt`.
    Trap,
    /// `activemask`
    ActiveMask(Register),
}

pub(crate) enum Access {
    /// `ld` or `ldu`. `polls` marks the loads that a spin-wait is made of: volatile, relaxed and acquire loads.
    Load { results: Vec<Register>, address: Address, ty: Type, polls: bool },
    /// `st`
    Store { address: Address, values: Vec<Source>, ty: Type },
    /// `atom`, or with no results `red`. Only `cas` has a `second` operand.
    Atomic { results: Vec<Register>, address: Address, values: Vec<Source>, second: Source, ty: Type, op: Combine },
    /// `st.bulk`, which zeroes shared memory.
    Zero { address: Address, bytes: Source },
    /// A 128-bit `atom.exch`, or with `expected` an `atom.cas`. Each operand is two halves.
    WideSwap { results: Vec<Register>, address: Address, expected: Option<Vec<Source>>, values: Vec<Source> },
}

#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Shuffle {
    /// The lane that `lane` reads from, if it is in range.
    pub fn source(self, lane: usize, operand: u64, clamp: u64) -> Option<usize> {
        let (lane, operand, segment) = (lane as i32, operand as i32 & 31, (clamp >> 8) as i32 & 31);
        let (first, bound) = (lane & segment, lane & segment | clamp as i32 & 31 & !segment);
        let source = match self {
            Self::Up => return (lane - operand >= bound).then_some((lane - operand) as usize),
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => first | operand & !segment,
        };
        (source <= bound).then_some(source as usize)
    }
}

/// The result of a `vote` or a `bar.red`, from the threads whose predicate is true and those whose predicate is false.
/// A `vote` gives those as lane masks, and a `bar.red` as counts.
pub(crate) type Tally = fn(u32, u32) -> u32;

pub(crate) enum Exchange {
    Sync,
    Shuffle { mode: Shuffle, result: Register, in_range: Register, value: Source, lane: Source, clamp: Source },
    Vote { tally: Tally, result: Register, predicate: Source },
    // With `is_float`, a lane's own value is combined twice, so that a lone one too loses its sign under `.abs`.
    Reduce { result: Register, value: Source, combine: Combine, is_float: bool },
    Match { all: bool, result: Register, agreed: Register, value: Source, ty: Type },
    Elect { leader: Register, elected: Register },
}

/// What a thread does at a named barrier.
#[derive(Clone, Copy)]
pub(crate) enum BarrierMode {
    Arrive,
    Sync,
    Reduce { tally: Tally, result: Register, predicate: Source },
}

pub(crate) enum Barrier {
    /// `bar` or `barrier`, on one of the block's 16 barriers.
    Named { id: Source, threads: Option<Source>, mode: BarrierMode },
    /// `barrier.cluster.arrive`
    ClusterArrive,
    /// `barrier.cluster.wait`
    ClusterWait,
    /// `setmaxnreg`
    Registers(u32),
}

pub(crate) enum Mbarrier {
    /// `mbarrier.init`
    Init { count: Source },
    /// `mbarrier.inval`
    Invalidate,
    /// `mbarrier.arrive`, or with `drops` `arrive_drop`, after which each phase expects `count` fewer arrivals.
    Arrive { state: Register, count: Source, expected_bytes: Source, drops: bool },
    /// `mbarrier.expect_tx`
    Expect { bytes: Source },
    /// `mbarrier.complete_tx`
    Complete { bytes: Source },
    /// `test_wait`, or with `suspends` `try_wait`. `phase` is a parity or a state, whose lowest bit is the parity.
    Wait { result: Register, phase: Source, suspends: bool },
    /// `cp.async.mbarrier.arrive`. `counted` stands for `.noinc`: the arrival is part of the initial count.
    ArriveAfterCopies { counted: bool },
}

/// A thread's two independent sequences of commit groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    /// `cp.async`
    CpAsync,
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

/// The mbarrier that a bulk copy signals. `multicast` is the mask of the blocks that get the data and the signal.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub barrier: Address,
    pub multicast: Option<Source>,
    /// `.cta_group::2`: the mbarrier may be in the other block of the destination's CTA pair.
    pub is_pair: bool,
}

/// Where in a tensor a copy starts.
pub(crate) struct TensorCoords {
    pub coordinates: Vec<Source>,
    /// In im2col mode, the filter tap's offset along each spatial dimension.
    pub offsets: Option<Vec<Source>>,
}

pub(crate) enum AsyncCopy {
    /// `cp.async` of 4, 8 or 16 bytes.
    CpAsync { to: Address, from: Address, bytes: u32, prefix: Prefix },
    /// A linear `cp.async.bulk`. Without a signal, it joins the thread's bulk commit group.
    Bulk { to: Address, from: Address, bytes: Source, reduce: Option<(Type, Combine)>, signal: Option<Signal> },
    /// A TMA load: `cp.async.bulk.tensor` to shared memory.
    TensorLoad { to: Address, map: Address, at: TensorCoords, signal: Signal },
    /// A TMA store, or with `reduce` a TMA reduction.
    TensorStore { map: Address, at: TensorCoords, from: Address, reduce: Option<Reduction> },
    /// `st.async` or `red.async`, to distributed shared memory.
    Remote { to: Address, values: Vec<Source>, ty: Type, combine: Option<Combine>, barrier: Address },
    /// `clusterlaunchcontrol.try_cancel`, whose answer goes to one block of the cluster or to all.
    CancelCluster { to: Address, barrier: Address, is_multicast: bool },
    /// `commit_group`
    Commit(Queue),
    /// `wait_group`, or with `commits` `wait_all`.
    Wait { queue: Queue, pending: u64, commits: bool },
    /// `tensormap.replace`
    EditMap { map: Address, field: MapField, value: Source },
    /// `tensormap.cp_fenceproxy`
    PublishMap { to: Address, from: Address },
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

/// One tile of D. If `a` and `b` have the registers of several steps along K, the steps are chained.
pub(crate) struct MmaOperands {
    pub d: Vec<Register>,
    pub a: Vec<Source>,
    pub b: Vec<Source>,
    pub c: Vec<Source>,
}

/// The block scales of one operand of an `mma.sync`: a register, and the selectors of its byte and its thread.
#[derive(Clone, Copy)]
pub(crate) struct ScaleOperand {
    pub data: Source,
    pub byte: Source,
    pub thread: Source,
}

impl ScaleOperand {
    /// The lane that holds the scales of one of an operand's `lines`: 16 rows of A, or 8 columns of B.
    pub fn lane(lines: usize, line: usize, thread: usize) -> usize {
        (4 * (line % 8) + lines / 8 * thread + line / 8) % 32
    }
}

/// A `wmma.load` into `results`, or a `wmma.store` of `values`.
pub(crate) struct Fragment {
    pub shape: Wmma,
    pub role: Role,
    /// The bits of an element.
    pub bits: usize,
    pub is_row_major: bool,
    pub address: Address,
    /// In elements.
    pub stride: Source,
    pub results: Vec<Register>,
    pub values: Vec<Source>,
}

pub(crate) enum Matrix {
    Fragment(Box<Fragment>),
    Load { results: Vec<Register>, address: Address, shape: MatrixShape },
    Store { address: Address, values: Vec<Source>, shape: MatrixShape },
    Transpose { result: Register, value: Source },
    Mma { form: Mma, tiles: Vec<MmaOperands> },
    ScaledMma { product: Product, tile: MmaOperands, scales: Box<[ScaleOperand; 2]> },
    Wgmma { form: Wgmma, d: Vec<Register>, a: MatrixA, b: Source, scale_d: Source },
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait { pending: u64 },
}
