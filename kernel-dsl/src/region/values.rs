//! Register tiles: elementwise functions, comparisons and reductions.

use super::Region;
use super::frame::{Layout, Registers};
use super::row::Row;
use crate::element::{Element, Number};
use crate::instruction::note;
use crate::math::{self, for_each_unary};

/// A register tile: one `T` for each element of the region `G`, spread over the registers of its threads.
///
/// `T` is a [`Number`] or `bool`. The arithmetic, bitwise and shift operators work element by element, and either side
/// may be a plain number. Elements beyond the output's edge take no part in any result.
///
/// `a * b + c` rounds twice, and [`mul_add`](Self::mul_add) once. `/` is correctly rounded, and so takes several
/// instructions for each element: to divide by one number, multiply by its `recip()`.
pub struct Values<G: Layout, T: Copy = f32> {
    pub(super) region: G,
    pub(super) slots: G::Registers<T>,
}

impl<G: Layout, T: Copy> Clone for Values<G, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<G: Layout, T: Copy> Copy for Values<G, T> {}

/// A [`Values`], or one plain `T` that stands for all of its elements.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a `{T}` nor a register tile of them",
    label = "convert a tile with `.cast::<{T}>()`, and a number with `as {T}`"
)]
pub trait Broadcast<G: Layout, T: Copy>: Copy {
    #[doc(hidden)]
    const IS_UNIFORM: bool;
    #[doc(hidden)]
    fn slot(&self, slot: usize) -> T;
}

impl<G: Layout, T: Copy> Broadcast<G, T> for T {
    const IS_UNIFORM: bool = true;

    #[inline(always)]
    fn slot(&self, _: usize) -> T {
        *self
    }
}

impl<G: Layout, T: Copy> Broadcast<G, T> for Values<G, T> {
    const IS_UNIFORM: bool = false;

    #[inline(always)]
    fn slot(&self, slot: usize) -> T {
        self.slots.get(slot)
    }
}

impl<G: Layout, T: Copy> Values<G, T> {
    #[inline(always)]
    #[track_caller]
    pub(super) fn from_fn(region: G, mut each: impl FnMut(usize) -> T) -> Self {
        note::source_line();
        let mut slots = G::Registers::filled(each(0));
        for slot in 1..G::SLOTS {
            slots.set(slot, each(slot));
        }
        Self { region, slots }
    }

    /// Applies a function that cannot panic to every slot, beyond the edge too, which needs no branch.
    #[inline(always)]
    #[track_caller]
    pub(super) fn each<U: Copy>(self, f: impl Fn(T) -> U) -> Values<G, U> {
        Values::from_fn(self.region, |slot| f(self.slots.get(slot)))
    }

    /// As [`each`](Self::each), on pairs.
    #[inline(always)]
    #[track_caller]
    pub(super) fn each_with<U: Copy>(self, other: impl Broadcast<G, T>, f: impl Fn(T, T) -> U) -> Values<G, U> {
        Values::from_fn(self.region, |slot| f(self.slots.get(slot), other.slot(slot)))
    }

    /// Calls `f` with the number of each slot that is inside the output.
    #[inline(always)]
    #[track_caller]
    pub(super) fn from_existing(region: G, f: impl Fn(usize) -> T) -> Self
    where
        T: Default,
    {
        let outer = region.frame().state().in_closure.replace(1);
        let values = Self::from_fn(region, |slot| if region.place(slot).exists { f(slot) } else { T::default() });
        region.frame().state().in_closure.set(outer);
        values
    }

    /// Applies `f` to each element. It is not called beyond the output's edge.
    #[inline(always)]
    #[track_caller]
    pub fn map<U: Copy + Default>(self, f: impl Fn(T) -> U) -> Values<G, U> {
        Values::from_existing(self.region, |slot| f(self.slots.get(slot)))
    }

    /// Applies `f` to each element and its counterpart in `other`. It is not called beyond the output's edge.
    #[inline(always)]
    #[track_caller]
    pub fn zip<U: Copy, V: Copy + Default>(self, other: Values<G, U>, f: impl Fn(T, U) -> V) -> Values<G, V> {
        Values::from_existing(self.region, |slot| f(self.slots.get(slot), other.slots.get(slot)))
    }
}

macro_rules! comparisons {
    ($($name:ident $operator:tt),*) => {$(
        #[doc = concat!("`self ", stringify!($operator), " other`, for each element.")]
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, other: impl Broadcast<G, T>) -> Values<G, bool> {
            self.each_with(other, |a, b| a $operator b)
        }
    )*};
}

impl<G: Layout, T: Number> Values<G, T> {
    comparisons!(eq ==, ne !=, lt <, le <=, gt >, ge >=);

    /// Converts each element as `as` does.
    #[inline(always)]
    #[track_caller]
    pub fn cast<U: Number>(self) -> Values<G, U> {
        self.each(T::cast)
    }

    /// Each element as a tensor of `U` would hold it: `values.rounded_to::<bf16>()`. A narrow integer wraps.
    #[inline(always)]
    #[track_caller]
    pub fn rounded_to<U: Element<Wide = T>>(self) -> Self {
        self.each(|value| U::from_wide(value).to_wide())
    }

    /// The larger of each element and `other`, or NaN if either is NaN.
    #[inline(always)]
    #[track_caller]
    pub fn maximum(self, other: impl Broadcast<G, T>) -> Self {
        self.each_with(other, T::larger)
    }

