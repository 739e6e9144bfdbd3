//! Gathers, scatters and atomics at a register tile of indices.

use super::frame::{Layout, Registers};
use super::values::{Broadcast, Values};
use crate::element::Element;
use crate::instruction::system;
use crate::view::{OUT_OF_BOUNDS, View};

/// An integer that can be an index. A negative one is out of bounds.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer", label = "convert a tile with `.cast::<u32>()`")]
pub trait Integer: Copy {
    /// The value, or `u32::MAX` if no axis is that long.
    #[doc(hidden)]
    fn position(self) -> u32;
}

/// The index along one axis: a plain [`Integer`], or a register tile of them.
pub trait Index<G: Layout> {
    const IS_UNIFORM: bool;
    fn at(&self, slot: usize) -> u32;
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Integer for $type {
            #[inline(always)]
            fn position(self) -> u32 {
                u32::try_from(self).unwrap_or(u32::MAX)
            }
        }
    )*};
}

integers!(i32 i64 u32 u64 usize);

impl<G: Layout, I: Integer> Index<G> for I {
    const IS_UNIFORM: bool = true;

    #[inline(always)]
    fn at(&self, _: usize) -> u32 {
        self.position()
    }
}

impl<G: Layout, I: Integer> Index<G> for Values<G, I> {
    const IS_UNIFORM: bool = false;

    #[inline(always)]
    fn at(&self, slot: usize) -> u32 {
        self.slots.get(slot).position()
    }
}

/// The indices into a tensor of `RANK` axes: one index, or a tuple with one for each axis. Each is a plain [`Integer`]
/// or a register tile of them, as in `(row.index(), columns)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not index a tensor of {RANK} axes",
    label = "give an integer or a tile of integers, and for several axes a tuple with one for each"
)]
pub trait Indices<G: Layout, const RANK: usize> {
    #[doc(hidden)]
    const IS_UNIFORM: bool;
    #[doc(hidden)]
    fn at(&self, slot: usize) -> [u32; RANK];
}

impl<G: Layout, I: Index<G>> Indices<G, 1> for I {
    const IS_UNIFORM: bool = I::IS_UNIFORM;

    #[inline(always)]
    fn at(&self, slot: usize) -> [u32; 1] {
        [Index::at(self, slot)]
    }
}

macro_rules! tuples {
    ($($rank:literal: $($name:ident $axis:tt)*;)*) => {$(
        impl<G: Layout, $($name: Index<G>),*> Indices<G, $rank> for ($($name,)*) {
            const IS_UNIFORM: bool = $($name::IS_UNIFORM)&&*;

            #[inline(always)]
            fn at(&self, slot: usize) -> [u32; $rank] {
                [$(Index::at(&self.$axis, slot)),*]
            }
        }
    )*};
}

tuples! {
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
}

/// Stops the kernel for a bad index. A strip gives no message, as any call would make ptxas serialise the wgmmas.
#[inline(always)]
#[track_caller]
pub(super) fn stop_if<G: Layout>(is_outside: bool) {
    if const { G::IS_STRIP } { system::trap_if(is_outside) } else { system::fail_if(is_outside, OUT_OF_BOUNDS) }
}

/// Each slot's address in `view`, and whether to access it. If `is_single`, the region makes only one access.
///
/// An index out of bounds stops the kernel, unless it may still be provisional.
#[inline(always)]
#[track_caller]
pub(super) fn locate<G: Layout, T: Element, const RANK: usize>(
    region: G,
    view: View<T, RANK>,
    indices: &impl Indices<G, RANK>,
    is_single: bool,
) -> G::Registers<(*mut T, bool)> {
    region.frame().require_converged();
    let mut any_outside = false;
    let located = Values::from_fn(region, |slot| {
        let (at, is_inside) = view.locate(indices.at(slot));
        let is_wanted = if is_single { (slot == 0) & region.leads() } else { region.place(slot).exists };
        any_outside |= is_wanted & !is_inside;
        (at, is_wanted & is_inside)
    });
    stop_if::<G>(any_outside & (region.frame().commits != 0));
    located.slots
}

/// Whether the indices and the value of a write are the same for every element.
#[inline(always)]
pub(super) fn are_uniform<G: Layout, U: Copy, const RANK: usize, I: Indices<G, RANK>, V: Broadcast<G, U>>(
    _: &I,
    _: &V,
) -> bool {
    I::IS_UNIFORM && V::IS_UNIFORM
}
