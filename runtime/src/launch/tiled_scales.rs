//! Block scales in the layout that Blackwell's tensor cores read.

use tilewright_dsl::tile::microscales::{Microscales, TILE_ROWS, TiledLayout, WORD_SCALES};

use super::matrix::ALIGN_BYTES;
use crate::ScaleBlock;
use crate::device::Tensor;

/// The one-byte block scales of an MXFP8, MXFP4 or NVFP4 matrix, or of a batch of them, in tiles of 128 rows by 4 scales.
///
/// The tiles are those of cuBLASLt and CUTLASS: scale `s` of row `r` is byte `16 (r % 32) + 4 (r / 32) + s` of its tile,
/// and tiles follow each other along K first. Padding is zero. Clones are cheap, and share the memory.
#[derive(Clone, Debug)]
pub struct TiledScales {
    /// Row-major: any batch axis, an axis for each 128 rows, and the bytes of their tiles.
    pub(crate) tiles: Tensor<u8>,
    pub(crate) block: ScaleBlock,
    /// The row of the tiles at which the matrix starts.
    pub(crate) first_row: usize,
    pub(crate) rows: usize,
    /// The scales in a row.
    pub(crate) blocks: usize,
}

impl TiledScales {
    /// [`ScaleBlock::Mx`] or [`ScaleBlock::Nv`].
    pub fn block(&self) -> ScaleBlock {
        self.block
    }

    /// The shape that the scales have when they are not tiled: \[.., rows, blocks along K\].
    pub fn shape(&self) -> Vec<usize> {
        let batch = &self.tiles.shape()[..self.tiles.shape().len() - 2];
        [batch, &[self.rows, self.blocks]].concat()
    }

    /// The kernel parameter for A's and B's scales. Empty scales still need a valid address, near `live_address`.
    pub(super) fn layout(both: [&Self; 2], live_address: u64) -> Microscales {
        let layout = |Self { tiles, first_row, .. }: &Self| {
            let ([_, bands, band_bytes], is_empty) = (tiles.extents(), tiles.is_empty());
            TiledLayout {
                address: if is_empty { live_address / ALIGN_BYTES * ALIGN_BYTES } else { tiles.address() },
                batch_bytes: tiles.steps()[0] as u64,
                band_bytes: band_bytes as u64,
                first_row: *first_row as u32,
                rows: if is_empty { 0 } else { bands as u32 * TILE_ROWS },
            }
        };
        Microscales { operands: both.map(layout), words: both[0].blocks.div_ceil(WORD_SCALES as usize) as u64 }
    }
}
