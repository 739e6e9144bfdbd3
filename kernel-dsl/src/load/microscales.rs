//! The block scales of MXFP8, MXFP4 and NVFP4, in the tiled layout that the tensor cores read, and their loads.
//!
//! A *word* is the four one-byte scales that follow each other along K in one row of A or column of B. A *scale tile*
//! has the words of 128 rows, in 512 bytes. Tiles follow each other along K, and then along the rows. A stage holds, after
//! its operands, its tiles of A and then those of B in that same order.

use super::tma::operand_bytes;
use crate::descriptor::TileSpec;
use crate::instruction::warp::{self, LANES, lane};
use crate::instruction::{SharedAddr, bulk, copy, hint, mbarrier};
use crate::packed::{Packed, Plain};
use crate::pipeline::ring::landed_barrier;
use crate::pipeline::spare_warps::SpareWarps;
use crate::pipeline::stages::{Fill, SpareWork, spare_warps};
use crate::schedule::work::Work;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// The rows of a scale tile.
pub const TILE_ROWS: u32 = 128;
/// The scales in a word.
pub const WORD_SCALES: u32 = 4;
/// The size of a scale tile.
pub const TILE_BYTES: u32 = TILE_ROWS * WORD_SCALES;

/// The offset of a row's word in its scale tile.
#[inline(always)]
pub const fn word_offset(row: u32) -> u32 {
    16 * (row % 32) + WORD_SCALES * (row / 32 % 4)
}

/// The offset of a scale in a matrix of scale tiles, in which the tiles of the next 128 rows lie `band_bytes` on.
#[inline(always)]
pub const fn scale_offset(row: u32, block: u32, band_bytes: u64) -> u64 {
    let (band, word) = ((row / TILE_ROWS) as u64, (block / WORD_SCALES) as u64);
    band * band_bytes + word * TILE_BYTES as u64 + (word_offset(row) + block % WORD_SCALES) as u64
}

/// The scale tiles of one operand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TiledLayout {
    /// The address of the first tile, a multiple of 16.
    pub address: u64,
    /// The stride between the matrices of a batch.
    pub batch_bytes: u64,
    /// The stride between the tiles of one 128 rows and the next.
    pub band_bytes: u64,
    /// The row of the tiles that belongs to the operand's first row or column.
    pub first_row: u32,
    /// The rows that have tiles, a multiple of 128.
    pub rows: u32,
}

/// The block scales of A and B.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Microscales {
    /// A's scales, and then B's.
    pub operands: [TiledLayout; 2],
    /// The words along K.
    pub words: u64,
}

// SAFETY: all fields are integers, and the 32-bit ones come in pairs, so there is no padding.
unsafe impl Plain for Microscales {}

impl TileSpec {
    /// The words that a row has in one stage, or 0 if the tile is not microscaled.
    #[inline(always)]
    pub(crate) const fn scale_words(&self) -> u32 {
        match self.scales {
            Some(block) if self.is_microscaled() => self.depth / block.depth() / WORD_SCALES,
            _ => 0,
        }
    }

    /// The runs of 128 rows that a stage has scale tiles for: those of A, and then those of B's columns.
    #[inline(always)]
    pub(crate) const fn scale_bands(&self) -> u32 {
        (self.rows + self.cols) / TILE_ROWS
    }
}

/// Where a stage has the tile of one word of a band.
#[inline(always)]
pub(crate) fn staged_tile<T: Tiling>(stage: SharedAddr, band: u32, word: u32) -> SharedAddr {
    stage + operand_bytes::<T>() + (band * T::SPEC.scale_words() + word) * TILE_BYTES
}

/// The word, and the first byte in it, that the MMA of one 32-byte `step` of a stage uses.
#[inline(always)]
pub(crate) fn word_and_byte<T: Tiling>(step: u32) -> (u32, u32) {
    let first = step * const { T::SPEC.scale_words() };
    (first / WORD_SCALES, first % WORD_SCALES)
}

