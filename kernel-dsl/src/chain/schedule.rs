//! The persistent tile schedule of a chain kernel, and batches of sequences that are packed end to end.
//!
//! The tiles of one column of the output come in the order last, first, second to last, second and so on. A block takes
//! two at a time, which balances the load under a causal mask, until a last wave of single tiles is enough. Neighbouring
//! blocks work on one column, so an attention head's keys stay in the L2.

use core::hint::select_unpredictable;

use crate::divisor::Divisor;
use crate::instruction::{hint, memory, special, system};
use crate::packed::{Packed, Plain};
use crate::parameter::{Kind, Parameter, Reader};

/// How a chain kernel's first output is cut into tiles, as the host writes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TeamSchedule {
    /// The kernel's first [`Sequences`].
    pub sequences: SequencesLayout,
    /// The rows of one matrix of the output.
    pub rows: u32,
    /// The tiles down one matrix. Packed sequences get the rows over a tile's height, plus one for each sequence.
    pub down: Divisor,
    /// The tiles across one matrix.
    pub across: Divisor,
    /// The tiles in all, below 2^30.
    pub tiles: u32,
}

/// The fields of [`Sequences`], as the host writes them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SequencesLayout {
    /// The address of `count + 1` contiguous `i32` offsets.
    pub offsets: u64,
    /// The number of sequences, or 0 if they are not packed.
    pub count: u64,
}

// SAFETY: every field is made of integers, and the 64-bit ones come first.
unsafe impl Plain for TeamSchedule {}
// SAFETY: as above.
unsafe impl Plain for SequencesLayout {}

/// Where the sequences of a batch lie in a matrix that holds them end to end: what FlashAttention calls `cu_seqlens`.
///
/// A launch may leave it out, and each matrix of the batch is then one sequence. A kernel's first `Sequences` divides
/// its output, so that no tile spans two sequences.
#[derive(Clone, Copy)]
#[doc(alias = "varlen", alias = "cu_seqlens")]
pub struct Sequences(Packed<SequencesLayout>);

/// The rows of one sequence.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Span {
    /// The batch index of the matrix that holds it.
    pub plane: u32,
    /// Its first row in that matrix.
    pub start: u32,
    /// Its number of rows.
    pub len: u32,
}

impl SequencesLayout {
    /// # Safety
    ///
    /// The sequences are packed, and `index` is at most their count.
    #[inline(always)]
    #[track_caller]
    unsafe fn offset(self, index: u32) -> u32 {
        // SAFETY: the runtime passes one more offset than there are sequences.
        unsafe { memory::load_global((self.offsets as *const u32).wrapping_add(index as usize)) }
    }

    /// Stops the kernel unless the offsets rise from 0 to `rows`. The whole block must call it.
    #[inline(always)]
    fn check(self, rows: u32, threads: u32) {
        let (count, mut index) = (self.count as u32, special::thread_idx_x());
        while index < count {
            hint::keep_loop_rolled();
            // SAFETY: `index` is below the count.
            let (start, end) = unsafe { (self.offset(index), self.offset(index + 1)) };
            let is_wrong = (start > end) | (index == 0) & (start != 0) | (index + 1 == count) & (end != rows);
            system::trap_if(is_wrong); // The offsets of packed sequences must rise from 0 to the number of rows.
            index += threads;
        }
    }
}

impl Sequences {
    /// The rows of sequence number `index`, in a tensor whose matrices have `rows` rows. Bad offsets stop the kernel.
    #[inline(always)]
    pub fn span(self, index: u32, rows: u32) -> Span {
        let layout = self.0.get();
        if layout.count as u32 == 0 {
            return Span { plane: index, start: 0, len: rows };
        }
        system::trap_if(index >= layout.count as u32); // Every `Sequences` of a launch must have as many sequences.
        // SAFETY: `index` is below the count.
        let (start, end) = unsafe { (layout.offset(index), layout.offset(index + 1)) };
        system::trap_if((start > end) | (end > rows)); // The offsets must rise, and stay within the rows.
        Span { plane: 0, start, len: end - start }
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Sequences {
    const KIND: Kind = Kind::Sequences;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(Packed::at(words.defer(Self::KIND).first_byte()))
    }
}

/// This block's tiles of the output. The loader and every member each go through all of them.
#[derive(Clone, Copy)]
pub struct TeamTiles<const HEIGHT: u32>(Packed<TeamSchedule>);

/// Proof that this block owns a tile: up to `ROWS` rows of one sequence, by the width of a `PanelsMut`'s tiles.
#[derive(Clone, Copy)]
pub struct TeamTile {
    sequence: u32,
    span: Span,
    row: u32,
    across: u32,
}

impl TeamTile {
    /// The number of the tile's sequence, which is its batch index unless the sequences are packed.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        self.sequence
    }

