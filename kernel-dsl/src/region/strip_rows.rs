//! How a strip's values move between its registers and the rows of a tensor.
//!
//! In each group of 8 columns, a thread has `COUNT` neighbouring elements of the tensor: 2, or 1 if the tensor is half as
//! wide as the product, or 4 if it is twice as wide. Every branch here is warp-uniform.

use core::hint::select_unpredictable;

use super::frame::{Layout, Registers};
use super::strip::{QUAD, slot_of};
use super::tensors::Rows;
use super::values::Values;
use crate::element::Element;
use crate::instruction::warp::{self, lane};
use crate::instruction::{convert, hint, memory};
use crate::tensor::piece::{PIECE_BYTES, Piece};

const PIECE: usize = PIECE_BYTES as usize;

/// A thread's part of one row of a tensor.
#[derive(Clone, Copy)]
struct Line {
    /// The address of its first element.
    first: u64,
    /// The tensor's columns from that element on, or 0 if the row is not there.
    room: u32,
}

impl Line {
    /// The offset, in columns, of element `index` of the thread's part.
    #[inline(always)]
    fn offset<const COUNT: usize>(index: usize) -> u32 {
        (index / COUNT * COUNT) as u32 * QUAD + (index % COUNT) as u32
    }
}

/// The rows of a table that stand for a thread's two, or `u32::MAX` for none. `None` means the strip's own rows.
type Picks = Option<[u32; 2]>;

impl Rows {
    #[inline(always)]
    fn line<G: Layout, const COUNT: usize>(self, strip: G, picks: Picks, line: usize, is_given: bool) -> Line {
        let mut place = strip.place(slot_of(line, 0, 0));
        if let Some(picks) = picks {
            (place.row, place.exists) = (picks[line], place.exists & (picks[line] != u32::MAX));
        }
        let (col, width) = (place.col / 2 * COUNT as u32, Self::width::<G, COUNT>(strip));
        let offset = (u64::from(place.row).wrapping_mul(self.strides_bytes[0]))
            .wrapping_add(u64::from(col).wrapping_mul(self.strides_bytes[1]));
        let room = select_unpredictable(is_given & place.exists, width.wrapping_sub(col), 0);
        Line { first: hint::opaque_wide(self.start.wrapping_add(offset)), room }
    }

    #[inline(always)]
    fn width<G: Layout, const COUNT: usize>(strip: G) -> u32 {
        if COUNT == 1 { strip.frame().cols / 2 } else { strip.frame().cols * (COUNT as u32 / 2) }
    }

    /// Whether the rows are contiguous, and consist of whole, aligned runs of `bytes`.
    #[inline(always)]
    fn has_runs<G: Layout, T, const COUNT: usize>(self, strip: G, bytes: usize) -> bool {
        let row_bytes = Self::width::<G, COUNT>(strip).wrapping_mul(size_of::<T>() as u32);
        let offsets = self.start as u32 | self.strides_bytes[0] as u32 | row_bytes;
        (self.strides_bytes[1] == size_of::<T>() as u64) & offsets.is_multiple_of(bytes as u32)
    }

