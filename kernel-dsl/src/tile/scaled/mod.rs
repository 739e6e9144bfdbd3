//! The engine's parts for 8-bit operands with a scale for each 128 values along K, which is one stage.
//!
//! The scales follow a stage's operands: one for each row of the tile, and then those of its columns.

mod accumulator;
mod loader;
mod trim;

pub use accumulator::ScaledAccumulator;
pub use loader::{BlockScales, ScaleLayout};

use crate::descriptor::{ScaleBlock, TileSpec};

impl TileSpec {
    /// The neighbouring columns that have one scale in a stage. A tile may start anywhere among a square's.
    #[inline(always)]
    const fn scale_cols(&self) -> u32 {
        if matches!(self.scales, Some(ScaleBlock::Square)) { 1 << (self.cols | 128).trailing_zeros() } else { 1 }
    }
}
