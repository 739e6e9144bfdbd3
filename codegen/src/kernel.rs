//! The builder's output.

use tilewright_dsl::descriptor::Arch;

/// One entry point, compiled to a module of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// The entry point's name.
    pub name: String,
    /// Where its author declared it, as `file:line`.
    pub declared_at: String,
    /// The architecture that the PTX targets.
    pub arch: Arch,
    /// The threads of a block, or `None` if the launch chooses.
    pub threads: Option<u32>,
    /// The blocks of a cluster.
    pub cluster_blocks: u32,
    /// The dynamic shared memory of a block, in bytes.
    pub shared_bytes: u32,
    /// The accumulators of a tile, each of which has partial sums of its own under split-K.
    pub accumulators: u32,
    /// The module's PTX text.
    pub ptx: String,
}
