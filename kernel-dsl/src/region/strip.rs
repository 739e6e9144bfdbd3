//! A strip of a GEMM's accumulator, held by one warp: the region on which a `strip_epilogue:` works.

use super::frame::{Frame, Layout, Place, Registers, Slots, State, exchange};
use super::lines::{Axis, Planar};
use super::values::Values;
use crate::descriptor::RegionSpec;
use crate::element::Number;
use crate::instruction::hint;
use crate::instruction::mma::ROWS;
use crate::instruction::warp::{LANES, lane};

/// The lanes that share a row, and the columns in which each of them holds one pair.
pub(super) const QUAD: u32 = 4;
pub(super) const GROUP_COLS: u32 = 8;

/// 16 rows by `COLS` columns of a GEMM's product, where `COLS` is a multiple of 16.
///
/// It is like a [`Tile`](super::Tile) of that shape, but lies in the registers of one warp as the tensor cores leave
/// it: in each 8 columns, lane `4g + t` holds columns `2t` and `2t + 1` of rows `g` and `g + 8`.
#[derive(Clone, Copy)]
pub struct Strip<const COLS: usize = 64> {
    pub(super) frame: Frame,
    /// The strip's number along the rows and along the columns.
    pub(super) numbers: [u32; 2],
    /// The rows of one matrix of the product, or the end of the strip's group.
    rows: u32,
    /// Hidden from the compiler, so that what follows from it holds no registers during the mainloop.
    lane: u32,
}

/// The slot of a thread's upper or lower `line`, in one `group` of 8 columns, and the first or second of its pair.
#[inline(always)]
pub(super) const fn slot_of(line: usize, group: usize, second: usize) -> usize {
    4 * group + 2 * line + second
}

impl<const COLS: usize> Strip<COLS> {
    /// Calls `body` on the strip at `corner`, a batch index, a row and a column, whose values this thread has in `sums`.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, and owns that part of the product. The corner is a multiple of the strip's shape, but
    /// for its row if `is_in_row_group`. The host has checked every tensor that `body` accesses against the product.
    #[inline(always)]
    pub(crate) unsafe fn enter(
        [batch, top, left]: [u32; 3],
        [rows, cols]: [u32; 2],
        is_in_row_group: bool,
        sums: &[f32],
        body: impl FnOnce(Self, Values<Self>),
    ) {
        let flat_row = if is_in_row_group { top } else { batch * rows + top };
        let (index, state) = ([0, 0, batch, top], &State::default());
        let frame = Frame { index, flat_row, cols, vector: 1, is_skewed: 0, commits: 1, state };
        let strip = Self { frame, numbers: [top / ROWS, left / COLS as u32], rows, lane: hint::opaque(lane()) };
        body(strip, Values::from_fn(strip, |slot| sums[slot]));
    }

    /// Combines this thread's values in each of its two rows.
    #[inline(always)]
    fn along_lines<T: Number>(value: impl Fn(usize) -> T, combine: &impl Fn(T, T) -> T) -> [T; 2] {
        // Four chains, so that none waits for each result in turn.
        let mut chains = [value(0), value(1), value(2), value(3)];
        for slot in 4..Self::SLOTS {
            chains[slot % 4] = combine(chains[slot % 4], value(slot));
        }
        [combine(chains[0], chains[1]), combine(chains[2], chains[3])]
    }

    /// The strip's number along the rows of its matrix, and along the columns.
    #[inline(always)]
    pub fn index(self) -> [u32; 2] {
        self.numbers
    }

    /// The strip's batch index, or in a grouped GEMM its group.
    #[inline(always)]
    pub fn batch(self) -> u32 {
        self.frame.index[2]
    }

    /// The rows in each matrix of the product. With groups along M, it is the row at which the strip's group ends.
    #[inline(always)]
    pub fn height(self) -> u32 {
        self.rows
    }
}

