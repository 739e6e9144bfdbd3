//! A 2-D tile of the output, held by one block.
//!
//! Every size is a power of two. From its lowest bit up, an element's row-major index in the tile holds its place in a
//! vector, its thread, and the vector's number in that thread. A reduction along an axis combines over that axis's bits.

use super::division::Division;
use super::frame::{Frame, Launched, Layout, Place, Registers, Slots, State, Vectors, exchange};
use super::lines::{Axis, Planar};
use super::values::Values;
use crate::descriptor::RegionSpec;
use crate::element::Number;
use crate::instruction::special::{block_idx_x, thread_idx_x};
use crate::instruction::warp::LANES;
use crate::instruction::{barrier, hint, memory, note};

/// `ROWS` by `COLS` elements of the output's last two axes. Each of the block's threads holds `N` of them.
///
/// All three are powers of two, and `ROWS * COLS / N` is the number of threads, from 32 to 1024. A reduction covers this
/// tile alone, so a whole column's sum is a [`PerColumnMut`](super::PerColumnMut) of partial sums, or an atomic.
#[derive(Clone, Copy)]
pub struct Tile<const ROWS: usize, const COLS: usize, const N: usize = 16> {
    pub(super) frame: Frame,
    /// The tile's number along the rows and along the columns.
    pub(super) numbers: [u32; 2],
    /// The rows of one matrix of the output.
    pub(super) rows: u32,
}

impl<const ROWS: usize, const COLS: usize, const N: usize> Tile<ROWS, COLS, N> {
    pub(super) const THREADS: u32 = (ROWS * COLS / N) as u32;

    /// The tile's number along the rows of its matrix, and along the columns.
    #[inline(always)]
    pub fn index(self) -> [u32; 2] {
        self.numbers
    }

    /// The rows in each matrix of the output.
    #[inline(always)]
    pub fn height(self) -> u32 {
        self.rows
    }

    /// The row and the column, within the tile, of one of this thread's slots.
    #[inline(always)]
    pub(super) fn within(&self, slot: usize) -> [u32; 2] {
        let (vector, slot, cols) = (self.frame.vector, slot as u32, COLS as u32);
        let (of_thread, of_slot) =
            (thread_idx_x() % Self::THREADS * vector, slot / vector * Self::THREADS * vector + slot % vector);
        [of_thread / cols + of_slot / cols, of_thread % cols + of_slot % cols]
    }

    /// Gives each slot the combination of all elements whose indices in the tile differ from its own only in `bits`.
    #[inline(always)]
    #[track_caller]
    fn combine_over<T: Number>(&self, bits: u32, mut slots: Slots<T, N>, combine: &impl Fn(T, T) -> T) -> Slots<T, N> {
        let vector = self.frame.vector;
        let slot_bits = (bits % vector + bits / (vector * Self::THREADS) * vector) as usize % N;
        for bit in 0..N.ilog2() {
            for slot in 0..N {
                if slot_bits >> bit & 1 != 0 && slot & slot_bits & ((2 << bit) - 1) == 0 {
                    slots.set(slot, combine(slots.get(slot), slots.get(slot | 1 << bit)));
                }
            }
        }
        slots = Self::combine_threads(bits / vector % Self::THREADS, slot_bits, slots, combine);
        for slot in 0..N {
            slots.set(slot, slots.get(slot & !slot_bits));
        }
        slots
    }

