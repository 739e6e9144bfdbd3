//! Loads and stores of a region's own part of a tensor.

use super::frame::{Layout, Place, Registers};
use super::indexed::stop_if;
use super::row::Row;
use super::tensors::{Matrix, MatrixMut, PerColumnMut, PerRowMut, Picked, Rows, TableRow, TableRowMut};
use super::tile::Tile;
use super::values::{Broadcast, Values};
use crate::element::Element;
use crate::epilogue::{PerColumn, PerRow};
use crate::instruction::{hint, memory};
use crate::tensor::piece::{PIECE_BYTES, Piece};

/// What [`Region::load`](super::Region::load) takes.
///
/// | Source | Result |
/// |---|---|
/// | [`Matrix`], `&`[`MatrixMut`] | The region's own elements |
/// | [`Transposed`](super::Transposed), in a [`Tile`] | The same, read through shared memory |
/// | [`PerColumn`], [`TableRow`], `&`[`TableRowMut`] | That vector, in each row |
/// | [`PerRow`] | In a [`Row`], one plain number. In a [`Tile`], each row's value in all its columns |
/// | [`DoubleWide`](super::DoubleWide), in a [`Strip`](super::Strip) | The even columns and the odd ones |
/// | [`TableRows`](super::TableRows), in a `Strip` | The table's row for each of the strip's |
/// | An `Option` of one of these | Zeros for `None` |
#[diagnostic::on_unimplemented(
    message = "a `{G}` cannot load `{Self}`",
    label = "load a `Matrix`, a `PerRow`, a `PerColumn`, a table's row, or an output by reference; `gather` reads a `View`"
)]
pub trait Load<G: Layout>: Sized {
    /// A register tile, or a plain number.
    type Loaded;

    /// Loads zeros, and touches no memory, unless `is_given`.
    #[doc(hidden)]
    #[track_caller]
    fn load(self, region: G, is_given: bool) -> Self::Loaded;

    #[doc(hidden)]
    #[track_caller]
    fn load_optional(source: Option<Self>, region: G) -> Self::Loaded;
}

/// What [`Region::store`](super::Region::store) takes, with values of type `V`.
///
/// | Target | Values |
/// |---|---|
/// | [`MatrixMut`]; [`TransposedMut`](super::TransposedMut) in a [`Tile`]; [`TableRowMut`] in a [`Row`] | A register tile, or a number for all elements |
/// | [`PerRowMut`] in a [`Row`] | A number |
/// | [`PerRowMut`] or [`PerColumnMut`] in a [`Tile`] | A reduction's result, of which the first column or row is stored |
/// | [`HalfWideMut`](super::HalfWideMut), [`DoubleWideMut`](super::DoubleWideMut) in a [`Strip`](super::Strip) | A register tile, or a tuple of two |
/// | [`TableRowsMut`](super::TableRowsMut) in a `Strip` | A register tile |
/// | An `Option` of one of these | The same. `None` stores nothing |
#[diagnostic::on_unimplemented(
    message = "a `{G}` cannot store `{V}` in `{Self}`",
    label = "store in an output such as `MatrixMut<T>`, by value; floats are stored from `f32`, and `cast` converts a tile"
)]
pub trait Store<G: Layout, V> {
    #[doc(hidden)]
    #[track_caller]
    fn store(self, region: G, values: V);
}

/// The elements of `T` that one instruction moves in this slot, when vectors have `vector` elements.
#[inline(always)]
fn piece_len<G: Layout, T>(slot: usize, vector: u32) -> usize {
    if slot >= G::SPEC.values as usize { 1 } else { vector.min(PIECE_BYTES / size_of::<T>() as u32) as usize }
}

/// Whether the kernel's form can have an element in this slot.
#[inline(always)]
fn is_used<G: Layout>(region: G, slot: usize) -> bool {
    slot < G::SPEC.values as usize || region.frame().is_skewed != 0
}

impl Rows {
    /// The address of a place. Columns are contiguous unless the kernel is in its strided form.
    #[inline(always)]
    fn address<G: Layout, T>(self, region: G, Place { row, col, .. }: Place) -> u64 {
        let col_bytes = if region.frame().vector > 1 { size_of::<T>() as u64 } else { self.strides_bytes[1] };
        let row_offset = u64::from(row).wrapping_mul(self.strides_bytes[0]);
        self.start.wrapping_add(row_offset).wrapping_add(u64::from(col).wrapping_mul(col_bytes))
    }

