//! A convolution's im2col matrix, as a GEMM's A.

use core::marker::PhantomData;

use super::cp_async::{LINE_CHUNKS, PASS_LINES};
use super::indirect::Kept;
use super::operand::{Layout, Lhs, OperandTile, RowMajor, TileSource};
use super::tma::{OperandBox, Source};
use crate::divisor::Divisor;
use crate::element::Multiplicand;
use crate::instruction::warp::{self, LANES};
use crate::instruction::{SharedAddr, copy, hint, special};
use crate::packed::{Packed, Plain};
use crate::parameter::{Indirection, Kind, Parameter, Reader};
use crate::schedule::work::{Depth, Work};
use crate::tensor::layout::Position;

/// The lines of one pass that a warp copies.
const WARP_LINES: u32 = LANES / LINE_CHUNKS;
/// The passes whose lines a warp's lanes can describe at once.
const ROUND_PASSES: u32 = LANES / WARP_LINES;

/// The fields of an [`Im2col`] operand, as the host writes them. Pairs are along H and then W.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Im2colLayout {
    /// The address of the images, in NHWC order.
    pub source: u64,
    /// The output's pixels over the whole batch, which are the matrix's rows, and the matrix's columns.
    pub shape: [u32; 2],
    /// The height and the width of an image.
    pub image: [u32; 2],
    /// The strides along N, H and W, in units of 16 bytes.
    pub strides: [u32; 3],
    /// The convolution's stride.
    pub stride: [u32; 2],
    /// The convolution's dilation.
    pub dilation: [u32; 2],
    /// The zeros above the image, and to its left.
    pub padding: [u32; 2],
    /// The height and the width of the output.
    pub output: [Divisor; 2],
    /// The taps in a row of the filter.
    pub filter_width: Divisor,
    /// The 16-byte chunks of one pixel.
    pub chunks: Divisor,
    /// The rows of the filter. With its width, they number at most 32.
    pub filter_height: u32,
}

// SAFETY: every field is made of integers, and the 64-bit ones come first.
unsafe impl Plain for Im2colLayout {}

/// The im2col matrix of NHWC images, as a GEMM's row-major A. It is never stored: each stage is copied from the images.
///
/// It has a row for each output pixel, and a column for each filter tap and channel. On `sm_90a` the tile needs
/// `gather: A`.
pub struct Im2col<E>(Packed<Im2colLayout>, Kept<Patch>, PhantomData<E>);

/// What the filter covers for one output pixel.
#[derive(Clone, Copy)]
struct Patch {
    /// The offset of its first tap, in units of 16 bytes. It wraps if that tap is padding.
    start: u32,
    /// A bit for each row of the filter that lies inside the image, and then one for each such column.
    inside: u32,
}

/// Where a tile of an [`Im2col`] operand comes from.
pub struct Patches<'a> {
    layout: Packed<Im2colLayout>,
    kept: &'a Kept<Patch>,
    first_row: u32,
    k_block: u32,
}

impl Im2colLayout {
    #[inline(always)]
    fn offset(&self, down: u32, across: u32) -> u32 {
        down.wrapping_mul(self.strides[1]).wrapping_add(across.wrapping_mul(self.strides[2]))
    }

    #[inline(always)]
    fn patch(&self, row: u32) -> Patch {
        let (rest, across) = self.output[1].divide(row);
        let (batch, down) = self.output[0].divide(rest);
        let corner = |axis: usize, at: u32| (at * self.stride[axis]).wrapping_sub(self.padding[axis]);
        let taps_inside = |axis: usize, first: u32, taps: u32| {
            let mut bits = 0;
            for tap in 0..taps {
                hint::keep_loop_rolled();
                bits |= u32::from(first.wrapping_add(tap * self.dilation[axis]) < self.image[axis]) << tap;
            }
            bits
        };
        let (y, x) = (corner(0, down), corner(1, across));
        let inside =
            taps_inside(0, y, self.filter_height) | taps_inside(1, x, self.filter_width.value) << self.filter_height;
        let start = batch.wrapping_mul(self.strides[0]).wrapping_add(self.offset(y, x));
        Patch { start, inside: if row < self.shape[0] { inside } else { 0 } }
    }
}

impl TileSource for Patches<'_> {
    const IS_INDIRECT: bool = true;

    #[inline(always)]
    #[track_caller]
    unsafe fn copy(&self, boxes: OperandBox, to: SharedAddr) {
        let (layout, thread, passes) =
            (self.layout.get(), hint::opaque(special::thread_idx_x()), boxes.extent / PASS_LINES);
        let lane = thread % LANES;
        if self.kept.key.replace([self.first_row, 0])[0] != self.first_row {
            // One lane works out each line, and shares it with the eight lanes that copy the line.
            for round in 0..passes.div_ceil(ROUND_PASSES) {
                let own_pass = round * ROUND_PASSES + lane / WARP_LINES;
                let own = layout
                    .patch(self.first_row + own_pass * PASS_LINES + thread / LANES * WARP_LINES + lane % WARP_LINES);
                for pass in round * ROUND_PASSES..passes.min((round + 1) * ROUND_PASSES) {
                    // SAFETY: the whole warp is here.
                    let share =
                        |word| unsafe { warp::shuffle(word, pass % ROUND_PASSES * WARP_LINES + lane / LINE_CHUNKS) };
                    self.kept.lines[pass as usize].set(Patch { start: share(own.start), inside: share(own.inside) });
                }
            }
        }
        let number = self.k_block * LINE_CHUNKS + lane % LINE_CHUNKS;
        let (tap, chunk) = layout.chunks.divide(number);
        let (r, s) = layout.filter_width.divide(tap);
        let (needed, is_in_k) = (
            1u32.wrapping_shl(r) | 1 << (layout.filter_height + s),
            number < layout.shape[1] / (boxes.depth / LINE_CHUNKS),
        );
        let step = layout.offset(r.wrapping_mul(layout.dilation[0]), s * layout.dilation[1]).wrapping_add(chunk);
        let locate = |Patch { start, inside }, _| {
            let from = layout.source + u64::from(u32::wrapping_add(start, step)) * u64::from(copy::BYTES);
            (from, needed & !inside, is_in_k.into())
        };
        // SAFETY: only pixels inside an image are read, and the runtime has checked that their offsets fit 32 bits.
        unsafe { self.kept.copy(boxes, to, locate) }
    }

    #[inline(always)]
    fn mapped(&self) -> Option<Source> {
        None
    }
}

impl<E: Multiplicand> Im2col<E> {
    /// The operand's K: the filter's taps times the channels.
    #[inline(always)]
    pub fn depth(&self) -> Depth {
        Depth::of::<E>(self.0.get().shape[1])
    }

    /// The tile that `work` needs for one block of K.
    #[inline(always)]
    pub fn tile(&self, work: &Work, k_block: u32) -> OperandTile<Lhs<E, RowMajor>, Patches<'_>> {
        let corner = Position { row: work.row(), col: k_block * Depth::block::<E>() };
        OperandTile::new(
            Patches { layout: self.0, kept: &self.1, first_row: work.row(), k_block },
            corner,
            self.depth(),
        )
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<E: Multiplicand> Parameter for Im2col<E> {
    const KIND: Kind = Kind::Indirect(E::DTYPE, RowMajor::ORDER, Indirection::Im2col);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        const { assert!(Self::KIND.words() * 8 == size_of::<Im2colLayout>()) };
        Self(Packed::at(words.defer(Self::KIND).first_byte()), Kept::new(Patch { start: 0, inside: 0 }), PhantomData)
    }
}
