//! A tile's shape as a type.

use crate::descriptor::TileSpec;
use crate::instruction::wgmma::{self, Registers, Wgmma};

/// The depth of a stage in bytes: one row of the 128-byte swizzle.
pub(crate) const K_BLOCK_BYTES: u32 = 128;

/// The threads of a warpgroup.
pub(crate) const WARPGROUP_THREADS: u32 = 128;
pub(crate) const WARPGROUP_WARPS: u32 = 4;

/// The shape, stages and cluster of a tile. Declare one with [`tile!`](crate::tile!).
///
/// # Safety
///
/// Only the macros implement it: they check the shape against the hardware's limits.
pub unsafe trait Tiling: 'static {
    /// The tile as a value.
    const SPEC: TileSpec;
    /// A consumer thread's part of the sums.
    #[doc(hidden)]
    type Sums: Registers;
    /// The wgmma that spans the tile's width.
    #[doc(hidden)]
    type Wide: Wgmma;
    /// The widest wgmma that divides the tile and whose registers fit beside the sums.
    #[doc(hidden)]
    type Narrow: Wgmma;
    /// Implements `Fits` if any does.
    #[doc(hidden)]
    type Promotion;
}

impl TileSpec {
    /// The blocks of a cluster.
    #[inline(always)]
    pub const fn cluster_blocks(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
    }

    /// The threads of a block.
    #[inline(always)]
    pub const fn threads(&self) -> u32 {
        (self.consumers + 1) * WARPGROUP_THREADS
    }

    /// Whether its sums leave registers for the steps of the standard epilogue: a bias, an activation and so on.
    #[inline(always)]
    pub const fn has_room_to_fuse(&self) -> bool {
        self.bands() * self.cols / 2 <= 128
    }

    /// The bands of 64 rows that each consumer multiplies.
    #[inline(always)]
    pub(crate) const fn bands(&self) -> u32 {
        self.rows / (self.tile_warps() / WARPGROUP_WARPS) / wgmma::ROWS
    }

    /// The warps that hold one tile's sums.
    #[inline(always)]
    pub(crate) const fn tile_warps(&self) -> u32 {
        WARPGROUP_WARPS * if self.ping_pong { 1 } else { self.consumers }
    }

    #[inline(always)]
    pub(crate) const fn stage_bytes(&self) -> u32 {
        (self.rows + self.cols) * K_BLOCK_BYTES
    }
}