    /// The address of a slot, as an offset from its vector's, which then folds into the instruction.
    #[inline(always)]
    fn slot_address<G: Layout, T>(self, region: G, slot: usize) -> u64 {
        let within = if slot >= G::SPEC.values as usize { 0 } else { slot % region.frame().vector as usize };
        let vector = hint::unfolded(self.address::<G, T>(region, region.place(slot - within)));
        vector.wrapping_add((within * size_of::<T>()) as u64)
    }

    /// Whether all vectors of these rows are aligned, which in the skewed form the host checks only for a matrix.
    #[inline(always)]
    fn is_aligned<G: Layout, T>(self, region: G) -> bool {
        let piece_bytes = piece_len::<G, T>(0, region.frame().vector) * size_of::<T>();
        region.frame().is_skewed == 0 || self.slot_address::<G, T>(region, 0).is_multiple_of(piece_bytes as u64)
    }

    /// Loads each vector's bytes into the piece of its first slot.
    ///
    /// # Safety
    ///
    /// If `is_given`, every place that exists is readable. If `IS_ALIGNED` too, every vector is aligned.
    #[inline(always)]
    #[track_caller]
    unsafe fn load_pieces<G: Layout, T: Element, const IS_ALIGNED: bool>(
        self,
        region: G,
        is_given: bool,
    ) -> G::Registers<Piece> {
        let mut pieces = G::Registers::filled(Piece::default());
        for slot in 0..G::SLOTS {
            let len = piece_len::<G, T>(slot, region.frame().vector);
            if slot.is_multiple_of(len) && is_used(region, slot) {
                let (is_wanted, from) = (is_given & region.place(slot).exists, self.slot_address::<G, T>(region, slot));
                // SAFETY: the caller guarantees that the place is readable, and aligned if it says so.
                pieces.set(slot, unsafe {
                    if IS_ALIGNED {
                        Piece::load(is_wanted, from, (len * size_of::<T>()) as u32)
                    } else {
                        Piece::load_unaligned::<T>(is_wanted, from, len)
                    }
                });
            }
        }
        pieces
    }

    /// # Safety
    ///
    /// If `is_given`, every place that exists is readable. If `is_aligned` too, every vector is aligned.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn load<G: Layout, T: Element>(
        self,
        region: G,
        is_given: bool,
        is_aligned: bool,
    ) -> Values<G, T::Wide> {
        if const { G::IS_STRIP } {
            // SAFETY: the caller guarantees that the places are readable.
            return unsafe { self.load_strip::<G, T, 2>(region, is_given, None) }.0;
        }
        let vector = region.frame().vector;
        // SAFETY: the caller guarantees that the places are readable, and any single element is aligned.
        let pieces = unsafe {
            if is_aligned {
                self.load_pieces::<G, T, true>(region, is_given)
            } else {
                self.load_pieces::<G, T, false>(region, is_given)
            }
        };
        Values::from_fn(region, |slot| {
            let within = slot % piece_len::<G, T>(slot, vector);
            pieces.get(slot - within).get::<T>(within).to_wide()
        })
    }

    /// Stores in accesses of up to `access_len` elements.
    ///
    /// # Safety
    ///
    /// If `is_given`, every place that exists is writable, and accesses of that length are aligned.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn store<G: Layout, T: Element>(
        self,
        region: G,
        is_given: bool,
        access_len: u32,
        values: impl Broadcast<G, T::Wide>,
    ) {
        let mut piece = Piece::default();
        for slot in 0..G::SLOTS {
            let len = piece_len::<G, T>(slot, access_len);
            match (len, slot % len) {
                (1, _) => piece.put(0, T::from_wide(values.slot(slot))),
                (_, within) if within % 2 == 1 => {
                    piece.put_pair::<T>(within / 2, values.slot(slot - 1), values.slot(slot))
                }
                _ => {}
            }
            if (slot + 1).is_multiple_of(len) && is_used(region, slot) {
                let is_wanted = is_given & (region.frame().commits != 0) & region.place(slot).exists;
                let to = self.slot_address::<G, T>(region, slot + 1 - len);
                // SAFETY: the caller guarantees that the place is writable and aligned.
                unsafe { core::mem::take(&mut piece).store(is_wanted, to, (len * size_of::<T>()) as u32) };
            }
        }
    }
}

