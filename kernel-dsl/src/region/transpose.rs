//! Tensors that hold a tile's transpose. Their accesses go through shared memory, so that both sides are coalesced.

use core::marker::PhantomData;

use super::access::{Load, Store, loads};
use super::frame::{Frame, Layout, Registers};
use super::tensors::{Strided, tensors};
use super::tile::Tile;
use super::values::{Broadcast, Values};
use crate::element::{Element, Number};
use crate::instruction::warp::LANES;
use crate::instruction::{barrier, memory, note};
use crate::parameter::{Access, Extent, Kind, Optional, Parameter, Reader};

tensors! {
    /// An input whose shape is the output's with the last two axes swapped. A [`Tile`] loads it transposed.
    #[derive(Clone, Copy)]
    Transposed(Strided) Transposed Read;
    /// An output whose last two axes are swapped. A [`Tile`] stores its transpose there.
    TransposedMut(Strided) Transposed Write;
}

impl<const ROWS: usize, const COLS: usize, const N: usize> Tile<ROWS, COLS, N> {
    /// The same elements, as a tile of the transposed output.
    #[inline(always)]
    fn mirrored(self) -> Tile<COLS, ROWS, N> {
        const { assert!(ROWS >= 32 && COLS >= 32, "a `Tile` that transposes has at least 32 rows and 32 columns") };
        let ([first, second, third, _], [down, across]) = (self.frame.index, self.numbers);
        let frame = Frame { index: [first, second, third, across * COLS as u32], cols: self.rows, ..self.frame };
        Tile { frame, numbers: [across, down], rows: self.frame.cols }
    }

    /// The index in shared memory of the element at `row` and `col`. It follows the thread and the slot that hold the
    /// element, with a swizzle that spreads the mirrored tile's reads over all banks too.
    #[inline(always)]
    fn staged(&self, [row, col]: [u32; 2]) -> u32 {
        let vector = self.frame.vector;
        let number = (row * COLS as u32 + col) / vector;
        let (thread, slot) = (number % Self::THREADS, number / Self::THREADS * vector + col % vector);
        let swizzle = ((row / vector) ^ (col % vector * (ROWS as u32 / vector))) % LANES;
        slot * Self::THREADS + (thread ^ swizzle)
    }

    /// Moves `values` to the threads that hold the same elements in the mirrored tile.
    #[inline(always)]
    #[track_caller]
    fn transpose<T: Number>(self, values: impl Broadcast<Self, T>) -> Values<Tile<COLS, ROWS, N>, T> {
        let (mirrored, size) = (self.mirrored(), size_of::<T>() as u32);
        note::shared_bytes((ROWS * COLS) as u32 * size);
        // SAFETY: the whole block is here, `staged` is one to one, and barriers separate the writes from all reads.
        unsafe {
            barrier::sync_block();
            for slot in 0..N {
                memory::store_shared(memory::shared_base() + self.staged(self.within(slot)) * size, values.slot(slot));
            }
            barrier::sync_block();
            let mut slots = <Tile<COLS, ROWS, N> as Layout>::Registers::filled(T::default());
            for slot in 0..N {
                let [col, row] = mirrored.within(slot);
                slots.set(slot, memory::load_shared(memory::shared_base() + self.staged([row, col]) * size));
            }
            Values { region: mirrored, slots }
        }
    }
}

loads! {
    [const ROWS: usize, const COLS: usize, const N: usize] Tile<ROWS, COLS, N>, Transposed<T> => Values<Tile<ROWS, COLS, N>, T::Wide>,
    |matrix, tile, is_given| {
        let mirrored = tile.mirrored();
        let values = matrix.0.rows(&mirrored.frame).load::<_, T>(mirrored, is_given, true);
        Values { region: tile, slots: mirrored.transpose::<T::Wide>(values).slots }
    };
}

impl<const ROWS: usize, const COLS: usize, const N: usize, T: Element, V> Store<Tile<ROWS, COLS, N>, V>
    for TransposedMut<T>
where
    V: Broadcast<Tile<ROWS, COLS, N>, T::Wide>,
{
    #[inline(always)]
    fn store(self, tile: Tile<ROWS, COLS, N>, values: V) {
        let values = tile.transpose::<T::Wide>(values);
        let frame = values.region.frame;
        // SAFETY: the host has checked the shape and the alignment, and each element has one place.
        unsafe { self.0.rows(&frame).store::<_, T>(values.region, true, frame.vector, values) }
    }
}
