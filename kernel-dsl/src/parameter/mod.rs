//! What a kernel can take, and how it travels from the host.

mod kind;
mod words;

pub use kind::{Access, Extent, Indirection, Kind};
pub use words::Format;
pub(crate) use words::{CONSTANT_LINE_BYTES, Deferred};
#[doc(hidden)]
pub use words::{OutputLayout, Reader, Words, Writer, measure};

use crate::data::{Data, Schema};
use crate::descriptor::TileSpec;
use crate::element::Element;

/// A type that a kernel can take.
///
/// # Safety
///
/// Only this crate implements it: `read` takes exactly the words that the runtime writes for `KIND`.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    label = "use a number, a `bool`, a struct with `#[derive(Parameter)]`, or a tensor type such as `Matrix<T>` or `&[T]`"
)]
pub unsafe trait Parameter: Sized {
    /// This type as a value.
    const KIND: Kind;

    /// # Safety
    ///
    /// The next words must be those that the runtime writes for [`Self::KIND`].
    #[doc(hidden)]
    unsafe fn read(words: &mut Reader<'_>) -> Self;
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
#[diagnostic::do_not_recommend]
unsafe impl<T: Data> Parameter for T {
    const KIND: Kind = match T::SCHEMA {
        Schema::Number(dtype) => Kind::Scalar(dtype),
        Schema::Flag => Kind::Flag,
        _ => Kind::Data(&T::SCHEMA),
    };

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        words.data()
    }
}

/// A tensor parameter that a launch may leave out, if the kernel takes an `Option` of it.
///
/// # Safety
///
/// Only this crate implements it: the parameter's first word is an address, which is 0 only if it is left out.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be optional", label = "only strided tensors and vectors can")]
pub unsafe trait Optional: Parameter {
    /// The type of the tensor's elements.
    type Element: Element;
}

// SAFETY: the runtime writes a tensor's words, or as many zeros.
unsafe impl<P: Optional> Parameter for Option<P> {
    const KIND: Kind = Kind::Optional(&P::KIND);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let is_given = words.clone().word() != 0;
        // SAFETY: the caller's contract covers the words, and a value made of zeros is dropped unused.
        is_given.then_some(unsafe { P::read(words) })
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<T: Element> Parameter for &[T] {
    const KIND: Kind = Kind::Slice(T::DTYPE);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (start, len) = words.slice();
        // SAFETY: the runtime passes a live, contiguous tensor that no written argument overlaps, and never null.
        unsafe { core::slice::from_raw_parts(start, len) }
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<T: Element> Parameter for $pointer {
            const KIND: Kind = Kind::Pointer(T::DTYPE);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                words.word() as Self
            }
        }
    )*};
}

pointers!(*const T, *mut T);

/// A tuple of up to 12 [`Parameter`]s.
///
/// # Safety
///
/// Only this crate implements it: `read` takes exactly the words that the runtime writes for `KINDS`.
pub unsafe trait Parameters: Sized {
    /// The [`Kind`] of each field.
    const KINDS: &'static [Kind];

    /// # Safety
    ///
    /// The next words must be those that the runtime writes for [`Self::KINDS`].
    #[doc(hidden)]
    unsafe fn read(words: &mut Reader<'_>) -> Self;
}

/// Calls a macro once for each length of tuple, with a type name and a second name for each field.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $crate::for_each_tuple!($apply: A A2 B B2 C C2 D D2 E E2 F F2 G G2 H H2 I I2 J J2 K K2 L L2);
    };
    ($apply:ident:) => {
        $apply!();
    };
    ($apply:ident: $first:ident $second:ident $($rest:ident)*) => {
        $apply!($first $second $($rest)*);
        $crate::for_each_tuple!($apply: $($rest)*);
    };
}

macro_rules! tuple {
    ($($name:ident $unused:ident)*) => {
        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<$($name: Parameter),*> Parameters for ($($name,)*) {
            const KINDS: &'static [Kind] = &[$($name::KIND),*];

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple reads nothing")]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                // SAFETY: the caller's contract covers each field.
                ($(unsafe { $name::read(words) },)*)
            }
        }
    };
}

for_each_tuple!(tuple);

/// A kernel's first parameter, made on the device.
///
/// # Safety
///
/// `enter` reads exactly the words of `KINDS`.
#[doc(hidden)]
pub unsafe trait Context {
    const TILE: Option<TileSpec> = None;
    /// The parameters that the runtime passes for the context, ahead of the kernel's arguments.
    const KINDS: &'static [Kind] = &[];

    /// # Safety
    ///
    /// Every thread calls it once, before anything else. `kinds` describes the kernel's other parameters.
    unsafe fn enter(words: &mut Reader<'_>, kinds: &[Kind]) -> Self;
}
