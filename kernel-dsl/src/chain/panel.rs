//! The payloads of a chain's rings, and their loads from global memory.

use core::marker::PhantomData;

use super::ring::{Feed, Held, Payload, sealed};
use super::team::Loader;
use crate::element::Operand;
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::special::{self, is_hopper};
use crate::instruction::warp::{self, WARPGROUP_THREADS};
use crate::instruction::{SharedAddr, copy, hint, mbarrier, system};
use crate::narrow_float::bf16;
use crate::parameter::{Deferred, Kind, Parameter, Reader};
use crate::tensor::map::PlainMap;
use crate::view::View;

/// The rows of a TMA box.
pub const BOX_ROWS: u32 = 32;
/// The rows of the window through which TMA sees a matrix. A window can end at any row, and so clip a box there.
pub const WINDOW_ROWS: u32 = 1 << 30;
/// Bytes in one row of a box, which is the width of the swizzle.
pub const LINE_BYTES: u32 = 128;
const LINE_CHUNKS: u32 = LINE_BYTES / copy::BYTES;

/// A row-major matrix of `f16`, `bf16` or fp8, or a batch of them, to load panels from. Beyond its edges it reads as zero.
#[derive(Clone, Copy)]
pub struct Panels<E = bf16> {
    map: TensorMap,
    /// The tensor map's parameter words, which on `sm_80` hold a [`PlainMap`].
    words: Deferred,
    /// The first row that reads as zero.
    end: u32,
    element: PhantomData<E>,
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<E: Operand> Parameter for Panels<E> {
    const KIND: Kind = Kind::Panels(E::DTYPE);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let ((map, words), end) = (words.images(), words.word());
        Self { map, words, end: end as u32, element: PhantomData }
    }
}

impl<E> Panels<E> {
    /// The same matrices, reading as zero from row `end` on. A panel that overhangs a packed sequence then holds
    /// nothing of the next one, whose NaNs a weight of zero would not hide.
    #[inline(always)]
    pub fn ending_at(self, end: u32) -> Self {
        Self { end: end.min(self.end), ..self }
    }
}

/// A `ROWS` x `COLS` tile of a matrix, in shared memory. It has 32, 64, 128 or 256 rows, and 64, 128 or 256 columns; fp8
/// needs at least 128 columns.
pub struct Panel<const ROWS: u32, const COLS: u32, E = bf16>(PhantomData<E>);

/// `LEN` values of `f32`, in shared memory. `LEN` is a multiple of 4, up to 512.
pub struct Values<const LEN: u32>;

impl<const ROWS: u32, const COLS: u32, E> sealed::Sealed for Panel<ROWS, COLS, E> {}
impl<const LEN: u32> sealed::Sealed for Values<LEN> {}

