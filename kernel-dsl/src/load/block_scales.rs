//! Loads a stage's fp8 block scales, which may have any strides. On Hopper the spare warps do, so that the TMA loads are
//! not delayed. On `sm_80` the producer does, before it loads the operands.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::tma::operand_bytes;
use crate::descriptor::ScaleBlock;
use crate::instruction::warp::{self, LANES, lane};
use crate::instruction::{barrier, bulk, copy, hint, mbarrier};
use crate::packed::{Packed, Plain};
use crate::pipeline::stages::{Fill, Slot, spare_warps};
use crate::schedule::work::Work;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// The `f32` scales of one operand.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleLayout {
    /// The address of the first scale.
    pub address: u64,
    /// The strides between the matrices of a batch, between scales along M or N, and between scales along K.
    pub strides_bytes: [u64; 3],
    /// The operand's last row or column.
    pub last: u32,
    /// The base-2 logarithm of the number of rows or columns that share a scale.
    pub shift: u32,
}

/// The block scales of A and B.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockScales {
    /// A's scales, and then B's.
    pub operands: [ScaleLayout; 2],
    /// The number of scale blocks along K.
    pub blocks: u64,
}

// SAFETY: all fields are integers, and the 32-bit ones come in pairs, so there is no padding.
unsafe impl Plain for BlockScales {}

impl ScaleLayout {
    /// The address of the scale of a row or column.
    #[inline(always)]
    fn of(&self, batch: u32, line: u32, block: u32) -> u64 {
        let ([between, across, along], line) = (self.strides_bytes, line.min(self.last) >> self.shift);
        self.address + u64::from(batch) * between + u64::from(line) * across + u64::from(block) * along
    }

    /// Whether these rows or columns all exist, and in every block along K their scales are one aligned run.
    #[inline(always)]
    fn has_run(&self, first: u32, count: u32) -> bool {
        let [between, across, along] = self.strides_bytes;
        let offsets = self.address as u32 | between as u32 | along as u32 | first.wrapping_mul(4);
        (across == 4) & (self.shift == 0) & offsets.is_multiple_of(copy::BYTES) & (first + count - 1 <= self.last)
    }
}

/// The neighbouring columns of a tile that share one scale. A tile need not start at the edge of a 128x128 block.
#[inline(always)]
pub(crate) const fn scale_cols<T: Tiling>() -> u32 {
    if matches!(T::SPEC.scales, Some(ScaleBlock::Square)) { 1 << (T::SPEC.cols | 128).trailing_zeros() } else { 1 }
}

/// The scales in the 16 bytes to which a bulk copy must be aligned.
const CHUNK_SCALES: u32 = copy::BYTES / 4;
/// The named barrier of the spare warps.
const SPARE_BARRIER: u32 = 12;

/// The offset in a stage of the scale of the tile's first row. A bulk copy starts at the chunk that holds that scale,
/// which matters where a group starts at any row. Only `Square` scales leave room for that.
#[inline(always)]
pub(crate) fn row_scales_offset<T: Tiling>(work: &Work) -> u32 {
    let is_shifted = scale_cols::<T>() > 1 && !T::SPEC.is_portable() && work.row_end().is_some();
    operand_bytes::<T>() + if is_shifted { work.row() % CHUNK_SCALES * 4 } else { 0 }
}

/// The offset in a stage of the scale of the tile's first column.
#[inline(always)]
pub(crate) fn col_scales_offset<T: Tiling>() -> u32 {
    operand_bytes::<T>() + 4 * T::SPEC.rows + if scale_cols::<T>() > 1 { copy::BYTES } else { 0 }
}

/// The copies of one tile's scales, from one thread's point of view.
pub(crate) struct ScaleCopies<'a, T> {
    scales: Packed<BlockScales>,
    work: &'a Work,
    /// The block along K at which the work's K starts, and the number that have scales. Later stages hold zeros, and
    /// get scales of zero instead of whatever memory holds.
    first_block: u32,
    blocks: u32,
    tiling: PhantomData<T>,
}

impl<'a, T: Tiling> ScaleCopies<'a, T> {
    /// The number of scales that the tile's columns have.
    const COL_SCALES: u32 = T::SPEC.cols / scale_cols::<T>();

    #[inline(always)]
    pub fn new(scales: Packed<BlockScales>, work: &'a Work) -> Self {
        let blocks = work.window().map_or(scales.get().blocks as u32, |window| window.len.div_ceil(K_BLOCK_BYTES));
        let first_block = work.window().map_or(0, |window| window.first / K_BLOCK_BYTES * u32::from(blocks > 0));
        Self { scales, work, first_block, blocks, tiling: PhantomData }
    }

