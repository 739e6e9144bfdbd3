//! Operands whose rows are gathered by an index tensor.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::cp_async::{LINE_CHUNKS, PASS_LINES, swizzled};
use super::indirect::{Kept, panels_and_lines};
use super::operand::{Layout, Lhs, OperandTile, Rhs, TileSource};
use super::tma::{OperandBox, Source};
use crate::element::Multiplicand;
use crate::instruction::{SharedAddr, copy, hint, memory, special, system, warp};
use crate::packed::{Packed, Plain};
use crate::parameter::{Indirection, Kind, Parameter, Reader};
use crate::schedule::work::{Depth, Work};
use crate::tensor::layout::Position;
use crate::tensor::tiling::K_BLOCK_BYTES;

/// The fields of a [`Gathered`] operand, as the host writes them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GatherLayout {
    /// The address of the source matrix, whose rows are contiguous and 16-byte aligned.
    pub source: u64,
    /// The address of `count` contiguous `i32` row numbers.
    pub indices: u64,
    /// The number of indices.
    pub count: u32,
    /// The source's rows and columns.
    pub shape: [u32; 2],
    /// The source's row stride.
    pub pitch_bytes: u32,
}

// SAFETY: every field is made of integers, and the 64-bit ones come first.
unsafe impl Plain for GatherLayout {}

/// The GEMM operand `M`, an [`Lhs`] or an [`Rhs`], whose contiguous lines are rows of another matrix, chosen by index.
///
/// So a `RowMajor` A is gathered along M, a `ColMajor` B along N, and the other two along K. A negative index gives
/// zeros, and one beyond the source stops the kernel. On `sm_90a` the tile needs the key `gather`.
pub struct Gathered<M>(Packed<GatherLayout>, Kept<i32>, PhantomData<M>);

/// Where a tile of a [`Gathered`] operand comes from.
pub struct GatheredLines<'a> {
    layout: Packed<GatherLayout>,
    kept: &'a Kept<i32>,
    /// The position in the index tensor of the tile's first index, and of the end of those that it may use.
    used: [u32; 2],
    /// 1 in a group along K, whose last stage TMA pads with zeros at the front, and otherwise 0.
    pads_in_front: u32,
    /// The source's column at which the tile starts.
    first_col: u32,
}

impl GatheredLines<'_> {
    /// The index of this thread's line in a pass over the tile that starts at `start`, or -1 if there is none.
    #[inline(always)]
    #[track_caller]
    fn index(&self, boxes: OperandBox, start: u32, pass: u32) -> i32 {
        let count = self.used[1].saturating_sub(start);
        let lead = self.pads_in_front * boxes.depth.saturating_sub(count);
        let number = (pass * PASS_LINES + hint::opaque(special::thread_idx_x()) / LINE_CHUNKS).wrapping_sub(lead);
        let from = (self.layout.get().indices as *const i32).wrapping_add(start.wrapping_add(number) as usize);
        // SAFETY: the runtime passes at least `used[1]` indices.
        unsafe { memory::load_global_or(number < count, from, -1) }
    }

    /// Starts to load the indices of the tile that starts at `start`.
    #[inline(always)]
    #[track_caller]
    fn keep(&self, boxes: OperandBox, start: u32) {
        self.kept.key.set([start, self.used[1]]);
        for pass in 0..panels_and_lines(boxes).1 / PASS_LINES {
            self.kept.lines[pass as usize].set(self.index(boxes, start, pass));
        }
    }

    /// # Safety
    ///
    /// The whole warp calls it.
    #[inline(always)]
    unsafe fn check_kept(&self, boxes: OperandBox) {
        let mut most = -1;
        for pass in 0..panels_and_lines(boxes).1 / PASS_LINES {
            most = most.max(self.kept.lines[pass as usize].get());
        }
        // SAFETY: the whole warp is here. A trap of single lanes would keep the producer out of uniform registers.
        let is_beyond = unsafe { warp::sum(u32::from(most >= self.layout.get().shape[0] as i32)) } != 0;
        system::trap_if(is_beyond); // A gathered row must be below the source's number of rows.
    }
}