    /// The rows of the tile's whole sequence.
    #[inline(always)]
    pub fn span(&self) -> Span {
        self.span
    }

    /// The tile's first row, counted from the start of its sequence.
    #[inline(always)]
    pub fn row(&self) -> u32 {
        self.row
    }

    /// The number of tiles to this one's left. In attention, that is its head.
    #[inline(always)]
    pub fn across(&self) -> u32 {
        self.across
    }

    /// The batch index and row of the tile's first element, and `col`: where to load a panel with the tile's rows.
    #[inline(always)]
    pub fn corner(&self, col: u32) -> [u32; 3] {
        [self.span.plane, self.span.start + self.row, col]
    }
}

impl<const HEIGHT: u32> TeamTiles<HEIGHT> {
    pub(super) const KIND: Kind = Packed::<TeamSchedule>::KIND;

    /// Reads the schedule, and checks the offsets that it trusts. Every one of the block's `threads` calls it.
    #[inline(always)]
    #[track_caller]
    pub(super) fn read(words: &mut Reader<'_>, threads: u32) -> Self {
        let tiles = Self(Packed::at(words.defer(Self::KIND).first_byte()));
        let TeamSchedule { sequences, rows, .. } = tiles.0.get();
        sequences.check(rows, threads);
        tiles
    }

    /// Calls `work` on each of the block's tiles.
    #[inline(always)]
    #[track_caller]
    pub fn for_each(self, mut work: impl FnMut(TeamTile)) {
        let (mut passed, mut is_second) = (0, false);
        loop {
            let (schedule, block, blocks) = (self.0.get(), special::block_idx_x(), special::grid_dim_x());
            let left = schedule.tiles.saturating_sub(passed);
            let is_paired = left > blocks;
            let own = select_unpredictable(is_paired, 2 * block + u32::from(is_second), block);
            if own >= left {
                break;
            }
            let (column, turn) = schedule.down.divide(passed + own);
            is_second = is_paired & !is_second;
            passed += select_unpredictable(is_second, 0, left.min(2 * blocks));
            let (plane, across) = schedule.across.divide(column);
            let down = select_unpredictable(turn % 2 == 0, schedule.down.value - 1 - turn / 2, turn / 2);
            let span = Span { plane, start: 0, len: schedule.rows };
            let mut tile = TeamTile { sequence: plane, span, row: down * HEIGHT, across };
            if schedule.sequences.count as u32 != 0 {
                tile = Self::in_packed(schedule.sequences, down, across);
            }
            if tile.row < tile.span.len {
                work(tile);
            }
        }
    }

    /// Sequence `s` starts at tile `offsets[s] / HEIGHT + s`, which leaves it enough tiles, and at most one too many.
    #[inline(always)]
    #[track_caller]
    fn in_packed(sequences: SequencesLayout, down: u32, across: u32) -> TeamTile {
        let (mut low, mut high) = (0, sequences.count as u32);
        // SAFETY: the sequences are packed, and no index exceeds their count.
        let offset = |index| unsafe { sequences.offset(index) };
        while high - low > 1 {
            hint::keep_loop_rolled();
            let middle = (low + high) / 2;
            (low, high) = if offset(middle) / HEIGHT + middle <= down { (middle, high) } else { (low, middle) };
        }
        let start = offset(low);
        let span = Span { plane: 0, start, len: offset(low + 1) - start };
        TeamTile { sequence: low, span, row: (down - start / HEIGHT - low) * HEIGHT, across }
    }
}