/// Combines `value` over the lanes whose numbers differ only in `bits`.
#[inline(always)]
#[track_caller]
fn over_lanes<T: Number>(bits: u32, mut value: T, combine: &impl Fn(T, T) -> T) -> T {
    for step in 0..LANES.ilog2() {
        if bits >> step & 1 != 0 {
            // SAFETY: whole warps hold strips, and run each reduction together.
            value = combine(value, unsafe { exchange(u32::MAX, value, 1 << step) });
        }
    }
    value
}

// SAFETY: each strip has one warp, whose lanes' slots `place` maps one to one onto its elements.
unsafe impl<const COLS: usize> Layout for Strip<COLS> {
    const SPEC: RegionSpec = {
        assert!(COLS > 0 && COLS.is_multiple_of(16), "a `Strip`'s width is a multiple of 16");
        RegionSpec { tile: Some([ROWS, COLS as u32]), values: COLS as u32 / 2 }
    };
    const SLOTS: usize = COLS / 2;
    const IS_STRIP: bool = true;
    /// Stable Rust cannot size an array by `COLS / 2`. The unused half costs nothing.
    type Registers<T: Copy> = Slots<T, COLS>;

    #[inline(always)]
    fn frame(&self) -> &Frame {
        &self.frame
    }

    #[inline(always)]
    fn place(&self, slot: usize) -> Place {
        let (slot, first) = (slot as u32, self.numbers[1] * COLS as u32 + self.lane % QUAD * 2);
        let (row, step) = (self.lane / QUAD + slot / 2 % 2 * 8, slot / 4 * GROUP_COLS + slot % 2);
        let exists = (self.frame.index[3] + row < self.rows) & (step < self.frame.cols.saturating_sub(first));
        Place { row, col: first + step, exists }
    }

    #[inline(always)]
    fn leads(&self) -> bool {
        self.lane == 0
    }

    #[inline(always)]
    fn combine<T: Number>(&self, own: T, _: T, combine: &impl Fn(T, T) -> T) -> T {
        over_lanes(LANES - 1, own, combine)
    }
}

impl<const COLS: usize> Planar for Strip<COLS> {
    #[inline(always)]
    fn combine_lines<T: Number>(
        &self,
        axis: Axis,
        mut slots: Slots<T, COLS>,
        identity: T,
        combine: &impl Fn(T, T) -> T,
    ) -> Slots<T, COLS> {
        let masked = |slots: &Slots<T, COLS>, slot| if self.place(slot).exists { slots.get(slot) } else { identity };
        if matches!(axis, Axis::Column) {
            for column in 0..Self::SLOTS / 2 {
                let (upper, lower) = (slot_of(0, column / 2, column % 2), slot_of(1, column / 2, column % 2));
                let total = over_lanes(LANES - QUAD, combine(masked(&slots, upper), masked(&slots, lower)), combine);
                slots.set(upper, total);
                slots.set(lower, total);
            }
            return slots;
        }
        // Masking takes more instructions than reducing, so only the last strip of a row pays for it.
        let own = if (self.numbers[1] + 1) * COLS as u32 <= self.frame.cols {
            Self::along_lines(|slot| slots.get(slot), combine)
        } else {
            Self::along_lines(|slot| masked(&slots, slot), combine)
        };
        let totals = [over_lanes(QUAD - 1, own[0], combine), over_lanes(QUAD - 1, own[1], combine)];
        for slot in 0..Self::SLOTS {
            slots.set(slot, totals[slot / 2 % 2]);
        }
        slots
    }
}

impl<const COLS: usize, T: Copy> Values<Strip<COLS>, T> {
    /// The even columns and the odd ones, as of interleaved gate and up projections.
    ///
    /// Each value fills both columns of its pair. A [`HalfWideMut`](super::HalfWideMut) stores one for each pair.
    #[inline(always)]
    #[track_caller]
    pub fn pairs(self) -> (Self, Self) {
        (
            Self::from_fn(self.region, |slot| self.slots.get(slot & !1)),
            Self::from_fn(self.region, |slot| self.slots.get(slot | 1)),
        )
    }
}
