//! The ways in which a tile's accumulator is divided among the consumer warps.

/// The place of an element in the whole output.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Position {
    /// Its row.
    pub row: u32,
    /// Its column.
    pub col: u32,
}

/// An accumulator's layout, as a type. The macros choose one for each tile.
pub trait AccumulatorLayout {
    /// Whether the registers hold the transpose of the output tile.
    const TRANSPOSED: bool = false;
    /// Whether consecutive groups of 16 rows go to all of the tile's warps in turn.
    const INTERLEAVED: bool = false;
}

/// Each consumer holds a contiguous range of rows. A GEMM on `sm_90a` has this layout.
pub struct Stacked;

/// Each band passes through all warps. `sm_80` tiles have this layout, and so do convolutions, which may leave their last
/// rows unused and must still give every consumer a share.
pub struct Interleaved;

/// As [`Stacked`], for the transposed tile. Quantised weights need it, because wgmma takes only A from registers.
pub struct Transposed;

impl AccumulatorLayout for Stacked {}

impl AccumulatorLayout for Interleaved {
    const INTERLEAVED: bool = true;
}

impl AccumulatorLayout for Transposed {
    const TRANSPOSED: bool = true;
}
