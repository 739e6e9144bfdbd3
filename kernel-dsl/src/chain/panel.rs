//! The payloads of a chain's rings, and their loads from global memory.

use super::ring::{Feed, Held, Payload, sealed};
use super::team::Loader;
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::special::{self, is_hopper};
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::instruction::{SharedAddr, copy, mbarrier, system};
use crate::parameter::{Deferred, Kind, Parameter, Reader};
use crate::tensor::map::PlainMap;

/// The rows and columns of a TMA box.
const SIDE: u32 = Panels::BOX_SIDE;
/// Bytes in one row of a box, which is the width of the swizzle.
pub(super) const LINE_BYTES: u32 = 2 * SIDE;
/// The K extent of one tensor-core instruction.
pub(super) const STEP: u32 = 16;
const LINE_CHUNKS: u32 = LINE_BYTES / copy::BYTES;

/// A row-major `bf16` matrix, or a batch of them, to load panels from. Out-of-bounds elements read as zero.
#[derive(Clone, Copy)]
pub struct Panels {
    map: TensorMap,
    /// The tensor map's parameter words, which on `sm_80` hold a [`PlainMap`].
    words: Deferred,
}

impl Panels {
    #[doc(hidden)]
    pub const BOX_SIDE: u32 = 64;
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Panels {
    const KIND: Kind = Kind::Panels;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (map, words) = words.images();
        Self { map, words }
    }
}

/// A `ROWS` x `COLS` tile of a matrix, in shared memory. `ROWS` and `COLS` are each 64 or 128.
pub struct Panel<const ROWS: u32, const COLS: u32>;

/// `LEN` values of `f32`, in shared memory. `LEN` is a multiple of 4, up to 512.
pub struct Values<const LEN: u32>;

impl<const ROWS: u32, const COLS: u32> sealed::Sealed for Panel<ROWS, COLS> {}
impl<const LEN: u32> sealed::Sealed for Values<LEN> {}

impl<const ROWS: u32, const COLS: u32> Payload for Panel<ROWS, COLS> {
    const BYTES: u32 = {
        assert!(matches!(ROWS, 64 | 128) && matches!(COLS, 64 | 128), "a panel has 64 or 128 rows and columns");
        2 * ROWS * COLS
    };
    const IS_READ_BY_THREADS: bool = !is_hopper();
}

impl<const LEN: u32> Payload for Values<LEN> {
    const BYTES: u32 = {
        assert!(LEN.is_multiple_of(4) && 0 < LEN && LEN <= 512, "`LEN` must be a multiple of 4, from 4 to 512");
        4 * LEN
    };
    const IS_READ_BY_THREADS: bool = true;
}

/// A held panel, or a reference to one. A GEMM that owns its panel releases it as soon as it has been read.
pub trait AsPanel<const ROWS: u32, const COLS: u32> {
    #[doc(hidden)]
    fn held(&self) -> &Held<Panel<ROWS, COLS>>;
}

impl<const ROWS: u32, const COLS: u32> AsPanel<ROWS, COLS> for Held<Panel<ROWS, COLS>> {
    #[inline(always)]
    fn held(&self) -> &Self {
        self
    }
}

impl<const ROWS: u32, const COLS: u32> AsPanel<ROWS, COLS> for &Held<Panel<ROWS, COLS>> {
    #[inline(always)]
    fn held(&self) -> &Held<Panel<ROWS, COLS>> {
        self
    }
}

/// The address of a row's 16-byte `chunk` in a panel, which is stored as 128-byte-swizzled boxes of 64 columns.
#[inline(always)]
pub(super) fn chunk_address(panel: SharedAddr, rows: u32, row: u32, chunk: u32) -> SharedAddr {
    panel + ((chunk / LINE_CHUNKS * rows + row) * LINE_BYTES + ((chunk % LINE_CHUNKS) ^ (row % 8)) * copy::BYTES)
}

impl<const ROWS: u32, const COLS: u32, const STAGES: u32> Feed<Panel<ROWS, COLS>, STAGES> {
    /// Waits for an empty stage, and starts copying the panel at this batch index (`plane`), row and column. The kernel
    /// traps unless the column is a multiple of 8.
    #[inline(always)]
    #[track_caller]
    pub fn load(&mut self, _: &Loader, from: Panels, [plane, row, col]: [u32; 3]) {
        system::trap_if(!col.is_multiple_of(8)); // A panel starts at a multiple of 8 columns.
        let stage = self.0.wait_empty::<true>();
        if const { is_hopper() } {
            // SAFETY: the stage is empty, the map is a parameter, and TMA reads nothing beyond its edges.
            unsafe {
                mbarrier::arrive_expecting(stage.full, <Panel<ROWS, COLS>>::BYTES);
                for across in 0..COLS / SIDE {
                    for down in 0..ROWS / SIDE {
                        let to = stage.data + (across * ROWS + down * SIDE) * LINE_BYTES;
                        bulk::load(to, from.map, [col + across * SIDE, row + down * SIDE, plane], stage.full);
                    }
                }
            }
            return;
        }
        let word = |index| from.words.word(index);
        let PlainMap { address, dims: [cols, rows, planes], strides_bytes: [row_bytes, plane_bytes] } =
            PlainMap::from_words(&[word(0), word(1), word(2), word(3), word(4), word(5)]);
        let (thread, row_chunks) = (special::thread_idx_x() % WARPGROUP_THREADS, COLS / 8);
        let (chunk, sweep_rows) = (thread % row_chunks, WARPGROUP_THREADS / row_chunks);
        let bytes = if plane < planes { 2 * cols.saturating_sub(col).saturating_sub(8 * chunk).min(8) } else { 0 };
        let first = address + u64::from(plane) * plane_bytes + 2 * (u64::from(col) + 8 * u64::from(chunk));
        // SAFETY: the stage is empty, and only bytes inside the matrix are read.
        unsafe {
            for sweep in 0..ROWS / sweep_rows {
                let line = sweep * sweep_rows + thread / row_chunks;
                let bytes = if line < rows.saturating_sub(row) { bytes } else { 0 };
                let source = if bytes == 0 { address } else { first + u64::from(row + line) * row_bytes };
                copy::start_prefix(chunk_address(stage.data, ROWS, line, chunk), source as *const u8, bytes);
            }
            copy::arrive_when_done(stage.full);
        }
    }
}

impl<const LEN: u32, const STAGES: u32> Feed<Values<LEN>, STAGES> {
    /// Waits for an empty stage, and starts copying values into it.
    ///
    /// # Safety
    ///
    /// `from` is 16-byte aligned, and points to `LEN` values that nothing writes until the copy completes.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load(&mut self, _: &Loader, from: *const f32) {
        let (stage, bytes) = (self.0.wait_empty::<true>(), <Values<LEN>>::BYTES);
        // SAFETY: the stage is empty, and the caller guarantees that `from` is aligned and readable.
        unsafe {
            if const { is_hopper() } {
                mbarrier::arrive_expecting(stage.full, bytes);
                return bulk::load_bytes(stage.data, from.cast(), bytes, stage.full);
            }
            let skipped = special::thread_idx_x() % WARPGROUP_THREADS * copy::BYTES;
            if skipped < bytes {
                copy::start(stage.data + skipped, from.cast::<u8>().add(skipped as usize));
            }
            copy::arrive_when_done(stage.full);
        }
    }
}
