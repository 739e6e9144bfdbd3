//! The classes of finding, each with its rule and its usual fix.

use std::fmt;

/// The class of a [`Finding`](super::Finding).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// A data race: two accesses to the same bytes, at least one a write, and neither happens before the other.
    Race,
    /// A read of what an asynchronous copy writes, before a wait that covers the copy.
    ReadBeforeCopy,
    /// A write to shared memory that a `wgmma` or a `tcgen05` instruction may still be reading.
    OperandOverwritten,
    /// A write to what an asynchronous copy, such as a TMA store, may still be reading.
    SourceOverwritten,
    /// A use of a `wgmma`'s accumulators, or a write to its A registers, before its wait.
    RegisterInFlight,
    /// A thread's write is read by `wgmma` or TMA with no proxy fence between them.
    MissingProxyFence,
    /// A `wgmma` uses registers that were written since the last `wgmma.fence`.
    MissingWgmmaFence,
    /// Two accesses to tensor memory are ordered across threads without their `tcgen05.fence`s. Only a kernel that has
    /// such a fence somewhere is checked, because Triton and CUTLASS emit none.
    MissingTcgen05Fence,
    /// A block exits with tensor memory still allocated.
    Leak,
    /// An mbarrier's `expect_tx` count differs from the bytes that its copies transfer.
    ByteCount,
    /// A barrier gets more or fewer arrivals than it counts.
    ArrivalCount,
    /// A thread waits for, or arrives in, the wrong phase of an mbarrier.
    Phase,
    /// A collective instruction is reached by only part of its threads.
    Divergence,
    /// A block may exit while another can still reach its shared memory.
    EarlyExit,
    /// A value from memory that nothing has written reaches global memory, an address or a branch; or an mbarrier has no `init`.
    Uninitialised,
    /// An access outside every allocation, shared window, stack frame or parameter.
    OutOfBounds,
    /// An address that is not a multiple of what the instruction needs.
    Misaligned,
    /// No thread can ever run again.
    Deadlock,
    /// The launch ran more steps than [`Config::step_limit`](crate::Config::step_limit) allows.
    StepLimit,
    /// The kernel executed `trap`.
    Trap,
    /// The kernel called `__assertfail`: a panic or a failed assertion.
    Panic,
    /// The driver would refuse this launch.
    IllegalLaunch,
    /// A tensor map that is malformed, or that does not suit its copy.
    IllegalTensorMap,
    /// An instruction was given operands for which the hardware faults or its behaviour is undefined, or the card lacks it.
    IllegalInstruction,
    /// The kernel needs something that the simulator does not model.
    Unsupported,
}

impl FindingKind {
    /// The kinds after which a launch can go on.
    pub(super) const ALLOWABLE: [Self; 15] = [
        Self::Race,
        Self::ReadBeforeCopy,
        Self::OperandOverwritten,
        Self::SourceOverwritten,
        Self::RegisterInFlight,
        Self::MissingProxyFence,
        Self::MissingWgmmaFence,
        Self::MissingTcgen05Fence,
        Self::Leak,
        Self::ByteCount,
        Self::ArrivalCount,
        Self::Phase,
        Self::Divergence,
        Self::EarlyExit,
        Self::Uninitialised,
    ];

    pub(super) fn rule(self) -> Option<&'static str> {
        Some(match self {
            Self::Race => "two accesses to the same bytes must be ordered, unless both read or both are atomic",
            Self::ReadBeforeCopy => "a copy may land at any time until a wait has covered it",
            Self::OperandOverwritten => "an asynchronous MMA may read its shared operands until a wait has covered it",
            Self::SourceOverwritten => "a copy may read its source until a wait has covered it",
            Self::RegisterInFlight => "a wgmma owns its registers until a wait has covered its group",
            Self::MissingProxyFence => "wgmma and TMA see what a thread wrote only after a proxy fence",
            Self::MissingWgmmaFence => "a wgmma sees what was written to its registers only after `wgmma.fence`",
            Self::MissingTcgen05Fence => {
                "a barrier orders `tcgen05` instructions only between the two `tcgen05.fence`s"
            }
            Self::Leak => "a block must deallocate its tensor memory before it exits",
            Self::ByteCount => "a phase completes when its copies have transferred exactly the `expect_tx` bytes",
            Self::ArrivalCount => "a barrier completes after exactly as many arrivals as its count",
            Self::Phase => "a wait passes whenever the parity that it names differs from the current phase's",
            Self::Divergence => "every thread that takes part in a collective must reach the same instruction",
            Self::EarlyExit => "a block's shared memory is gone once its last thread has exited",
            _ => return None,
        })
    }

    /// The usual fix, shown when a finding has no more specific one.
    pub(super) fn help(self) -> Option<&'static str> {
        Some(match self {
            Self::ByteCount => "`expect_tx` the bytes of all the phase's copies: whole boxes, and peers' multicasts",
            Self::ArrivalCount => "make the count equal to the number of threads that arrive in each phase",
            Self::Phase => "flip the parity when the stage index wraps; a consumer starts at 0, a producer at 1",
            Self::Divergence => "move the collective out of the branch, or make the condition uniform",
            Self::EarlyExit => "end the kernel with a cluster barrier, or wait for the peers' last arrivals",
            Self::Deadlock => "look for a missing arrival or copy, and check the parity that each side starts with",
            Self::StepLimit => {
                "look for a loop that never ends, or raise `step_limit`, which is --step-limit in `tilewright sim`"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Race => "race",
            Self::ReadBeforeCopy => "read before copy",
            Self::OperandOverwritten => "operand overwritten",
            Self::SourceOverwritten => "source overwritten",
            Self::RegisterInFlight => "register in flight",
            Self::MissingProxyFence => "missing proxy fence",
            Self::MissingWgmmaFence => "missing wgmma fence",
            Self::MissingTcgen05Fence => "missing tcgen05 fence",
            Self::Leak => "leak",
            Self::ByteCount => "wrong byte count",
            Self::ArrivalCount => "wrong arrival count",
            Self::Phase => "wrong phase",
            Self::Divergence => "divergent collective",
            Self::EarlyExit => "early exit",
            Self::Uninitialised => "uninitialised",
            Self::OutOfBounds => "out of bounds",
            Self::Misaligned => "misaligned address",
            Self::Deadlock => "deadlock",
            Self::StepLimit => "step limit",
            Self::Trap => "trap",
            Self::Panic => "panic",
            Self::IllegalLaunch => "illegal launch",
            Self::IllegalTensorMap => "illegal tensor map",
            Self::IllegalInstruction => "illegal instruction",
            Self::Unsupported => "unsupported",
        })
    }
}