impl Picked {
    /// Whether the row can be accessed. It stops the kernel if not, unless its index may still be provisional.
    #[inline(always)]
    #[track_caller]
    fn check<G: Layout>(self, region: G, is_given: bool) -> bool {
        stop_if::<G>(is_given & (self.exists == 0) & (region.frame().commits != 0));
        is_given & (self.exists != 0)
    }
}

/// Implements [`Load`] for sources that consist of integers and pointers, of which zeros are valid and stand for `None`.
macro_rules! loads {
    ($([$($generics:tt)*] $region:ty, $source:ty => $loaded:ty, |$this:ident, $at:ident, $is_given:ident| $body:expr;)*) => {$(
        impl<$($generics)*, T: Element> Load<$region> for $source {
            type Loaded = $loaded;

            #[inline(always)]
            fn load(self, $at: $region, $is_given: bool) -> Self::Loaded {
                let $this = self;
                // SAFETY: the host has checked the source's shape against the output's, and a matrix's alignment.
                unsafe { $body }
            }

            #[inline(always)]
            fn load_optional(source: Option<Self>, region: $region) -> Self::Loaded {
                // SAFETY: the source has only integers and raw pointers. With no branch, loads stay in flight together.
                source.unwrap_or(unsafe { core::mem::zeroed() }).load(region, source.is_some())
            }
        }
    )*};
}
pub(super) use loads;

loads! {
    [G: Layout] G, Matrix<T> => Values<G, T::Wide>,
        |matrix, region, is_given| {
        let rows = matrix.0.rows(region.frame());
        let values = rows.load::<G, T>(region, is_given, true);
        if is_given {
            region.prefetch(rows.start, rows.strides_bytes[0], size_of::<T>() as u32);
        }
        values
    };
    [G: Layout] G, PerColumn<T> => Values<G, T::Wide>, |vector, region, is_given| {
        let row = Rows { start: vector.start as u64, strides_bytes: [0, size_of::<T>() as u64] };
        row.load::<G, T>(region, is_given, row.is_aligned::<G, T>(region) | !is_given)
    };
    [G: Layout] G, TableRow<T> => Values<G, T::Wide>, |picked, region, is_given| {
        let (is_given, row) = (picked.0.check(region, is_given), picked.0.row);
        row.load::<G, T>(region, is_given, row.is_aligned::<G, T>(region) | !is_given)
    };
    [const N: usize] Row<N>, PerRow<T> => T::Wide,
        |vector, row, is_given| memory::load_global_if(is_given, vector.start.wrapping_add(row.index() as usize)).to_wide();
    [const ROWS: usize, const COLS: usize, const N: usize] Tile<ROWS, COLS, N>, PerRow<T> => Values<Tile<ROWS, COLS, N>, T::Wide>,
        |vector, tile, is_given| {
            let mut values = Values::from_fn(tile, |_| Default::default());
            for slot in 0..N {
                let row = tile.place(slot).row;
                let from = vector.start.wrapping_add((tile.frame.flat_row + row) as usize);
                let exists = is_given & (tile.frame.index[3] + row < tile.rows);
                values.slots.set(slot, memory::load_global_if(exists, from).to_wide());
            }
            values
        };
}

/// Implements [`Load`] for a reference to an output, as for the input with the same fields.
macro_rules! reads {
    ($($output:ident $input:ident;)*) => {$(
        impl<G: Layout, T: Element> Load<G> for &$output<T> {
            type Loaded = Values<G, T::Wide>;

            #[inline(always)]
            fn load(self, region: G, is_given: bool) -> Self::Loaded {
                $input::<T>(self.0, core::marker::PhantomData).load(region, is_given)
            }

            #[inline(always)]
            fn load_optional(source: Option<Self>, region: G) -> Self::Loaded {
                Load::load_optional(source.map(|output| $input::<T>(output.0, core::marker::PhantomData)), region)
            }
        }
    )*};
}

reads! {
    MatrixMut Matrix;
    TableRowMut TableRow;
}

impl<G: Layout, S: Load<G>> Load<G> for Option<S> {
    type Loaded = S::Loaded;