    /// Loads the even columns and the odd ones of a tensor twice as wide. Of any other, both results are all columns.
    ///
    /// # Safety
    ///
    /// `G` is a strip, and if `is_given` these, or those picked, are rows of a live tensor of `COUNT / 2` times the product's width.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn load_strip<G: Layout, T: Element, const COUNT: usize>(
        self,
        strip: G,
        is_given: bool,
        picks: Picks,
    ) -> (Values<G, T::Wide>, Values<G, T::Wide>) {
        let (len, elements) = (COUNT.min(PIECE / size_of::<T>()), G::SLOTS / 4 * COUNT);
        let lines =
            [self.line::<G, COUNT>(strip, picks, 0, is_given), self.line::<G, COUNT>(strip, picks, 1, is_given)];
        let number = |line: usize, index: usize| index / len * 2 + line;
        let mut pieces = G::Registers::filled(Piece::default());
        if self.has_runs::<G, T, COUNT>(strip, len * size_of::<T>()) | !is_given {
            for at in 0..2 * elements / len {
                let (Line { first, room }, offset) = (lines[at % 2], Line::offset::<COUNT>(at / 2 * len));
                let from = first.wrapping_add(u64::from(offset) * size_of::<T>() as u64);
                // SAFETY: the run is aligned, and is read only if it lies inside the tensor.
                pieces.set(at, unsafe { Piece::load(offset < room, from, (len * size_of::<T>()) as u32) });
            }
        } else {
            for at in 0..2 * elements {
                let (line, index) = (at / elements, at % elements);
                let (offset, mut piece) = (Line::offset::<COUNT>(index), pieces.get(number(line, index)));
                let from = self.element(lines[line], offset) as *const T;
                // SAFETY: the element is read only if it lies inside the tensor.
                piece.put(index % len, unsafe { memory::load_global_if(offset < lines[line].room, from) });
                pieces.set(number(line, index), piece);
            }
        }
        let value = |slot: usize, part: usize| {
            let index = slot / 4 * COUNT + slot % 2 * (COUNT / 2) + part;
            pieces.get(number(slot / 2 % 2, index)).get::<T>(index % len).to_wide()
        };
        (Values::from_fn(strip, |slot| value(slot, 0)), Values::from_fn(strip, |slot| value(slot, COUNT / 2 - 1)))
    }

    /// The address of one element. The stride is hidden, or its multiples would hold registers throughout the kernel.
    #[inline(always)]
    fn element(self, line: Line, offset: u32) -> u64 {
        line.first.wrapping_add(u64::from(offset).wrapping_mul(hint::opaque_wide(self.strides_bytes[1])))
    }

    /// Stores `value(slot, part)`, where `part` tells the two values of a slot apart in a tensor twice as wide.
    ///
    /// # Safety
    ///
    /// `G` is a strip, and these, or those picked, are rows of a writable tensor of `COUNT / 2` times the product's width.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn store_strip<G: Layout, T: Element, const COUNT: usize>(
        self,
        strip: G,
        picks: Picks,
        value: impl Fn(usize, usize) -> T::Wide,
    ) {
        let (size, elements) = (size_of::<T>(), G::SLOTS / 4 * COUNT);
        let own_bytes = COUNT * size;
        // Runs this short would fill only part of a sector, so the lanes of a row trade them for runs of 16 bytes.
        let trades = matches!(own_bytes, 2 | 4) && (elements * size).is_multiple_of(PIECE);
        let len = if trades { PIECE / size } else { COUNT.min(PIECE / size) };
        let element = |line: usize, index: usize| {
            let parts = COUNT.div_ceil(2);
            value(slot_of(line, index / COUNT, index % COUNT / parts), index % parts)
        };
        let mut pieces = G::Registers::filled(Piece::default());
        for at in 0..2 * elements / len {
            let (line, first, mut piece) = (at % 2, at / 2 * len, Piece::default());
            for pair in 0..len / 2 {
                piece.put_pair::<T>(pair, element(line, first + 2 * pair), element(line, first + 2 * pair + 1));
            }
            if len == 1 {
                piece.put(0, T::from_wide(element(line, first)));
            }
            pieces.set(at, piece);
        }
        let lines = [self.line::<G, COUNT>(strip, picks, 0, true), self.line::<G, COUNT>(strip, picks, 1, true)];
        // SAFETY: the whole warp is here. Each store is aligned, and happens only inside the strip's part of the tensor.
        unsafe {
            if !self.has_runs::<G, T, COUNT>(strip, len * size) {
                for at in 0..2 * elements {
                    let (line, index) = (at / elements, at % elements);
                    let (offset, piece) = (Line::offset::<COUNT>(index), pieces.get(index / len * 2 + line));
                    let to = self.element(lines[line], offset) as *mut T;
                    memory::store_global_if(offset < lines[line].room, to, piece.get(index % len));
                }
                return;
            }
            // After the trade a lane's run starts this many columns further on, where other lanes may have just read.
            let lane = hint::opaque(lane());
            let shift = if trades { lane % QUAD * (len - COUNT) as u32 } else { 0 };
            if trades {
                warp::sync();
            }
            for at in 0..2 * elements / len {
                let (Line { first, room }, offset) = (lines[at % 2], Line::offset::<COUNT>(at / 2 * len));
                let piece = if trades { trade(pieces.get(at), own_bytes, lane) } else { pieces.get(at) };
                let to =
                    first.wrapping_add(u64::from(shift) * size as u64).wrapping_add(u64::from(offset) * size as u64);
                piece.store(offset + shift < room, to, (len * size) as u32);
            }
        }
    }
}

/// Turns each lane's runs of `own_bytes`, which interleave with those of its quad, into 16 contiguous bytes.
///
/// # Safety
///
/// The whole warp calls it.
#[inline(always)]
#[track_caller]
unsafe fn trade(piece: Piece, own_bytes: usize, lane: u32) -> Piece {
    let mut words: [u32; 4] = [piece.get(0), piece.get(1), piece.get(2), piece.get(3)];
    // A 4x4 transpose of the quad's words.
    for (bit, low) in [(1, 0), (1, 2), (2, 0), (2, 1)] {
        let (is_upper, high) = (lane & bit != 0, low + bit as usize);
        // SAFETY: the caller guarantees that the whole warp is here.
        let taken = unsafe { warp::shuffle_xor(select_unpredictable(is_upper, words[low], words[high]), bit) };
        words[low] = select_unpredictable(is_upper, taken, words[low]);
        words[high] = select_unpredictable(is_upper, words[high], taken);
    }
    let ([a, b, c, d], pick) = (words, convert::pick_bytes);
    Piece(if own_bytes == 4 {
        words
    } else {
        [pick(a, b, 0x5410), pick(c, d, 0x5410), pick(a, b, 0x7632), pick(c, d, 0x7632)]
    })
}