    /// The smaller of each element and `other`, or NaN if either is NaN.
    #[inline(always)]
    #[track_caller]
    pub fn minimum(self, other: impl Broadcast<G, T>) -> Self {
        self.each_with(other, T::smaller)
    }

    /// Limits each element to the range from `low` to `high`. NaN stays NaN.
    #[inline(always)]
    #[track_caller]
    pub fn clamp(self, low: impl Broadcast<G, T>, high: impl Broadcast<G, T>) -> Self {
        self.maximum(low).minimum(high)
    }

    /// Reduces the whole region. `combine` must be associative and commutative, and `identity` must change nothing.
    ///
    /// The order is fixed by the shapes, the strides and the tensors' alignment, so a launch always gives the same bits.
    #[inline(always)]
    #[track_caller]
    pub fn reduce(self, identity: T, combine: impl Fn(T, T) -> T) -> T {
        let (region, vector) = (self.region, self.region.frame().vector as usize);
        region.frame().require_converged();
        note::source_line();
        let (mut own, mut of_vector) = (identity, identity);
        for slot in 0..G::SLOTS {
            let (is_end, value) = (slot >= G::SPEC.values as usize, self.slots.get(slot));
            of_vector = if is_end || slot.is_multiple_of(vector) { value } else { combine(of_vector, value) };
            if is_end || (slot + 1).is_multiple_of(vector) {
                own = core::hint::select_unpredictable(region.place(slot).exists, combine(own, of_vector), own);
            }
        }
        region.combine(own, identity, &combine)
    }

    /// The sum over the region.
    #[inline(always)]
    #[track_caller]
    pub fn sum(self) -> T {
        self.reduce(T::default(), T::plus)
    }

    /// The region's greatest value, or NaN if it has one.
    #[inline(always)]
    #[track_caller]
    pub fn max(self /* for the larger of two values, call `maximum` */) -> T {
        self.reduce(T::LEAST, T::larger)
    }

    /// The region's least value, or NaN if it has one.
    #[inline(always)]
    #[track_caller]
    pub fn min(self /* for the smaller of two values, call `minimum` */) -> T {
        self.reduce(T::GREATEST, T::smaller)
    }
}

impl<G: Layout> Values<G, bool> {
    /// `if_true` where the mask holds, and `if_false` elsewhere.
    #[inline(always)]
    #[track_caller]
    pub fn select<T: Number>(self, if_true: impl Broadcast<G, T>, if_false: impl Broadcast<G, T>) -> Values<G, T> {
        Values::from_fn(self.region, |slot| if self.slots.get(slot) { if_true.slot(slot) } else { if_false.slot(slot) })
    }

    /// 1 where the mask holds, and 0 elsewhere.
    #[inline(always)]
    #[track_caller]
    pub fn cast<U: Number>(self) -> Values<G, U> {
        self.each(u32::from).cast()
    }

    /// The number of the region's elements for which the mask holds.
    #[inline(always)]
    #[track_caller]
    pub fn count(self) -> u32 {
        self.each(u32::from).sum()
    }
}

macro_rules! functions {
    ($($name:ident)*) => {$(
        #[doc = concat!("[`math::", stringify!($name), "`] of each element.")]
        #[inline(always)]
        #[track_caller]
        pub fn $name(self) -> Self {
            self.each(math::$name)
        }
    )*};
}

impl<G: Layout> Values<G> {
    for_each_unary!(functions);

    /// Each element's magnitude.
    #[inline(always)]
    #[track_caller]
    pub fn abs(self) -> Self {
        self.each(f32::abs)
    }

    /// 1 over each element.
    #[inline(always)]
    #[track_caller]
    pub fn recip(self) -> Self {
        self.each(f32::recip)
    }

    /// Whether each element is NaN.
    #[inline(always)]
    #[track_caller]
    pub fn is_nan(self) -> Values<G, bool> {
        self.each(f32::is_nan)
    }

    /// [`math::powf`] of each element.
    #[inline(always)]
    #[track_caller]
    pub fn powf(self, power: impl Broadcast<G, f32>) -> Self {
        self.each_with(power, math::powf)
    }

    /// [`math::powi`] of each element.
    #[inline(always)]
    #[track_caller]
    pub fn powi(self, power: i32) -> Self {
        self.each(|value| math::powi(value, power))
    }

    /// `self * factor + term`, with one rounding.
    #[inline(always)]
    #[track_caller]
    pub fn mul_add(self, factor: impl Broadcast<G, f32>, term: impl Broadcast<G, f32>) -> Self {
        Self::from_fn(self.region, |slot| math::fma(self.slots.get(slot), factor.slot(slot), term.slot(slot)))
    }
}

impl<const N: usize, T: Number> Values<Row<N>, T> {
    /// The first column that holds the row's greatest value, or its first NaN. It takes two reductions.
    #[inline(always)]
    #[track_caller]
    pub fn argmax(self) -> u32 {
        self.first_of(self.max())
    }

    /// As [`argmax`](Self::argmax), for the least value.
    #[inline(always)]
    #[track_caller]
    pub fn argmin(self) -> u32 {
        self.first_of(self.min())
    }

    #[inline(always)]
    #[track_caller]
    fn first_of(self, extreme: T) -> u32 {
        (self.eq(extreme) | self.ne(self)).select(self.region.columns(), u32::MAX).min()
    }
}

impl<const N: usize> Values<Row<N>> {
    /// The row's mean.
    #[inline(always)]
    #[track_caller]
    pub fn mean(self) -> f32 {
        self.sum() / self.region.frame().cols as f32
    }
}