    /// Starts this thread's `cp.async` copies of one K block's scales. It is number `thread` of `threads`.
    #[inline(always)]
    #[track_caller]
    pub fn start_singly<P>(&self, slot: &Slot<T, P>, [thread, threads]: [u32; 2], k_block: u32) {
        let (work, rows, exists) = (self.work, T::SPEC.rows, k_block < self.blocks);
        let ([a, b], block) = (self.scales.get().operands, self.first_block + k_block * u32::from(exists));
        let count = rows + Self::COL_SCALES;
        for first in (0..count.div_ceil(threads)).map(|pass| pass * threads) {
            let place = first + thread;
            let is_row = first + threads <= rows || (first < rows && place < rows);
            let of_col = place.wrapping_sub(rows) % Self::COL_SCALES.next_power_of_two();
            let from = select_unpredictable(
                is_row,
                a.of(work.plane(), work.row() + place, block),
                b.of(work.plane(), work.col() + of_col * scale_cols::<T>(), block),
            );
            let to = select_unpredictable(
                is_row,
                row_scales_offset::<T>(work) + 4 * place,
                col_scales_offset::<T>() + 4 * of_col,
            );
            if first + threads <= count || place < count {
                // SAFETY: the slot shows that the stage is released, and the scale is inside its tensor.
                unsafe { copy::start_word(slot.data + to, from as *const u8, exists) };
            }
        }
    }

    /// Has spare warp `warp` do its share for every stage of the work.
    ///
    /// Each `cp.async` of single scales takes shared memory away from wgmma for long, so where the scales are
    /// contiguous and aligned the first warp issues bulk copies instead.
    #[inline(always)]
    #[track_caller]
    pub fn serve<P>(&self, fill: &mut Fill<T, P>, warp: u32) {
        let (work, [a, b], has_lines) = (self.work, self.scales.get().operands, scale_cols::<T>() == 1);
        let lead = (row_scales_offset::<T>(work) - operand_bytes::<T>()) / 4;
        let (top, rows) = (work.row() - lead, T::SPEC.rows + lead.next_multiple_of(CHUNK_SCALES));
        let is_bulk = a.has_run(top, rows)
            & (!has_lines | b.has_run(work.col(), T::SPEC.cols))
            & (work.stage_range().end <= self.blocks);
        // SAFETY: the whole warp is here. A slot shows that its stage is released, and the scales are inside their
        // tensors. A stage's barrier counts one arrival for each spare warp.
        unsafe {
            if !is_bulk {
                for k_block in work.k_blocks() {
                    let slot = fill.next_slot(true, true);
                    self.start_singly(&slot, [warp * LANES + lane(), spare_warps::<T>() * LANES], k_block);
                    copy::hold_until_done(slot.full);
                    warp::sync();
                    mbarrier::arrive_if(lane() == 0, slot.full);
                    slot.duty.done();
                }
            } else if warp == 0 {
                let block = self.first_block + work.k_range().start;
                let col = work.col() + if has_lines { 0 } else { lane() * scale_cols::<T>() };
                let (mut of_rows, mut of_cols) = (a.of(work.plane(), top, block), b.of(work.plane(), col, block));
                for _ in work.k_blocks() {
                    hint::keep_loop_rolled();
                    let slot = fill.next_slot(true, true);
                    let to_cols = slot.data + col_scales_offset::<T>();
                    if !has_lines && lane() < Self::COL_SCALES {
                        copy::start_word(to_cols + 4 * lane(), of_cols as *const u8, true);
                        copy::hold_until_done(slot.full);
                    }
                    warp::sync();
                    if warp::elect() {
                        mbarrier::arrive_expecting(slot.full, 4 * (rows + u32::from(has_lines) * T::SPEC.cols));
                        bulk::load_bytes(slot.data + operand_bytes::<T>(), of_rows as *const u8, 4 * rows, slot.full);
                        if has_lines {
                            bulk::load_bytes(to_cols, of_cols as *const u8, 4 * T::SPEC.cols, slot.full);
                        }
                        mbarrier::arrive_for(slot.full, spare_warps::<T>() - 1);
                    }
                    (of_rows, of_cols) = (of_rows + a.strides_bytes[2], of_cols + b.strides_bytes[2]);
                    slot.duty.done();
                }
            } else {
                fill.skip(work.stages());
            }
            // A warp that has skipped stages must not get a whole lap ahead, where a barrier's parity would mislead it.
            barrier::sync_some(SPARE_BARRIER, spare_warps::<T>() * LANES);
        }
    }
}
