//! Level 2: tiles, pipelines and accumulators, in safe Rust.
//!
//! A [`Block`] splits into a [`Producer`], which copies operands into a ring of shared memory, and [`Consumer`]s,
//! which multiply them. The types own the swizzles, descriptors, barrier phases, byte counts, fences and edges.

mod accumulator;
mod block;
mod chunks;
#[doc(hidden)]
pub mod conv;
mod exact;
mod fix_up;
mod fragments;
mod grouped;
mod groups;
mod multiplier;
mod operand;
mod output;
mod pacing;
mod pairs;
mod partition;
mod pipeline;
mod pipelined;
mod promoted;
mod raster;
mod runs;
#[doc(hidden)]
pub mod scaled;
mod schedule;
mod slices;
mod spare;
mod strips;
mod task;
mod tiling;
mod transposed;
#[doc(hidden)]
pub mod weights;

pub use accumulator::Accumulator;
pub(crate) use block::lane;
pub use block::{Block, Consumer, Producer};
pub(crate) use fix_up::Sums;
pub(crate) use fragments::VectorShare;
pub use fragments::{Fragments, Position};
#[doc(hidden)]
pub use groups::{Cutting, Group, GroupCursor, GroupFault, Groups, GroupsLayout};
pub use multiplier::{Accumulators, Multiplier};
pub use operand::{ColMajor, Layout, Lhs, Multiplies, OperandTile, Operands, Rhs, RowMajor};
pub use output::{Claim, Output};
pub use pipeline::{Drain, Fill, Slot, Stage, Stages};
pub(crate) use pipelined::PipelinedAccumulator;
pub use promoted::PromotedAccumulator;
pub use runs::Run;
pub(crate) use schedule::Backlog;
pub use schedule::{Persistent, Scheduler, Tasks, Tiles, Work};
pub use task::Task;
pub use tiling::Tiling;
pub(crate) use tiling::{WARPGROUP_THREADS, WARPGROUP_WARPS};
#[doc(hidden)]
pub use {
    chunks::PlainMap, grouped::is_padded_along_k, operand::OperandBox, partition::Partition, partition::Shares,
    pipeline::Landed, raster::RasterOrder, strips::Strip,
};
