//! The tensor parameters whose shapes follow the output's.

use core::marker::PhantomData;

use super::frame::Frame;
use super::indexed::Integer;
use crate::element::Element;
use crate::parameter::{Access, Extent, Kind, Optional, Parameter, Reader};

/// A tensor's address, and its strides along the output's four leading axes and its columns.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub address: u64,
    pub strides_bytes: [u64; 5],
}

impl Strided {
    #[inline(always)]
    pub fn read(words: &mut Reader<'_>) -> Self {
        Self {
            address: words.word(),
            strides_bytes: [words.word(), words.word(), words.word(), words.word(), words.word()],
        }
    }

    /// The address of column 0 in the row at `index`.
    #[inline(always)]
    pub fn start(&self, index: [u32; 4]) -> u64 {
        (0..4).fold(self.address, |start, axis| start + u64::from(index[axis]) * self.strides_bytes[axis])
    }

    /// The rows of a region. The host has checked that their vectors are aligned.
    #[inline(always)]
    pub fn rows(&self, frame: &Frame) -> Rows {
        Rows { start: self.start(frame.index), strides_bytes: [self.strides_bytes[3], self.strides_bytes[4]] }
    }
}

/// A region's first row in some tensor, and the strides between rows and between columns.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub start: u64,
    pub strides_bytes: [u64; 2],
}

macro_rules! tensors {
    ($($(#[$attribute:meta])* $name:ident($inner:ident) $extent:ident $access:ident;)*) => {$(
        $(#[$attribute])*
        pub struct $name<T>(pub(super) $inner, pub(super) PhantomData<*const T>);

        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<T: Element> Parameter for $name<T> {
            const KIND: Kind = Kind::Tensor(T::DTYPE, Extent::$extent, Access::$access);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                Self($inner::read(words), PhantomData)
            }
        }

        // SAFETY: the first word is the address.
        unsafe impl<T: Element> Optional for $name<T> {
            type Element = T;
        }
    )*};
}
pub(super) use tensors;

tensors! {
    /// An input with the output's shape, or one that broadcasts to it as in NumPy. It may have any strides.
    #[derive(Clone, Copy)]
    Matrix(Strided) Matrix Read;
    /// An output, of which each region owns its own part. A store uses it up, and `load(&y)` reads it first.
    MatrixMut(Strided) Matrix Write;
    /// An output with a value for each row of each region. Under a [`Row`](super::Row) it has the output's leading
    /// axes. Under a [`Tile`](super::Tile) it has one more axis, for the tiles across.
    PerRowMut(Strided) PerRow Write;
    /// An output with a value for each column of each [`Tile`](super::Tile): it has the output's shape, but with one row
    /// for each row of tiles.
    PerColumnMut(Strided) PerColumn Write;
    /// A matrix with any number of rows, each as long as the output's, from which a region picks rows by index.
    #[derive(Clone, Copy)]
    Table(Listed) Table Read;
    /// A [`Table`] whose rows a [`Row`](super::Row) or a [`Strip`](super::Strip) writes. Each row must have one owner: if
    /// two regions touch a row and one writes it, a GPU keeps either's values, and the simulator reports the race.
    #[derive(Clone, Copy)]
    TableMut(Listed) Table Write;
}

/// The rows of a table.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub first: Rows,
    pub count: u32,
}

impl Listed {
    #[inline(always)]
    fn read(words: &mut Reader<'_>) -> Self {
        let (start, count) = (words.word(), words.word() as u32);
        Self { first: Rows { start, strides_bytes: [words.word(), words.word()] }, count }
    }

    #[inline(always)]
    fn pick(self, index: u32) -> Picked {
        let Rows { start, strides_bytes: [row_bytes, col_bytes] } = self.first;
        let start = start.wrapping_add(u64::from(index).wrapping_mul(row_bytes));
        Picked { row: Rows { start, strides_bytes: [0, col_bytes] }, exists: (index < self.count).into() }
    }
}

/// One row of a table, and 1 if the table has it.
#[derive(Clone, Copy)]
pub(super) struct Picked {
    pub row: Rows,
    pub exists: u32,
}

/// A row of a [`Table`], to load. A [`Tile`](super::Tile) gets it in each of its rows.
#[derive(Clone, Copy)]
pub struct TableRow<T>(pub(super) Picked, pub(super) PhantomData<*const T>);

/// A row of a [`TableMut`], to store. `load(&row)` reads it first.
pub struct TableRowMut<T>(pub(super) Picked, pub(super) PhantomData<*const T>);

macro_rules! tables {
    ($($table:ident $row:ident;)*) => {$(
        impl<T: Element> $table<T> {
            /// The number of rows.
            #[inline(always)]
            pub fn rows(self) -> u32 {
                self.0.count
            }

            /// The row at `index`. If the table has none there, using it stops the kernel.
            #[inline(always)]
            pub fn row(self, index: impl Integer) -> $row<T> {
                $row(self.0.pick(index.position()), PhantomData)
            }

            /// The row at `index`, if there is one. Loading `None` gives zeros, and storing to it does nothing.
            #[inline(always)]
            pub fn get(self, index: impl Integer) -> Option<$row<T>> {
                let picked = self.0.pick(index.position());
                (picked.exists != 0).then_some($row(Picked { exists: 1, ..picked }, PhantomData))
            }
        }
    )*};
}

tables! {
    Table TableRow;
    TableMut TableRowMut;
}
