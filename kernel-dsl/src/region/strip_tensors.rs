//! The tensors that only a [`Strip`] takes, and its vectors along the rows and the columns.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::access::{Load, Store, loads};
use super::frame::{Layout, Registers};
use super::indexed::stop_if;
use super::strip::{QUAD, Strip, slot_of};
use super::tensors::{Listed, PerColumnMut, PerRowMut, Rows, Strided, Table, TableMut, tensors};
use super::values::{Broadcast, Values};
use crate::element::Element;
use crate::epilogue::PerRow;
use crate::instruction::memory;
use crate::instruction::warp::lane;
use crate::parameter::{Access, Extent, Kind, Optional, Parameter, Reader};

tensors! {
    /// An output of \[M, N / 2\], with a value for each pair of columns. A store takes the even column's.
    HalfWideMut(Strided) HalfWide Write;
    /// An input of \[M, 2N\]. A load gives its even columns and its odd ones.
    #[derive(Clone, Copy)]
    DoubleWide(Strided) DoubleWide Read;
    /// An output of \[M, 2N\]. A store takes its even columns and its odd ones.
    DoubleWideMut(Strided) DoubleWide Write;
}

/// A row of a [`Table`] for each row of a strip, to load: a gather.
#[derive(Clone, Copy)]
pub struct TableRows<T>(Rows, [u32; 2], PhantomData<*const T>);

/// A row of a [`TableMut`] for each row of a strip, to store: a scatter.
pub struct TableRowsMut<T>(Rows, [u32; 2], PhantomData<*const T>);

impl Listed {
    /// The rows that `indices` name for this thread's two, each below the count or else `u32::MAX`.
    #[inline(always)]
    #[track_caller]
    fn picks<const COLS: usize>(self, indices: Values<Strip<COLS>, i32>) -> [u32; 2] {
        let (mut picks, mut is_beyond) = ([u32::MAX; 2], false);
        for (line, pick) in picks.iter_mut().enumerate() {
            let (index, exists) =
                (indices.slots.get(slot_of(line, 0, 0)), indices.region.place(slot_of(line, 0, 0)).exists);
            is_beyond |= exists & (index >= 0) & (index as u32 >= self.count);
            *pick = select_unpredictable((index as u32) < self.count, index as u32, u32::MAX);
        }
        stop_if::<Strip<COLS>>(is_beyond);
        picks
    }
}

macro_rules! tables {
    ($($table:ident $rows:ident;)*) => {$(
        impl<T: Element> $table<T> {
            /// The row that each of a strip's rows names, as loaded from a `PerRow<i32>`. For a negative index a load
            /// gives zeros and a store does nothing, and an index beyond the table stops the kernel.
            #[inline(always)]
            #[track_caller]
            pub fn rows_at<const COLS: usize>(self, indices: Values<Strip<COLS>, i32>) -> $rows<T> {
                $rows(self.0.first, self.0.picks(indices), PhantomData)
            }
        }
    )*};
}

tables! {
    Table TableRows;
    TableMut TableRowsMut;
}

impl<const COLS: usize, T: Element, V: Broadcast<Strip<COLS>, T::Wide>> Store<Strip<COLS>, V> for TableRowsMut<T> {
    #[inline(always)]
    fn store(self, strip: Strip<COLS>, values: V) {
        // SAFETY: the host has checked the table's width, and the picked rows are inside it.
        unsafe { self.0.store_strip::<_, T, 2>(strip, Some(self.1), |slot, _| values.slot(slot)) }
    }
}

loads! {
    [const COLS: usize] Strip<COLS>, TableRows<T> => Values<Strip<COLS>, T::Wide>,
        |rows, strip, is_given| rows.0.load_strip::<_, T, 2>(strip, is_given, Some(rows.1)).0;
    [const COLS: usize] Strip<COLS>, DoubleWide<T> => (Values<Strip<COLS>, T::Wide>, Values<Strip<COLS>, T::Wide>),
        |matrix, strip, is_given| matrix.0.rows(&strip.frame).load_strip::<_, T, 4>(strip, is_given, None);
    [const COLS: usize] Strip<COLS>, PerRow<T> => Values<Strip<COLS>, T::Wide>, |vector, strip, is_given| {
        let mut lines = [T::default(); 2];
        for (line, value) in lines.iter_mut().enumerate() {
            let place = strip.place(slot_of(line, 0, 0));
            let from = vector.start.wrapping_add((strip.frame.flat_row + place.row) as usize);
            *value = memory::load_global_if(is_given & (strip.frame.index[3] + place.row < strip.height()), from);
        }
        Values::from_fn(strip, |slot| lines[slot / 2 % 2].to_wide())
    };
}

impl<const COLS: usize, T: Element> Store<Strip<COLS>, Values<Strip<COLS>, T::Wide>> for HalfWideMut<T> {
    #[inline(always)]
    fn store(self, strip: Strip<COLS>, values: Values<Strip<COLS>, T::Wide>) {
        // SAFETY: the host has checked the shape.
        unsafe { self.0.rows(&strip.frame).store_strip::<_, T, 1>(strip, None, |slot, _| values.slots.get(slot)) }
    }
}

impl<const COLS: usize, T: Element, E, O> Store<Strip<COLS>, (E, O)> for DoubleWideMut<T>
where
    E: Broadcast<Strip<COLS>, T::Wide>,
    O: Broadcast<Strip<COLS>, T::Wide>,
{
    #[inline(always)]
    fn store(self, strip: Strip<COLS>, (even, odd): (E, O)) {
        let value = |slot, part| if part == 0 { even.slot(slot) } else { odd.slot(slot) };
        // SAFETY: the host has checked the shape.
        unsafe { self.0.rows(&strip.frame).store_strip::<_, T, 4>(strip, None, value) }
    }
}

impl<const COLS: usize, T: Element, V: Broadcast<Strip<COLS>, T::Wide>> Store<Strip<COLS>, V> for PerRowMut<T> {
    #[inline(always)]
    fn store(self, strip: Strip<COLS>, values: V) {
        let Rows { start, strides_bytes } = self.0.rows(&strip.frame);
        for slot in [slot_of(0, 0, 0), slot_of(1, 0, 0)] {
            let (place, is_first) = (strip.place(slot), lane().is_multiple_of(QUAD));
            let to = start + u64::from(place.row) * strides_bytes[0] + u64::from(strip.numbers[1]) * strides_bytes[1];
            // SAFETY: the host has checked that each row of each strip has an element, and one place is first in it.
            unsafe { memory::store_global_if(place.exists & is_first, to as *mut T, T::from_wide(values.slot(slot))) };
        }
    }
}

impl<const COLS: usize, T: Element, V: Broadcast<Strip<COLS>, T::Wide>> Store<Strip<COLS>, V> for PerColumnMut<T> {
    #[inline(always)]
    fn store(self, strip: Strip<COLS>, values: V) {
        let start = self.0.start([0, 0, strip.frame.index[2], strip.numbers[0]]);
        for column in 0..COLS / 4 {
            let slot = slot_of(0, column / 2, column % 2);
            let (place, value) = (strip.place(slot), T::from_wide(values.slot(slot)));
            let to = start + u64::from(place.col) * self.0.strides_bytes[4];
            // SAFETY: the host has checked that each column of each strip has an element, and one place is first in it.
            unsafe { memory::store_global_if(place.exists & (place.row == 0), to as *mut T, value) };
        }
    }
}