impl Packed<Microscales> {
    /// The scale tiles of a band's operand, the address of their matrix for `work`, and the band's first row in it.
    #[inline(always)]
    fn band<T: Tiling>(self, work: &Work, band: u32) -> (TiledLayout, u64, u32) {
        let [a, b] = self.get().operands;
        let (layout, row) = match band.checked_sub(T::SPEC.rows / TILE_ROWS) {
            None => (a, work.row() + band * TILE_ROWS),
            Some(band) => (b, work.col() + band * TILE_ROWS),
        };
        (layout, layout.address + u64::from(work.plane()) * layout.batch_bytes, layout.first_row + row)
    }

    /// Starts the copies of a stage's scales from word `first`, of which `count` exist, and arrives once on `barrier`.
    ///
    /// Whole tiles take bulk copies. Where a group starts inside a tile, or the operand ends, each word is copied by
    /// itself, and those that do not exist become zero.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, and the stage is empty.
    #[inline(always)]
    #[track_caller]
    unsafe fn start<T: Tiling>(self, work: &Work, [stage, barrier]: [SharedAddr; 2], [first, count]: [u32; 2]) {
        let words = T::SPEC.scale_words();
        let is_whole =
            |layout: TiledLayout, top: u32| top.is_multiple_of(TILE_ROWS) & (top < layout.rows) & (count >= words);
        let mut whole_bands = 0;
        // SAFETY: the caller owns the stage, and only scales inside their tensors are read.
        unsafe {
            for band in 0..T::SPEC.scale_bands() {
                let (layout, matrix, top) = self.band::<T>(work, band);
                if is_whole(layout, top) {
                    whole_bands += 1;
                    continue;
                }
                for pass in 0..hint::opaque(TILE_ROWS / LANES) {
                    hint::keep_loop_rolled();
                    let row = pass * LANES + lane();
                    let from = matrix + scale_offset(top + row, first * WORD_SCALES, layout.band_bytes);
                    for word in 0..words {
                        let exists = (top + row < layout.rows) & (word < count);
                        let from = if exists { from + u64::from(word * TILE_BYTES) } else { layout.address };
                        copy::start_word(
                            staged_tile::<T>(stage, band, word) + word_offset(row),
                            from as *const u8,
                            exists,
                        );
                    }
                }
                copy::hold_until_done(barrier);
            }
            warp::sync();
            if warp::elect() {
                mbarrier::arrive_expecting(barrier, whole_bands * words * TILE_BYTES);
                for band in 0..T::SPEC.scale_bands() {
                    let (layout, matrix, top) = self.band::<T>(work, band);
                    if is_whole(layout, top) {
                        let from = matrix + scale_offset(top, first * WORD_SCALES, layout.band_bytes);
                        bulk::load_bytes(
                            staged_tile::<T>(stage, band, 0),
                            from as *const u8,
                            words * TILE_BYTES,
                            barrier,
                        );
                    }
                }
                if const { !T::SPEC.uses_tensor_memory() } {
                    mbarrier::arrive_for(barrier, spare_warps::<T>() - 1);
                }
            }
            warp::sync();
        }
    }
}

/// The second spare warp copies the scales. On `sm_100a` the third one passes them on to the issuing thread.
impl<T: Tiling, P> SpareWarps<T, P> for Packed<Microscales> {
    const WORK: SpareWork = SpareWork::Copy;

    #[inline(always)]
    fn serve(&self, fill: &mut Fill<T, P>, warp: u32, work: &Work) {
        let stage_words = T::SPEC.scale_words();
        if warp == 1 {
            let word_bytes = K_BLOCK_BYTES / stage_words;
            let (start, words) = match work.window() {
                Some(window) => (window.first / word_bytes, window.len.div_ceil(word_bytes)),
                None => (0, self.get().words as u32),
            };
            for k_block in work.k_blocks() {
                let (slot, done) = (fill.next_slot(true, true), k_block * stage_words);
                let barrier = if T::SPEC.uses_tensor_memory() { landed_barrier::<T>(slot.full) } else { slot.full };
                // SAFETY: the whole warp is here, and the slot shows that its stage is empty.
                unsafe { self.start::<T>(work, [slot.data, barrier], [start + done, words.saturating_sub(done)]) };
                slot.duty.done();
            }
        } else if warp == 2 && T::SPEC.uses_tensor_memory() {
            work.k_blocks().for_each(|_| fill.pass_to_issuer());
        }
    }
}
