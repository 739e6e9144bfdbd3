//! A 128x128 tile of the source in shared memory, from which threads read segments along either axis.

use core::marker::PhantomData;

use tilewright_dsl::instruction::{SharedAddr, copy, hint, memory, mma, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Divisor, SharedArray};

use super::chunk::Chunk;

use super::pieces::{PIECE_ROWS, Piece};
use super::segment::{LEN, Segment, array};

/// The required block size.
pub const THREADS: u32 = 256;
pub const SIDE: u32 = PIECE_ROWS;
const WARPS: u32 = THREADS / warp::LANES;
/// The distance from a thread's first [`line`] to its second.
pub(super) const TURN_LINES: u32 = 8;

/// The batch of matrices to quantise, and its division into tiles.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Source {
    pub address: u64,
    pub strides_bytes: [u64; 3],
    /// The batch size (at least 1), rows and columns.
    pub extents: [u32; 3],
    /// Whether rows are contiguous and 16-byte-aligned.
    pub is_aligned: u32,
    /// The rasterisation group: tiles go down this many rows, then across, so neighbours in the transpose run together.
    pub band: Divisor,
    /// The number of tiles across, and down, one matrix. With gathered rows, the two axes trade places: the tiles go down
    /// a whole column before the next, so that a row which is gathered again is still in the L2.
    pub across: Divisor,
    pub down: Divisor,
    /// The total number of tiles. Some in the last rasterisation group may lie beyond the batch.
    pub tiles: u32,
    /// The address of the [`Piece`] table, with one entry per row of tiles, or 0 if the rows are not in groups.
    pub pieces: u64,
    /// The number of groups, each with its own per-tensor scale. Without groups of rows, it is the batch size or 1.
    pub groups: u32,
    /// The rows at `address`, if they are gathered. An index beyond them gives zeros.
    pub table_rows: u32,
    /// The address of each row's `u32` index among the rows at `address`, or 0. Only a `bf16` matrix is gathered.
    pub indices: u64,
}

/// Runs `body` for each index below `count`, in a loop that is never unrolled.
macro_rules! rolled {
    ($index:ident in $count:expr => $body:block) => {
        for $index in 0..tilewright_dsl::instruction::hint::opaque($count) {
            tilewright_dsl::instruction::hint::keep_loop_rolled();
            $body
        }
    };
}
pub(super) use rolled;

/// A tile in shared memory, and its position in the source. Elements beyond the source are zero.
#[derive(Clone, Copy)]
pub(super) struct Tile<T> {
    start: SharedAddr,
    pub plane: u32,
    /// The first row and column.
    pub corner: [u32; 2],
    /// The offset of the tile's first row along the lines of the columnwise copy.
    pub padded_row: u32,
    /// One past the last row that belongs to the tile's group.
    pub rows_end: u32,
    /// The tile's group, which equals the number of groups if the tile lies after the last group.
    pub group: u32,
    /// Whether this is the first tile of its group.
    pub is_first: bool,
    element: PhantomData<T>,
}

/// The row or column of the tile that this thread handles in `turn`, 0 or 1. Four adjacent lanes share each line.
#[inline(always)]
pub(super) fn line(turn: u32) -> u32 {
    let thread = thread::thread_idx_x();
    // `opaque` makes the compiler recompute addresses derived from this, so they hold no registers between turns.
    hint::opaque(thread / warp::LANES * 16 + turn * TURN_LINES + thread % warp::LANES / 4)
}

/// The offset along its line of this thread's first (`half` = 0) or second segment.
#[inline(always)]
pub(super) fn segment_start(half: usize) -> u32 {
    half as u32 * (SIDE / 2) + thread::thread_idx_x() % 4 * LEN as u32
}

impl<T: Float> Tile<T> {
    const SIZE: u32 = size_of::<T>() as u32;
    const ROW_BYTES: u32 = SIDE * Self::SIZE;
    const ROW_CHUNKS: u32 = Self::ROW_BYTES / copy::BYTES;
    const CHUNK_LEN: u32 = copy::BYTES / Self::SIZE;
    /// The number of rows that the block loads in one sweep, at 16 bytes per thread.
    const SWEEP_ROWS: u32 = THREADS / Self::ROW_CHUNKS;
    const SWEEPS: u32 = SIDE / Self::SWEEP_ROWS;

