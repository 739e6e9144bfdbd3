//! Reductions along one axis of a region that has several rows.

use super::frame::Layout;
use super::values::Values;
use crate::element::Number;

/// The lines that a reduction combines the elements of.
#[derive(Clone, Copy)]
pub enum Axis {
    Row,
    Column,
}

/// A region of several rows: a [`Tile`](super::Tile) or a [`Strip`](super::Strip).
pub trait Planar: Layout {
    /// Gives each slot the combination of the elements in its line that exist.
    #[doc(hidden)]
    #[track_caller]
    fn combine_lines<T: Number>(
        &self,
        axis: Axis,
        slots: Self::Registers<T>,
        identity: T,
        combine: &impl Fn(T, T) -> T,
    ) -> Self::Registers<T>;
}

/// A tile's or a strip's values, about to be reduced along one axis. Each result fills its whole row or column, as a broadcast.
#[derive(Clone, Copy)]
pub struct Lines<G: Layout, T: Copy> {
    values: Values<G, T>,
    axis: Axis,
}

impl<G: Planar, T: Number> Values<G, T> {
    /// The rows, to reduce each: `values.each_row().max()`.
    #[inline(always)]
    pub fn each_row(self) -> Lines<G, T> {
        Lines { values: self, axis: Axis::Row }
    }

    /// The columns, to reduce each: `values.each_column().sum()`.
    #[inline(always)]
    pub fn each_column(self) -> Lines<G, T> {
        Lines { values: self, axis: Axis::Column }
    }
}

impl<G: Planar, T: Number> Lines<G, T> {
    /// Reduces each line, as [`Values::reduce`] does a whole region.
    #[inline(always)]
    #[track_caller]
    pub fn reduce(self, identity: T, combine: impl Fn(T, T) -> T) -> Values<G, T> {
        let Self { values: Values { region, slots }, axis } = self;
        region.frame().require_converged();
        Values { region, slots: region.combine_lines(axis, slots, identity, &combine) }
    }

    /// Each line's sum.
    #[inline(always)]
    #[track_caller]
    pub fn sum(self) -> Values<G, T> {
        self.reduce(T::default(), T::plus)
    }

    /// Each line's greatest value, or NaN if it has one.
    #[inline(always)]
    #[track_caller]
    pub fn max(self) -> Values<G, T> {
        self.reduce(T::LEAST, T::larger)
    }

    /// Each line's least value, or NaN if it has one.
    #[inline(always)]
    #[track_caller]
    pub fn min(self) -> Values<G, T> {
        self.reduce(T::GREATEST, T::smaller)
    }
}
