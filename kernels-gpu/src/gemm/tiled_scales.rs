//! Moves one-byte block scales between any strides and the tiled layout that Blackwell's tensor cores read.

use tilewright_dsl::prelude::*;
use tilewright_dsl::tile::microscales::{TILE_BYTES, TILE_ROWS, WORD_SCALES, scale_offset};

/// A block moves one tile, and each thread one row of it.
pub const THREADS: u32 = TILE_ROWS;

/// This block's batch index, its run of 128 rows and its tile along K, among tiles of `[batch, runs, bytes]`.
#[inline(always)]
fn place([_, bands, band_bytes]: [u32; 3]) -> [u32; 3] {
    let (tile, words, bands) = (thread::block_idx_x(), (band_bytes / TILE_BYTES).max(1), bands.max(1));
    [tile / words / bands, tile / words % bands, tile % words]
}

/// Writes every tile of `tiles` from `scales` of `[batch, rows, blocks]`, with zeros beyond those.
#[kernel(pdl)]
pub fn tile_scales(scales: View<u8, 3>, tiles: Scatter<u8, 3>) {
    let ([plane, band, word], row) = (place(tiles.shape()), thread::thread_idx_x());
    for byte in 0..WORD_SCALES {
        let block = word * WORD_SCALES + byte;
        let scale = scales.load([plane, band * TILE_ROWS + row, block]);
        tiles.store([plane, band, scale_offset(row, block, 0) as u32], scale);
    }
}

/// The inverse of `tile_scales`. The first row of `scales` is row `first_row` of the tiles.
#[kernel(pdl)]
pub fn untile_scales(tiles: View<u8, 3>, first_row: u32, scales: Scatter<u8, 3>) {
    let ([plane, band, word], row) = (place(tiles.shape()), thread::thread_idx_x());
    let (line, [_, rows, blocks]) = ((band * TILE_ROWS + row).wrapping_sub(first_row), scales.shape());
    for byte in 0..WORD_SCALES {
        let block = word * WORD_SCALES + byte;
        if line < rows && block < blocks {
            scales.store([plane, line, block], tiles.load([plane, band, scale_offset(row, block, 0) as u32]));
        }
    }
}