    #[inline(always)]
    pub fn room(shared: &mut SharedMemory) -> SharedAddr {
        shared.allocate(SIDE * Self::ROW_BYTES, 128)
    }

    #[inline(always)]
    fn gathers(source: &Source) -> bool {
        T::DTYPE == DType::BF16 && source.indices != 0
    }

    /// Locates tile `number` without reading memory. Call [`within_group`](Self::within_group) next.
    #[inline(always)]
    pub fn new(room: SharedAddr, source: &Source, number: u32) -> Self {
        let (rest, within) = source.band.divide(number);
        let (band, inner) = source.across.divide(rest);
        let (plane, outer) = source.down.divide(band * source.band.value + within);
        let (row, col) = if Self::gathers(source) { (inner, outer) } else { (outer, inner) };
        let group = if source.groups > 1 { plane } else { 0 };
        Self {
            start: room,
            plane,
            corner: [row * SIDE, col * SIDE],
            padded_row: row * SIDE,
            rows_end: source.extents[1],
            group,
            is_first: (plane == group) & (row == 0) & (col == 0),
            element: PhantomData,
        }
    }

    /// Moves the tile to the rows of its piece, if the source's rows are in groups.
    ///
    /// # Safety
    ///
    /// `source.pieces` is 0 or has an entry for this row of tiles, and `self.plane` is within the batch.
    #[inline(always)]
    pub unsafe fn within_group(self, source: &Source) -> Self {
        if source.pieces == 0 {
            return self;
        }
        // SAFETY: the caller's promise.
        let Piece { group, first_row, rows, is_first } = unsafe { Piece::load(source.pieces, self.padded_row / SIDE) };
        let is_first = (is_first != 0) & (self.corner[1] == 0) & (group < source.groups);
        Self { corner: [first_row, self.corner[1]], rows_end: first_row + rows, group, is_first, ..self }
    }

    /// Recomputes `plane` and `padded_row` from the tile's `number`, so that they need not stay in registers.
    #[inline(always)]
    pub fn renumbered(self, source: &Source, number: u32) -> Self {
        let Self { plane, padded_row, .. } = Self::new(self.start, source, hint::opaque(number));
        Self { plane, padded_row, ..self }
    }

    /// A chunk's swizzled address: free of bank conflicts for two adjacent rows, and for such pairs from four segments.
    #[inline(always)]
    fn chunk(self, row: u32, chunk: u32) -> SharedAddr {
        self.start + (row * Self::ROW_BYTES + (chunk ^ (row & 1 | row >> 3 & 6)) * copy::BYTES)
    }

    /// The row and the chunk that this thread loads in a sweep.
    #[inline(always)]
    fn own(sweep: u32) -> (u32, u32) {
        let thread = thread::thread_idx_x() % THREADS;
        (sweep * Self::SWEEP_ROWS + thread / Self::ROW_CHUNKS, thread % Self::ROW_CHUNKS)
    }

    /// One past the last row that the tile loads. Later rows belong to another group or to none, and stay zero.
    #[inline(always)]
    pub fn loaded_rows(self, source: &Source) -> u32 {
        if self.group < source.groups { self.rows_end } else { 0 }
    }