    /// Combines over the threads whose numbers differ only in `bits`, in each slot that has none of `slot_bits`.
    #[inline(always)]
    #[track_caller]
    fn combine_threads<T: Number>(
        bits: u32,
        slot_bits: usize,
        mut slots: Slots<T, N>,
        combine: &impl Fn(T, T) -> T,
    ) -> Slots<T, N> {
        let (thread, warp_bits, size) = (thread_idx_x(), bits & !(LANES - 1), size_of::<T>() as u32);
        // SAFETY: the whole block runs each reduction. Each thread has its own elements of the scratch memory, and
        // barriers separate their writes from all reads.
        unsafe {
            for slot in 0..N {
                for step in 0..LANES.ilog2() {
                    if slot & slot_bits == 0 && bits >> step & 1 != 0 {
                        slots.set(slot, combine(slots.get(slot), exchange(u32::MAX, slots.get(slot), 1 << step)));
                    }
                }
            }
            if warp_bits == 0 {
                return slots;
            }
            note::shared_bytes((N as u32 >> slot_bits.count_ones()) * Self::THREADS * size);
            barrier::sync_block();
            let mut line = memory::shared_base();
            for slot in 0..N {
                if slot & slot_bits == 0 {
                    memory::store_shared(line + thread * size, slots.get(slot));
                    line = line + Self::THREADS * size;
                }
            }
            barrier::sync_block();
            let mut line = memory::shared_base() + (thread & !warp_bits) * size;
            for slot in 0..N {
                if slot & slot_bits == 0 {
                    let mut total = memory::load_shared(line);
                    for warp in 1..Self::THREADS / LANES {
                        if (warp * LANES) & !warp_bits == 0 {
                            total = combine(total, memory::load_shared(line + warp * LANES * size));
                        }
                    }
                    slots.set(slot, total);
                    line = line + Self::THREADS * size;
                }
            }
        }
        slots
    }
}

// SAFETY: each block has its own tile, and `within` maps the threads' slots one to one onto its elements.
unsafe impl<const ROWS: usize, const COLS: usize, const N: usize> Layout for Tile<ROWS, COLS, N> {
    const SPEC: RegionSpec = {
        assert!((ROWS * COLS * N).is_power_of_two(), "a `Tile`'s rows, columns and values a thread are powers of two");
        assert!(
            Self::THREADS >= LANES && Self::THREADS <= 1024 && N <= 128,
            "a `Tile<ROWS, COLS, N>` has ROWS * COLS / N threads, which must be 32 to 1024, and N is at most 128"
        );
        RegionSpec { tile: Some([ROWS as u32, COLS as u32]), values: N as u32 }
    };
    const SLOTS: usize = N;
    type Registers<T: Copy> = Slots<T, N>;

    #[inline(always)]
    fn frame(&self) -> &Frame {
        &self.frame
    }

    #[inline(always)]
    fn place(&self, slot: usize) -> Place {
        let ([row, col], lead) = (self.within(slot), slot as u32 % self.frame.vector);
        let col = self.numbers[1] * COLS as u32 + col;
        Place { row, col, exists: (self.frame.index[3] + row < self.rows) & (col - lead < self.frame.cols) }
    }

    #[inline(always)]
    fn leads(&self) -> bool {
        thread_idx_x() == 0
    }

    #[inline(always)]
    fn combine<T: Number>(&self, own: T, _: T, combine: &impl Fn(T, T) -> T) -> T {
        Self::combine_threads(Self::THREADS - 1, N - 1, Slots::filled(own), combine).get(0)
    }
}

impl<const ROWS: usize, const COLS: usize, const N: usize> Launched for Tile<ROWS, COLS, N> {
    #[inline(always)]
    unsafe fn run(division: &Division, Vectors { len: vector, .. }: Vectors, state: &State, body: impl Fn(Self)) {
        match Self::THREADS {
            1024 => hint::limit_threads::<1024>(),
            512 => hint::limit_threads::<512>(),
            _ => {}
        }
        let (flat, across) = division.across.divide(block_idx_x());
        let ([first, second, third, down], Division { rows, cols, .. }) = (division.index(flat), *division);
        let top = down * ROWS as u32;
        let flat_row = division.leading[2].divide(flat).0 * rows + top;
        let frame =
            Frame { index: [first, second, third, top], flat_row, cols, vector, is_skewed: 0, commits: 1, state };
        body(Self { frame, numbers: [down, across], rows });
    }
}

impl<const ROWS: usize, const COLS: usize, const N: usize> Planar for Tile<ROWS, COLS, N> {
    #[inline(always)]
    fn combine_lines<T: Number>(
        &self,
        axis: Axis,
        slots: Slots<T, N>,
        identity: T,
        combine: &impl Fn(T, T) -> T,
    ) -> Slots<T, N> {
        let masked = Values::from_fn(*self, |slot| if self.place(slot).exists { slots.get(slot) } else { identity });
        let bits = if matches!(axis, Axis::Row) { COLS - 1 } else { (ROWS - 1) * COLS };
        self.combine_over(bits as u32, masked.slots, combine)
    }
}
