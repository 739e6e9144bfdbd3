//! What a launch that ran to its end reports.

use crate::finding::SourceLocation;

/// The counters of one launch, and what it printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The blocks of the grid, along x, y and z.
    pub grid: [u32; 3],
    /// The threads of a block, along x, y and z.
    pub block: [u32; 3],
    /// Instructions executed, counting one for each warp that ran one.
    pub steps: u64,
    /// What the kernel printed with `vprintf`.
    pub printed: String,
    /// What threads and copies moved to and from global memory. A multicast reads once.
    pub global: Traffic,
    /// What threads and copies moved to and from shared memory. The operands of a `wgmma` are not counted.
    pub shared: Traffic,
    /// One for each `mma` of a warp, and one for each `wgmma` of a warpgroup.
    pub tensor_core_instructions: u64,
    /// The lines whose shared accesses had bank conflicts, worst first.
    pub bank_conflicts: Vec<BankConflicts>,
    /// The instructions that ran and may give other bits on a GPU, in the order of the text.
    pub inexact: Vec<Inexact>,
    /// The counters of each line that ran, by file and line. Empty unless [`Config::profile`](crate::Config::profile) is on.
    pub lines: Vec<LineCounters>,
}

/// The work of one source line, or of one PTX line that has no source line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineCounters {
    /// The source line.
    pub location: Option<SourceLocation>,
    /// The source line's first PTX line that ran.
    pub ptx_line: u32,
    /// The line's share of [`Summary::steps`].
    pub instructions: u64,
    /// The 32-byte sectors of global memory that each warp instruction or copy touched, summed. No cache is modelled.
    pub sectors: u64,
    /// The sectors that the same bytes would fill if each access were contiguous and aligned: perfectly coalesced.
    pub ideal_sectors: u64,
    /// The wavefronts (passes through shared memory) that the line's accesses would take with no bank conflict.
    pub ideal_passes: u64,
    /// The wavefronts that bank conflicts added.
    pub extra_passes: u64,
}

/// Bytes moved, as the instructions asked for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes read.
    pub read_bytes: u64,
    /// Bytes written.
    pub written_bytes: u64,
}

/// The shared accesses of one source line, or of one PTX line that has no source line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BankConflicts {
    /// The source line.
    pub location: Option<SourceLocation>,
    /// The source line's first PTX line that accessed shared memory.
    pub ptx_line: u32,
    /// The wavefronts (passes through shared memory) that the line's accesses would take with no conflict.
    pub ideal_passes: u64,
    /// The wavefronts that bank conflicts added.
    pub extra_passes: u64,
}

/// An instruction whose result may have other bits on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inexact {
    /// Why the result may differ.
    pub reason: Inexactness,
    /// The instruction's name and modifiers, such as `ex2.approx.f32`.
    pub opcode: String,
    /// The line in the PTX text, from 1.
    pub ptx_line: u32,
    /// The source line, from `.loc` directives.
    pub location: Option<SourceLocation>,
}

/// Why an instruction is [`Inexact`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Inexactness {
    /// The GPU approximates the function, and the simulator rounds the exact one.
    Approximation,
    /// A `mul` that feeds an `add` or `sub`, neither with a rounding modifier. ptxas may fuse them into an FMA.
    Fusable,
    /// A float atomic or reduction, whose sum depends on the order of arrival.
    UnorderedSum,
}