    /// Starts this thread's share of the tile's load. `copy::wait_all` completes it.
    ///
    /// # Safety
    ///
    /// `source.address` is valid for `source.extents` at its strides, and `self.plane` is within the batch. If the rows
    /// are gathered, it is valid for `source.table_rows` instead, and `source.indices` has an index for each row.
    #[inline(always)]
    pub unsafe fn load(self, source: &Source) {
        let ([_, _, cols], [plane_bytes, row_bytes, col_bytes]) = (source.extents, source.strides_bytes);
        let (rows, gathers) = (self.loaded_rows(source), Self::gathers(source));
        let (first_row, chunk) = Self::own(0);
        let (top, col) = (self.corner[0] + first_row, self.corner[1] + chunk * Self::CHUNK_LEN);
        let in_row = |row: u32| {
            (source.address + u64::from(self.plane) * plane_bytes)
                .wrapping_add(u64::from(row).wrapping_mul(row_bytes))
                .wrapping_add(u64::from(col).wrapping_mul(col_bytes))
        };
        // The row at `source.address` that a sweep reads, and whether it reads one.
        let row_of = |sweep: u32| {
            let row = top + sweep * Self::SWEEP_ROWS;
            if !gathers {
                return (row, row < rows);
            }
            // SAFETY: each of the source's rows has an index.
            let index = unsafe {
                memory::load_global_if(row < rows, (source.indices as *const u32).wrapping_add(row as usize))
            };
            (index, (row < rows) & (index < source.table_rows))
        };
        let has_whole_rows = (source.is_aligned != 0) & (self.corner[1] + SIDE <= cols);
        if gathers & has_whole_rows {
            // All indices are loaded before the first is needed.
            let found: [_; 8] = array(|sweep| row_of(sweep as u32));
            for (sweep, &(row, is_inside)) in (0..Self::SWEEPS).zip(&found) {
                let (from, bytes) = if is_inside { (in_row(row), copy::BYTES) } else { (source.address, 0) };
                // SAFETY: a chunk is read only if it is inside the source.
                unsafe { copy::start_prefix(self.chunk(Self::own(sweep).0, chunk), from as *const u8, bytes) };
            }
            return;
        }
        if has_whole_rows & (self.corner[0] + SIDE <= rows) {
            let mut from = in_row(top);
            for sweep in 0..Self::SWEEPS {
                // SAFETY: the whole tile is inside the source.
                unsafe { copy::start(self.chunk(Self::own(sweep).0, chunk), from as *const u8) };
                from = hint::opaque_wide(from + u64::from(Self::SWEEP_ROWS) * row_bytes);
            }
            return;
        }
        rolled!(sweep in Self::SWEEPS => {
            let (row, is_inside) = row_of(sweep);
            let count = if is_inside { cols.saturating_sub(col).min(Self::CHUNK_LEN) } else { 0 };
            let to = self.chunk(Self::own(sweep).0, chunk);
            // SAFETY: only `count` elements are read, and the chunk is this thread's.
            unsafe {
                if source.is_aligned != 0 {
                    let from = if count == 0 { source.address } else { in_row(row) };
                    copy::start_prefix(to, from as *const u8, count * Self::SIZE);
                } else {
                    let at = |index: u32| in_row(row).wrapping_add(u64::from(index).wrapping_mul(col_bytes));
                    let values: [T; 8] = array(|index| {
                        let index = index as u32 % Self::CHUNK_LEN;
                        memory::load_global_if(index < count, at(index) as *const T)
                    });
                    for index in 0..Self::CHUNK_LEN {
                        memory::store_shared(to + index * Self::SIZE, values[index as usize]);
                    }
                }
            }
        });
    }

    /// The source's column at which each of this thread's chunks starts.
    #[inline(always)]
    pub fn own_col(self) -> u32 {
        self.corner[1] + Self::own(0).1 * Self::CHUNK_LEN
    }

    /// Replaces each `bf16` chunk that this thread loaded with `change(source row, chunk, fetch(source row))`. Several
    /// fetches are in flight at once.
    ///
    /// # Safety
    ///
    /// This thread's load has completed, and no barrier has followed it, so no other thread reads these chunks yet.
    #[inline(always)]
    pub unsafe fn rewrite_own<F: Copy + Default>(
        self,
        fetch: impl Fn(u32) -> F,
        change: impl Fn(u32, Chunk, F) -> Chunk,
    ) {
        const AT_ONCE: usize = 4;
        rolled!(batch in Self::SWEEPS / AT_ONCE as u32 => {
            let own = |at: usize| Self::own(batch * AT_ONCE as u32 + at as u32);
            let fetched: [F; AT_ONCE] = array(|at| fetch(self.corner[0] + own(at).0));
            for (at, &fetched) in fetched.iter().enumerate() {
                let (row, chunk) = own(at);
                // SAFETY: the caller's promise.
                unsafe {
                    let given = Chunk(vector::load_shared_four(self.chunk(row, chunk)));
                    let changed = change(self.corner[0] + row, given, fetched);
                    memory::store_shared_vector(self.chunk(row, chunk), array(|index| f32::from_bits(changed.0[index])));
                }
            }
        });
    }

