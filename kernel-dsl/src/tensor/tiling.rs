//! A tile's shape as a type.

use super::layout::AccumulatorLayout;
use crate::descriptor::TileSpec;
use crate::instruction::wgmma::{Registers, Wgmma};
use crate::instruction::{mma, special};

/// The depth of a stage in bytes: one row of the 128-byte swizzle.
pub(crate) const K_BLOCK_BYTES: u32 = 128;

/// Bytes in one of a warp's staging buffers for output: 16 rows of 128 bytes.
pub(crate) const BUFFER_BYTES: u32 = mma::ROWS * 128;

/// The shape, stages and cluster of a tile. Declare one with [`tile!`](crate::tile!).
///
/// # Safety
///
/// Only the macros implement it: they check the shape against the hardware's limits.
pub unsafe trait Tiling: 'static {
    /// The tile as a value.
    const SPEC: TileSpec;
    /// A consumer thread's accumulator registers.
    #[doc(hidden)]
    type Sums: Registers;
    /// The wgmma that spans the tile's width.
    #[doc(hidden)]
    type Wide: Wgmma;
    /// The widest wgmma that divides the tile and whose partial sums fit in registers beside the accumulator.
    #[doc(hidden)]
    type Narrow: Wgmma;
    /// Implements `Fits` if there is such a `Narrow` wgmma, so that the tile can promote.
    #[doc(hidden)]
    type Promotion;
    /// How the tile's accumulator is divided among the consumer warps.
    #[doc(hidden)]
    const LAYOUT: AccumulatorLayout;
}

/// This block's position in its cluster, along M and along N.
#[inline(always)]
pub(crate) fn place_in_cluster<T: Tiling>() -> [u32; 2] {
    let rank = special::block_idx_x() % T::SPEC.cluster_blocks();
    [rank % T::SPEC.cluster[0], rank / T::SPEC.cluster[0]]
}