impl<const ROWS: u32, const COLS: u32, E: Operand> Payload for Panel<ROWS, COLS, E> {
    const BYTES: u32 = {
        let row_bytes = COLS * size_of::<E>() as u32;
        assert!(size_of::<E>() <= 2, "a panel holds f16, bf16, e4m3 or e5m2");
        assert!(matches!(ROWS, 32 | 64 | 128 | 256), "a panel has 32, 64, 128 or 256 rows");
        assert!(
            matches!(COLS, 64 | 128 | 256) && row_bytes >= LINE_BYTES,
            "a panel has 64, 128 or 256 columns, and in fp8 at least 128"
        );
        ROWS * row_bytes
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
pub trait AsPanel<const ROWS: u32, const COLS: u32, E: Operand = bf16> {
    #[doc(hidden)]
    fn held(&self) -> &Held<Panel<ROWS, COLS, E>>;
}

impl<const ROWS: u32, const COLS: u32, E: Operand> AsPanel<ROWS, COLS, E> for Held<Panel<ROWS, COLS, E>> {
    #[inline(always)]
    fn held(&self) -> &Self {
        self
    }
}

impl<const ROWS: u32, const COLS: u32, E: Operand> AsPanel<ROWS, COLS, E> for &Held<Panel<ROWS, COLS, E>> {
    #[inline(always)]
    fn held(&self) -> &Held<Panel<ROWS, COLS, E>> {
        self
    }
}

/// The address of a row's 16-byte `chunk` in a panel, which is stored as swizzled boxes that are 128 bytes wide.
#[inline(always)]
pub(super) fn chunk_address(panel: SharedAddr, rows: u32, row: u32, chunk: u32) -> SharedAddr {
    panel + ((chunk / LINE_CHUNKS * rows + row) * LINE_BYTES + ((chunk % LINE_CHUNKS) ^ (row % 8)) * copy::BYTES)
}

impl<const ROWS: u32, const COLS: u32, E: Operand, const STAGES: u32> Feed<Panel<ROWS, COLS, E>, STAGES> {
    /// Waits for an empty stage, and starts copying the panel at this batch index (`plane`), row and column. The kernel
    /// traps unless the column starts at a multiple of 16 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn load(&mut self, _: &Loader, from: Panels<E>, [plane, row, col]: [u32; 3]) {
        let element_bytes = size_of::<E>() as u32;
        let (chunk_len, box_cols) = (copy::BYTES / element_bytes, LINE_BYTES / element_bytes);
        system::trap_if(!col.is_multiple_of(chunk_len)); // A panel starts at a multiple of 16 bytes.
        let stage = self.0.wait_empty::<true>();
        if const { is_hopper() } {
            // SAFETY: the stage is empty, the map is a parameter, and TMA reads nothing beyond its edges.
            unsafe {
                if !warp::elect() {
                    return;
                }
                mbarrier::arrive_expecting(stage.full, <Panel<ROWS, COLS, E>>::BYTES);
                let end = from.end.min(row.saturating_add(ROWS));
                let top = WINDOW_ROWS - end.saturating_sub(row);
                // Unrolled, the boxes' coordinates would be hoisted, and overflow the loader's few registers.
                for number in 0..hint::opaque(COLS / box_cols * (ROWS / BOX_ROWS)) {
                    hint::keep_loop_rolled();
                    let (across, down) = (number / (ROWS / BOX_ROWS), number % (ROWS / BOX_ROWS));
                    let at = [col + across * box_cols, top + down * BOX_ROWS, end, plane, WINDOW_ROWS];
                    bulk::load_5d(stage.data + number * BOX_ROWS * LINE_BYTES, from.map, at, stage.full);
                }
            }
            return;
        }
        let word = |index| from.words.word(index);
        let PlainMap { address, dims: [cols, _, planes], strides_bytes: [row_bytes, plane_bytes] } =
            PlainMap::from_words(&[word(0), word(1), word(2), word(3), word(4), word(5)]);
        let (thread, row_chunks) = (special::thread_idx_x() % WARPGROUP_THREADS, COLS / chunk_len);
        let (chunk, sweep_rows) = (thread % row_chunks, WARPGROUP_THREADS / row_chunks);
        let inside = cols.saturating_sub(col).saturating_sub(chunk_len * chunk).min(chunk_len);
        let bytes = if plane < planes { inside * element_bytes } else { 0 };
        let first = address
            + u64::from(plane) * plane_bytes
            + u64::from(element_bytes) * u64::from(col)
            + u64::from(chunk * copy::BYTES);
        // SAFETY: the stage is empty, and only bytes inside the matrix are read.
        unsafe {
            for sweep in 0..ROWS / sweep_rows {
                let line = sweep * sweep_rows + thread / row_chunks;
                let bytes = if line < from.end.saturating_sub(row) { bytes } else { 0 };
                let source = if bytes == 0 { address } else { first + u64::from(row + line) * row_bytes };
                copy::start_prefix(chunk_address(stage.data, ROWS, line, chunk), source as *const u8, bytes);
            }
            copy::arrive_when_done(stage.full);
        }
    }
}

impl<const LEN: u32, const STAGES: u32> Feed<Values<LEN>, STAGES> {
    /// Waits for an empty stage, and starts copying the `LEN` values from `index` on, along the view's last axis. The
    /// kernel traps unless they exist, are contiguous and are 16-byte aligned.
    #[inline(always)]
    #[track_caller]
    pub fn load<const RANK: usize>(&mut self, _: &Loader, view: &View<f32, RANK>, index: [u32; RANK]) {
        let (from, is_run) = view.locate_run(index, LEN);
        system::trap_if(!is_run | !(from as u64).is_multiple_of(copy::BYTES.into())); // The values must be one aligned run.
        let (stage, bytes) = (self.0.wait_empty::<true>(), <Values<LEN>>::BYTES);
        // SAFETY: the stage is empty, and the values are aligned and inside a live tensor.
        unsafe {
            if const { is_hopper() } {
                if warp::elect() {
                    mbarrier::arrive_expecting(stage.full, bytes);
                    bulk::load_bytes(stage.data, from.cast(), bytes, stage.full);
                }
                return;
            }
            let skipped = special::thread_idx_x() % WARPGROUP_THREADS * copy::BYTES;
            if skipped < bytes {
                copy::start(stage.data + skipped, from.cast::<u8>().add(skipped as usize));
            }
            copy::arrive_when_done(stage.full);
        }
    }
}
