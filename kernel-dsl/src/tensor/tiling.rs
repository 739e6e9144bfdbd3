//! A tile's shape as a type.

use super::layout::{AccumulatorLayout, Position};
use crate::descriptor::{Arch, TileSpec};
use crate::instruction::wgmma::{self, Registers, Wgmma};
use crate::instruction::{mma, special, warp};

/// The depth of a stage in bytes: one row of the 128-byte swizzle.
pub(crate) const K_BLOCK_BYTES: u32 = 128;

/// The threads of a warpgroup.
pub(crate) const WARPGROUP_THREADS: u32 = 128;
pub(crate) const WARPGROUP_WARPS: u32 = 4;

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
    /// How the tile's elements are divided among the consumer warps.
    #[doc(hidden)]
    type Layout: AccumulatorLayout;
}

/// The share of a tile that one warp holds: 16 rows in each of `BANDS` bands, by `WARP_COLS` columns.
///
/// A *band* is a run of rows that a set of warps multiplies at once, such as the 64 rows of one wgmma. Rows and columns
/// here are the accumulator's, which are the output's columns and rows if the layout is transposed.
pub(crate) trait WarpTile: Tiling {
    const TRANSPOSED: bool = Self::Layout::TRANSPOSED;
    /// Warps that lie side by side. An `mma.sync` warp loads its own operands, and a square share loads the fewest.
    const WARPS_ACROSS: u32 = {
        let is_wide = Self::SPEC.cols >= 64 && Self::SPEC.cols.is_multiple_of(32);
        if Self::SPEC.is_portable() && Self::Layout::INTERLEAVED && is_wide { 2 } else { 1 }
    };
    const WARP_COLS: u32 = if Self::TRANSPOSED { Self::SPEC.rows } else { Self::SPEC.cols } / Self::WARPS_ACROSS;
    const BANDS: u32 = Self::SPEC.rows * Self::SPEC.cols / (Self::SPEC.tile_warps() * Self::WARP_COLS * mma::ROWS);
    /// Rows from one of a warp's bands to its next.
    const BAND_ROWS: u32 = if Self::Layout::INTERLEAVED { Self::SPEC.rows / Self::BANDS } else { wgmma::ROWS };

    /// Converts a position in the output to one in the accumulator, or back.
    #[inline(always)]
    fn orient(at: Position) -> Position {
        if Self::TRANSPOSED { Position { row: at.col, col: at.row } } else { at }
    }

    /// Converts a pair of extents or strides likewise.
    #[inline(always)]
    fn orient_pair<V: Copy>([rows, cols]: [V; 2]) -> [V; 2] {
        if Self::TRANSPOSED { [cols, rows] } else { [rows, cols] }
    }
}

impl<T: Tiling> WarpTile for T {}

/// This block's place in its cluster, along M and along N.
#[inline(always)]
pub(crate) fn place_in_cluster<T: Tiling>() -> [u32; 2] {
    let rank = special::block_idx_x() % T::SPEC.cluster_blocks();
    [rank % T::SPEC.cluster[0], rank / T::SPEC.cluster[0]]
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
        (self.consumers + !self.unified as u32) * WARPGROUP_THREADS
    }

    /// The blocks that share an SM, if they fit. A lone warpgroup cannot keep the tensor cores busy while it loads.
    #[doc(hidden)]
    pub const fn blocks_an_sm(&self) -> u32 {
        1 + self.unified as u32
    }

    /// Whether its sums leave registers for the steps of the standard epilogue: a bias, an activation and so on.
    #[inline(always)]
    pub const fn has_room_to_fuse(&self) -> bool {
        self.rows * self.cols / (self.tile_warps() * warp::LANES) <= 128
    }

    /// Whether it also applies vectors and an activation to its sums where they lie, and then stores through TMA.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn fuses_in_registers(&self) -> bool {
        self.has_room_to_fuse() && !self.is_portable() && self.rows * self.cols >= 128 * 128
    }

    /// Whether it runs on every GPU from Ampere on.
    #[inline(always)]
    pub const fn is_portable(&self) -> bool {
        matches!(self.arch, Arch::Sm80)
    }

    /// The warps that hold one tile's sums.
    #[inline(always)]
    pub(crate) const fn tile_warps(&self) -> u32 {
        WARPGROUP_WARPS * if self.ping_pong { 1 } else { self.consumers }
    }

    /// Bytes of shared memory in one stage.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn stage_bytes(&self) -> u32 {
        self.patch_bytes
    }
}
