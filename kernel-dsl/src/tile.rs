//! Level 2: tiles, pipelines and accumulators, in safe Rust.
//!
//! Kernels are warp-specialised. A [`Block`] splits into a [`Producer`], which copies operands into a ring of stages in
//! shared memory, and [`Consumer`] warpgroups, which multiply them. The types handle the swizzles, wgmma descriptors,
//! mbarrier phases, transaction counts, fences and the edges of the matrices.

pub use crate::load::gather::Gathered;
pub use crate::load::im2col::Im2col;
pub use crate::load::operand::{ColMajor, Layout, Lhs, Multiplies, OperandTile, Operands, Rhs, RowMajor};
pub use crate::mma::accumulator::Accumulator;
pub use crate::mma::integer::IntegerAccumulator;
pub use crate::mma::multiplier::{Accumulators, Multiplier};
pub use crate::mma::promoted::PromotedAccumulator;
pub use crate::pipeline::block::{Block, Consumer, Producer};
pub use crate::pipeline::stages::{Drain, Fill, Slot, Stage, Stages};
pub use crate::schedule::groups::{Group, GroupCursor, GroupTiling, Groups};
pub use crate::schedule::persistent::Persistent;
pub use crate::schedule::work::{Depth, Scheduler, Tiles, Work};
pub use crate::store::claim::Claim;
pub use crate::store::staged::Run;
pub use crate::task::{Task, Tasks};
pub use crate::tensor::fragments::Fragments;
pub use crate::tensor::layout::Position;
pub use crate::tensor::output::Output;
pub use crate::tensor::tiling::Tiling;
// What the macros and the runtime need besides.
#[doc(hidden)]
pub use crate::{
    load::gather::GatherLayout,
    load::im2col::Im2colLayout,
    load::tma::OperandBox,
    schedule::grouped::is_padded_along_k,
    schedule::groups::{GroupFault, GroupsLayout},
    schedule::raster::RasterOrder,
    schedule::split_k::partition::{Partition, Shares},
    store::tma::StoreBox,
    tensor::layout::AccumulatorLayout,
    tensor::map::PlainMap,
};

/// The layout of the partial sums that a `conv_wgrad!` kernel leaves in workspace.
pub mod conv {
    pub use crate::tensor::conv_geometry::{Corner, Cuts, SLOT_CHANNELS, channel_at};
    #[doc(hidden)]
    pub use crate::{
        load::conv::images::PlainBoxes,
        load::conv::patches::{Chwn, Nhwc},
        tensor::conv_geometry::*,
    };
}

#[doc(hidden)]
pub mod scaled {
    pub use crate::load::block_scales::{BlockScales, ScaleLayout};
}

/// The tiled layout of the block scales of MXFP8, MXFP4 and NVFP4, for kernels that write or read them.
///
/// A tile has four consecutive scales of each of 128 rows, in 512 bytes. Tiles follow each other along K first.
pub mod microscales {
    #[doc(hidden)]
    pub use crate::load::microscales::{Microscales, TiledLayout};
    pub use crate::load::microscales::{TILE_BYTES, TILE_ROWS, WORD_SCALES, scale_offset};
}

/// The layout of quantised weights in device memory.
pub mod weights {
    #[doc(hidden)]
    pub use crate::load::weights::WeightMatrix;
    pub use crate::tensor::slab::Slab;
}
