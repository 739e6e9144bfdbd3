//! Safe kernels over rows and 2-D tiles, written on whole tiles of registers.
//!
//! A kernel whose first parameter is a [`Row`] or a [`Tile`] runs once for each such *region* of its output, on a group
//! of threads that the launch chooses. It loads [`Values`], computes with operators and reductions, and stores them.
//!
//! ```
//! use tilewright_dsl::prelude::*;
//!
//! /// Scales each row to a length of 1.
//! #[kernel(for T in [bf16, f32])]
//! pub fn normalise<T: Float>(row: Row, x: Matrix<T>, y: MatrixMut<T>) {
//!     let values = row.load(x);
//!     row.store(y, values * (values * values).sum().rsqrt());
//! }
//! ```
//!
//! Loads and stores are masked at the edges, and take any strides. Each kernel is compiled in several
//! [`Form`](crate::descriptor::Form)s, and a launch takes the one with 16-byte accesses if its tensors allow it.

mod access;
mod division;
mod frame;
mod indexed;
mod lines;
mod operators;
mod passes;
mod row;
mod strip;
mod strip_rows;
mod strip_tensors;
mod tensors;
mod tile;
mod transpose;
mod values;

pub use self::access::{Load, Store};
#[doc(hidden)]
pub use self::division::{Division, MAX_CLUSTER_BLOCKS, MAX_ROW_THREADS, vector_len};
use self::frame::Registers;
#[doc(hidden)]
pub use self::frame::{Layout, enter};
pub use self::indexed::{Indices, Integer};
pub use self::lines::{Lines, Planar};
pub use self::row::Row;
pub use self::strip::Strip;
pub use self::strip_tensors::{DoubleWide, DoubleWideMut, HalfWideMut, TableRows, TableRowsMut};
pub use self::tensors::{Matrix, MatrixMut, PerColumnMut, PerRowMut, Table, TableMut, TableRow, TableRowMut};
pub use self::tile::Tile;
pub use self::transpose::{Transposed, TransposedMut};
pub use self::values::{Broadcast, Values};
use crate::element::{Element, Number};
use crate::instruction::{atomic, hint, memory};
use crate::view::{Atomics, Scatter, View};

/// Makes a write for each slot. It is a macro because a closure would hide the author's line from the simulator.
macro_rules! update {
    ($region:ident, $view:expr, $indices:ident, $values:ident, |$is_wanted:ident, $at:ident, $value:ident| $write:expr) => {{
        let is_single = indexed::are_uniform::<Self, _, RANK, _, _>(&$indices, &$values);
        let located = indexed::locate($region, $view, &$indices, is_single);
        for slot in 0..Self::SLOTS {
            let (($at, is_wanted), $value) = (located.get(slot), $values.slot(slot));
            let $is_wanted = is_wanted & ($region.frame().commits != 0);
            if slot == 0 || !is_single {
                // SAFETY: `locate` marks only elements inside the tensor, to which no Rust reference points.
                unsafe { $write };
            }
        }
    }};
}

/// The part of the output that one group of threads owns: a [`Row`], a [`Tile`], or in a GEMM's epilogue a [`Strip`].
///
/// The output is the kernel's first [`MatrixMut`] or [`TransposedMut`], or failing that its first [`Matrix`] or
/// [`Transposed`]. Its last axis holds the columns. Every number in such a kernel that is not part of a [`Values`] is
/// the same in all of the group's threads, so ordinary branches and loops on it are safe.
pub trait Region: Layout {
    /// The number of columns in the whole output.
    #[inline(always)]
    fn width(self) -> u32 {
        self.frame().cols
    }

    /// Each element's column in the output.
    #[inline(always)]
    fn columns(self) -> Values<Self, u32> {
        Values::from_fn(self, |slot| self.place(slot).col)
    }

    /// Each element's row in the output, counted over all leading axes.
    #[inline(always)]
    fn rows(self) -> Values<Self, u32> {
        Values::from_fn(self, |slot| self.frame().flat_row + self.place(slot).row)
    }