impl TileSource for GatheredLines<'_> {
    const IS_INDIRECT: bool = true;

    #[inline(always)]
    #[track_caller]
    unsafe fn copy(&self, boxes: OperandBox, to: SharedAddr) {
        let GatherLayout { source, shape: [rows, cols], pitch_bytes, .. } = self.layout.get();
        let (element_bytes, chunk_len) = (K_BLOCK_BYTES / boxes.depth, boxes.depth / LINE_CHUNKS);
        let ([start, end], key, thread) = (self.used, self.kept.key.get(), special::thread_idx_x());
        let col = self.first_col + thread % LINE_CHUNKS * chunk_len;
        let (first, room) = (source + u64::from(col) * u64::from(element_bytes), cols.saturating_sub(col));
        let address = |index: i32, panel: u32| {
            let row = first.wrapping_add(u64::from(index as u32) * u64::from(pitch_bytes));
            row.wrapping_add(u64::from(panel * K_BLOCK_BYTES))
        };
        // SAFETY: the whole warpgroup is here and owns the stage, and only bytes of a row below `rows` are read.
        unsafe {
            if (key[0] != start) | (key[1] != end) {
                self.keep(boxes, start);
                if boxes.k_major {
                    self.check_kept(boxes);
                }
            }
            if cols.is_multiple_of(chunk_len) {
                self.kept.copy(boxes, to, |index, panel| {
                    (address(index, panel), index as u32, select_unpredictable(panel * boxes.depth < room, rows, 0))
                });
            } else {
                // A copy of part of a chunk takes several times the instructions, so only ragged rows use it.
                let ((panels, lines), thread) = (panels_and_lines(boxes), hint::opaque(thread));
                for number in 0..hint::opaque(panels * lines / PASS_LINES) {
                    hint::keep_loop_rolled();
                    let (panel, pass) = (number / (lines / PASS_LINES), number % (lines / PASS_LINES));
                    let (index, inside) = (self.index(boxes, start, pass), room.saturating_sub(panel * boxes.depth));
                    let bytes = select_unpredictable((index as u32) < rows, inside.min(chunk_len) * element_bytes, 0);
                    let to = to + swizzled(number * PASS_LINES + thread / LINE_CHUNKS, thread % LINE_CHUNKS);
                    copy::start_prefix(to, address(index, panel) as *const u8, bytes);
                }
            }
            if !boxes.k_major {
                self.check_kept(boxes);
                self.keep(boxes, start.saturating_add(boxes.depth));
            }
        }
    }

    #[inline(always)]
    fn mapped(&self) -> Option<Source> {
        None
    }
}

macro_rules! gathered {
    ($($name:ident $axis:ident $k_major:ident $indirection:ident;)*) => {$(
        impl<E: Multiplicand, L: Layout> Gathered<$name<E, L>> {
            const IS_K_MAJOR: bool = matches!(L::ORDER, crate::descriptor::Order::$k_major);

            /// The operand's K.
            #[inline(always)]
            pub fn depth(&self) -> Depth {
                let layout = self.0.get();
                Depth::of::<E>(if Self::IS_K_MAJOR { layout.shape[1] } else { layout.count })
            }

            /// The tile that `work` needs for one block of K.
            #[inline(always)]
            pub fn tile(&self, work: &Work, k_block: u32) -> OperandTile<$name<E, L>, GatheredLines<'_>> {
                let (count, done) = (self.0.get().count, k_block * Depth::block::<E>());
                let is_lhs = matches!(Indirection::$indirection, Indirection::GatheredLhs);
                let ([start, end], pads_in_front, first_col) = match work.window() {
                    _ if Self::IS_K_MAJOR => {
                        ([work.$axis(), work.row_end().filter(|_| is_lhs).unwrap_or(count)], 0, done)
                    }
                    Some(window) => ([window.first + done, window.first + window.len], 1, work.$axis()),
                    None => ([done, count], 0, work.$axis()),
                };
                // A K block before the first wraps around, and so lies beyond the end too.
                let (used, first_col) = ([start, end.min(count)], first_col.min(1 << 31));
                let source = GatheredLines { layout: self.0, kept: &self.1, used, pads_in_front, first_col };
                OperandTile::new(source, Position { row: work.$axis(), col: done }, self.depth())
            }
        }

        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<E: Multiplicand, L: Layout> Parameter for Gathered<$name<E, L>> {
            const KIND: Kind = Kind::Indirect(E::DTYPE, L::ORDER, Indirection::$indirection);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                const { assert!(Self::KIND.words() * 8 == size_of::<GatherLayout>()) };
                Self(Packed::at(words.defer(Self::KIND).first_byte()), Kept::new(-1), PhantomData)
            }
        }
    )*};
}

gathered! {
    Lhs row RowMajor GatheredLhs;
    Rhs col ColMajor GatheredRhs;
}