    #[inline(always)]
    fn load(self, region: G, is_given: bool) -> Self::Loaded {
        S::load_optional(self.filter(|_| is_given), region)
    }

    #[inline(always)]
    fn load_optional(source: Option<Self>, region: G) -> Self::Loaded {
        S::load_optional(source.flatten(), region)
    }
}

impl<G: Layout, V, S: Store<G, V>> Store<G, V> for Option<S> {
    #[inline(always)]
    fn store(self, region: G, values: V) {
        if let Some(target) = self {
            target.store(region, values);
        }
    }
}

impl<G: Layout, T: Element, V: Broadcast<G, T::Wide>> Store<G, V> for MatrixMut<T> {
    #[inline(always)]
    fn store(self, region: G, values: V) {
        let rows = self.0.rows(region.frame());
        // SAFETY: the host has checked the shape and any alignment that the form needs, and each element has one place.
        unsafe {
            if const { G::IS_STRIP } {
                rows.store_strip::<G, T, 2>(region, None, |slot, _| values.slot(slot));
            } else {
                rows.store::<G, T>(region, true, region.frame().vector, values);
            }
        }
    }
}

impl<const N: usize, T: Element, V: Broadcast<Row<N>, T::Wide>> Store<Row<N>, V> for TableRowMut<T> {
    #[inline(always)]
    fn store(self, region: Row<N>, values: V) {
        let (exists, row) = (self.0.check(region, true), self.0.row);
        // SAFETY: the row is inside the table, to which no Rust reference points, and its alignment is tested here.
        unsafe {
            if row.is_aligned::<_, T>(region) {
                row.store::<_, T>(region, exists, region.frame().vector, values);
            } else {
                row.store::<_, T>(region, exists, 1, values);
            }
        }
    }
}

impl<const N: usize, T: Element> Store<Row<N>, T::Wide> for PerRowMut<T> {
    #[inline(always)]
    fn store(self, row: Row<N>, value: T::Wide) {
        let (is_wanted, to) = (row.leads() & (row.frame().commits != 0), self.0.start(row.frame().index));
        // SAFETY: the host has checked that each row has an element, and one thread leads the row.
        unsafe { memory::store_global_if(is_wanted, to as *mut T, T::from_wide(value)) }
    }
}

impl<const ROWS: usize, const COLS: usize, const N: usize, T: Element, V> Store<Tile<ROWS, COLS, N>, V> for PerRowMut<T>
where
    V: Broadcast<Tile<ROWS, COLS, N>, T::Wide>,
{
    #[inline(always)]
    fn store(self, tile: Tile<ROWS, COLS, N>, values: V) {
        let Rows { start, strides_bytes } = self.0.rows(&tile.frame);
        for slot in 0..N {
            let (place, is_first) = (tile.place(slot), tile.within(slot)[1] == 0);
            let to = start + u64::from(place.row) * strides_bytes[0] + u64::from(tile.numbers[1]) * strides_bytes[1];
            if slot.is_multiple_of(tile.frame.vector as usize) {
                // SAFETY: the host has checked that each row of each tile has an element, and one place is first in it.
                unsafe {
                    memory::store_global_if(place.exists & is_first, to as *mut T, T::from_wide(values.slot(slot)))
                };
            }
        }
    }
}

impl<const ROWS: usize, const COLS: usize, const N: usize, T: Element, V> Store<Tile<ROWS, COLS, N>, V>
    for PerColumnMut<T>
where
    V: Broadcast<Tile<ROWS, COLS, N>, T::Wide>,
{
    #[inline(always)]
    fn store(self, tile: Tile<ROWS, COLS, N>, values: V) {
        let [first, second, third, _] = tile.frame.index;
        let (start, vector) = (self.0.start([first, second, third, tile.numbers[0]]), tile.frame.vector as usize);
        for slot in 0..N {
            let place = tile.place(slot);
            // The later vectors of a thread lie below the first row in every thread.
            if slot / vector * vector * (Tile::<ROWS, COLS, N>::THREADS as usize) < COLS {
                let to = start + u64::from(place.col) * self.0.strides_bytes[4];
                // SAFETY: the host has checked that each column of each tile has an element, and one place is first in it.
                unsafe {
                    memory::store_global_if(
                        place.exists & (place.row == 0),
                        to as *mut T,
                        T::from_wide(values.slot(slot)),
                    );
                }
            }
        }
    }
}
