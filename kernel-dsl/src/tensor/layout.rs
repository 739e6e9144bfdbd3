//! The ways in which a tile's accumulator is divided among the consumer warps.

use crate::descriptor::TileSpec;
use crate::instruction::{mma, wgmma};

/// The position of an element in the whole output.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Position {
    /// The element's row.
    pub row: u32,
    /// The element's column.
    pub col: u32,
}

/// The share of a tile that one warp holds: 16 rows in each of its bands, by `warp_cols` columns.
///
/// A *band* is a run of rows that a set of warps multiplies at once, such as the 64 rows of one wgmma. Rows and columns
/// here are the accumulator's, which are the output's columns and rows if the layout is transposed.
#[derive(Clone, Copy)]
pub struct AccumulatorLayout {
    shape: [u32; 2],
    warps: u32,
    warps_across: u32,
    is_interleaved: bool,
    is_transposed: bool,
}

impl AccumulatorLayout {
    /// The layout of a GEMM on `sm_90a`: each consumer holds a contiguous range of rows.
    pub const fn stacked(tile: TileSpec) -> Self {
        let shape = [tile.rows, tile.cols];
        Self { shape, warps: tile.tile_warps(), warps_across: 1, is_interleaved: false, is_transposed: false }
    }

    /// The layout of an `sm_80` GEMM and of a convolution: each band passes through all warps. A convolution that
    /// leaves its last rows unused then still gives every consumer a share.
    pub const fn interleaved(tile: TileSpec) -> Self {
        // An `mma.sync` warp loads its own operands, and a square share loads the fewest.
        let warps_across = if tile.uses_mma_sync() && tile.cols >= 64 && tile.cols.is_multiple_of(32) { 2 } else { 1 };
        Self { warps_across, is_interleaved: true, ..Self::stacked(tile) }
    }

    /// The layout for quantised weights: the tile's transpose, because wgmma takes only A from registers.
    pub const fn transposed(tile: TileSpec) -> Self {
        Self { shape: [tile.cols, tile.rows], is_transposed: true, ..Self::stacked(tile) }
    }

    #[inline(always)]
    pub(crate) const fn is_interleaved(&self) -> bool {
        self.is_interleaved
    }

    #[inline(always)]
    pub(crate) const fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// Converts a position in the output to one in the accumulator, or back.
    #[inline(always)]
    pub(crate) const fn orient(&self, at: Position) -> Position {
        if self.is_transposed { Position { row: at.col, col: at.row } } else { at }
    }

    /// Converts a pair of extents or strides between the output's orientation and the accumulator's.
    #[inline(always)]
    pub(crate) const fn orient_pair<V: Copy>(&self, [rows, cols]: [V; 2]) -> [V; 2] {
        if self.is_transposed { [cols, rows] } else { [rows, cols] }
    }

    #[inline(always)]
    pub(crate) const fn warps_across(&self) -> u32 {
        self.warps_across
    }

    #[inline(always)]
    pub(crate) const fn warp_cols(&self) -> u32 {
        self.shape[1] / self.warps_across
    }

    #[inline(always)]
    pub(crate) const fn bands(&self) -> u32 {
        self.shape[0] / (self.warps / self.warps_across) / mma::ROWS
    }

    /// The rows from one of a warp's bands to its next.
    #[inline(always)]
    pub(crate) const fn band_rows(&self) -> u32 {
        if self.is_interleaved { self.shape[0] / self.bands() } else { wgmma::ROWS }
    }
}