    /// Gives the kernel's aligned form at most `COUNT` registers a thread, so that more of its blocks share an SM. A
    /// spill costs more than that gains, and `tilewright inspect` shows whether there is one.
    #[inline(always)]
    fn limit_registers<const COUNT: u32>(self) {
        if self.frame().vector > 1 && self.frame().is_skewed == 0 {
            hint::limit_registers::<COUNT>();
        }
    }

    /// The same value in every element.
    #[inline(always)]
    fn splat<T: Copy>(self, value: T) -> Values<Self, T> {
        Values::from_fn(self, |_| value)
    }

    /// Loads this region's part of `source`, widened to the type that registers hold. [`Load`] lists the sources.
    #[inline(always)]
    #[track_caller]
    fn load<S: Load<Self>>(self, source: S) -> S::Loaded {
        self.frame().require_converged();
        source.load(self, true)
    }

    /// Stores `values` in this region's part of `target`, rounded to its type. [`Store`] lists the targets.
    #[inline(always)]
    #[track_caller]
    fn store<V, S: Store<Self, V>>(self, target: S, values: V) {
        self.frame().require_converged();
        target.store(self, values);
    }

    /// Loads the element of `source` at each of `indices`. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    fn gather<T: Element, const RANK: usize>(
        self,
        source: View<T, RANK>,
        indices: impl Indices<Self, RANK>,
    ) -> Values<Self, T::Wide> {
        let (located, mut values) = (indexed::locate(self, source, &indices, false), self.splat(Default::default()));
        for slot in 0..Self::SLOTS {
            let (at, is_wanted) = located.get(slot);
            // SAFETY: `locate` marks only elements inside the tensor.
            values.slots.set(slot, unsafe { memory::load_global_if(is_wanted, at) }.to_wide());
        }
        values
    }

    /// Stores each of `values` in `target` at its index. An index out of bounds stops the kernel.
    ///
    /// If the indices and the value are all plain numbers, the region makes one store. The atomics do likewise.
    #[inline(always)]
    #[track_caller]
    fn scatter<T: Element, const RANK: usize, V: Broadcast<Self, T::Wide>>(
        self,
        target: Scatter<T, RANK>,
        indices: impl Indices<Self, RANK>,
        values: V,
    ) {
        update!(self, *target, indices, values, |is_wanted, at, value| memory::store_global_if(
            is_wanted,
            at,
            T::from_wide(value)
        ));
    }

    /// Adds each of `values` to the element of `target` at its index. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    fn atomic_add<T: Number, const RANK: usize>(
        self,
        target: Atomics<T, RANK>,
        indices: impl Indices<Self, RANK>,
        values: impl Broadcast<Self, T>,
    ) {
        update!(self, target.view, indices, values, |is_wanted, at, value| atomic::add_if(is_wanted, at, value));
    }

    /// As [`atomic_add`](Self::atomic_add), for the maximum. Floats compare as `total_cmp` does.
    #[inline(always)]
    #[track_caller]
    fn atomic_max<T: Number, const RANK: usize>(
        self,
        target: Atomics<T, RANK>,
        indices: impl Indices<Self, RANK>,
        values: impl Broadcast<Self, T>,
    ) {
        update!(self, target.view, indices, values, |is_wanted, at, value| atomic::max_if(is_wanted, at, value));
    }

    /// As [`atomic_add`](Self::atomic_add), for the minimum. Floats compare as `total_cmp` does.
    #[inline(always)]
    #[track_caller]
    fn atomic_min<T: Number, const RANK: usize>(
        self,
        target: Atomics<T, RANK>,
        indices: impl Indices<Self, RANK>,
        values: impl Broadcast<Self, T>,
    ) {
        update!(self, target.view, indices, values, |is_wanted, at, value| atomic::min_if(is_wanted, at, value));
    }
}

impl<G: Layout> Region for G {}