    /// The amax, as `f32` bits, of the elements that this thread loaded. It needs no barrier.
    ///
    /// # Safety
    ///
    /// This thread's load has completed (`copy::wait_all`).
    #[inline(always)]
    pub unsafe fn own_amax(self) -> u32 {
        let (mut most, segment_chunks) = (0, LEN as u32 / Self::CHUNK_LEN);
        for segment in 0..Self::SWEEPS / segment_chunks {
            let segment = Segment::<T>::of_chunks(|index| {
                let (row, chunk) = Self::own(segment * segment_chunks + index);
                // SAFETY: the caller's promise.
                unsafe { vector::load_shared_four(self.chunk(row, chunk)) }
            });
            most = most.max(segment.amax());
        }
        most
    }

    /// Reads one of this thread's two segments of its [`line`], which is a column if `is_column`, and otherwise a row.
    ///
    /// # Safety
    ///
    /// A block barrier has followed the tile's load, and the whole warp calls this with equal `is_column` and `half`.
    #[inline(always)]
    pub unsafe fn segment(self, is_column: bool, line: u32, half: usize) -> Segment<T> {
        // SAFETY: the caller's promise.
        unsafe { if is_column { self.down(line, half) } else { self.along(line, half) } }
    }

    #[inline(always)]
    unsafe fn along(self, row: u32, half: usize) -> Segment<T> {
        let (first, skipped_bytes) = (segment_start(0) / Self::CHUNK_LEN, half as u32 * Self::ROW_BYTES / 2);
        // SAFETY: the caller's promise.
        Segment::of_chunks(|index| unsafe { vector::load_shared_four(self.chunk(row, first + index) + skipped_bytes) })
    }

    #[inline(always)]
    unsafe fn down(self, col: u32, half: usize) -> Segment<T> {
        let (lane, chunk) = (thread::thread_idx_x() % warp::LANES, col / Self::CHUNK_LEN);
        let below = |first: SharedAddr, rows: u32| first + (half as u32 * (SIDE / 2) + rows) * Self::ROW_BYTES;
        if Self::SIZE == 2 {
            // `ldmatrix.trans` gives a lane two rows of each 8x8 matrix, so each takes two rows from four segments.
            let first = self.chunk(lane % 8 / 2 * LEN as u32 + lane / 8 * 2 + lane % 2, chunk);
            // SAFETY: the caller's promise.
            return Segment::of_chunks(|index| unsafe { mma::load_matrices_transposed(below(first, index * 8)) });
        }
        let first = |odd: usize| self.chunk(segment_start(0) + odd as u32, chunk) + col % Self::CHUNK_LEN * Self::SIZE;
        // SAFETY: the caller's promise.
        Segment::of_values(array(|row| unsafe { memory::load_shared(below(first(row % 2), row as u32 & !1)) }))
    }
}

/// Shared memory for one block-wide max reduction. It must be allocated outside any branch.
#[derive(Clone, Copy)]
pub(super) struct BlockMax(SharedArray<u32, { WARPS as usize }>);

impl BlockMax {
    #[inline(always)]
    pub fn new(shared: &mut SharedMemory) -> Self {
        Self(shared.array())
    }

    /// The maximum of `value` over the block. Contains a block-wide barrier.
    ///
    /// # Safety
    ///
    /// Every thread of the block calls this exactly once for each `BlockMax`.
    #[inline(always)]
    pub unsafe fn of(self, value: u32) -> u32 {
        let thread = thread::thread_idx_x();
        // SAFETY: the caller's promise. Each element has one writer.
        unsafe {
            let of_warp = !warp::least(!value);
            if thread.is_multiple_of(warp::LANES) {
                self.0.write(thread / warp::LANES, of_warp);
            }
            thread::sync_threads();
            !warp::least(!self.0.read(thread % WARPS))
        }
    }
}
