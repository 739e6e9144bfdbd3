//! What the host may pass for each type of kernel parameter.

use std::fmt;

use tilewright_dsl::chain::{Panels, PanelsMut, Sequences};
use tilewright_dsl::data::{Data, Scalar};
use tilewright_dsl::epilogue::{AbsMax, PerColumn, PerRow, Scale, Spread};
use tilewright_dsl::parameter::Optional;
use tilewright_dsl::region::{
    DoubleWide, DoubleWideMut, HalfWideMut, Matrix, MatrixMut, PerColumnMut, PerRowMut, Table, TableMut, Transposed,
    TransposedMut,
};
use tilewright_dsl::tile::{Gathered, Im2col, Lhs, Output, Rhs};
use tilewright_dsl::view::{Atomics, Scatter, View};
use tilewright_dsl::{DisjointSlice, Packed, Plain};

use super::indirect::IndirectMatrix;
use crate::device::{Any, Tensor};
use crate::{Element, bf16, e4m3, e5m2, f16};

pub(crate) const MAX_ARGUMENTS: usize = 12;
/// The limit on a `Packed` parameter: the size of an `Output`, for which every parameter slot has room.
const MAX_PACKED_BYTES: usize = 176;

/// An argument without its type. Only this crate can make one, which seals the traits below.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Word(u64),
    Halves(&'a [u32]),
    Data(&'a dyn Fields),
    Tensor(&'a Tensor),
    Indirect(&'a IndirectMatrix),
    Absent,
}

/// A [`Data`] value of any type.
pub trait Fields: Sync {
    fn write(&self, put: &mut dyn FnMut(u32));
}

impl<T: Data> Fields for T {
    fn write(&self, put: &mut dyn FnMut(u32)) {
        Data::write(self, put);
    }
}

impl fmt::Debug for dyn Fields + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        self.write(&mut |half| _ = list.entry(&half));
        list.finish()
    }
}

impl<'a, T> From<&'a Tensor<T>> for Value<'a> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        Self::Tensor(tensor.as_any())
    }
}

impl<'a, T> From<Option<&'a Tensor<T>>> for Value<'a> {
    fn from(tensor: Option<&'a Tensor<T>>) -> Self {
        tensor.map_or(Self::Absent, Self::from)
    }
}

/// A tuple's arguments, padded with `Absent`.
pub(crate) type Values<'a> = [Value<'a>; MAX_ARGUMENTS];

/// What can be passed for a kernel parameter of type `P`.
///
/// | Parameter | Argument |
/// |---|---|
/// | a number, a `bool` | that value |
/// | a type with `#[derive(Parameter)]`, an array | a reference to it |
/// | `Matrix<T>`, `MatrixMut<T>`, `Table<T>`, `View<T, _>` and the like | a `&Tensor<T>` with any strides |
/// | an `Option` of one of those, or of `PerRow<T>` or `PerColumn<T>` | an `Option<&Tensor<T>>` |
/// | `&[T]`, `DisjointSlice<T>` | a row-major `&Tensor<T>` of any shape |
/// | `*const T`, `*mut T` | any `&Tensor<T>`, which stands for its first element, or an `Option` of one, for null |
/// | `Packed<T>` | a `&T` |
/// | `Panels<T>`, `PanelsMut<_, T>` | a matrix `&Tensor<T>`, with contiguous, 16-byte aligned rows |
/// | `Sequences` | an `Option<&Tensor<i32>>` of offsets |
/// | `Lhs<T, _>`, `Rhs<T, _>` | a matrix `&Tensor<T>` in that layout, with 16-byte aligned rows or columns |
/// | `Gathered<_>`, `Im2col<T>` | a reference to what [`Tensor::gather_rows`] or [`Tensor::im2col`] returns |
/// | `Output` | a matrix `&Tensor` of `f32`, `f16`, `bf16`, `e4m3` or `e5m2`, with any strides |
/// | `Spread` | a `&Tensor` of `f32`, `f16` or `bf16` that broadcasts to the output, or an `Option<&Tensor>` |
/// | `PerRow<T>`, `PerColumn<T>` | a row-major `&Tensor<T>` with a value for each row or column of the output |
/// | `Scale` | a `&Tensor<f32>` of one element, or an `Option` of one |
/// | `AbsMax` | a `&Tensor<f32>` of one element |
///
/// A matrix may have a leading batch axis. An untyped `&Tensor` can replace any of these tensors; its element type is
/// then checked at the launch. A `Spread` is a broadcast operand, such as a bias.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel parameter of type `{P}`",
    label = "pass a number of exactly the parameter's type, a reference to a struct, or a `&Tensor` of its element type"
)]
pub trait Argument<'a, P> {
    #[doc(hidden)]
    fn value(self) -> Value<'a>;
}

#[diagnostic::do_not_recommend]
impl<'a, T: Scalar> Argument<'a, T> for T {
    fn value(self) -> Value<'a> {
        Value::Word(self.word())
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Data> Argument<'a, T> for &'a T {
    fn value(self) -> Value<'a> {
        Value::Data(self)
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Element, P: Optional<Element = T>> Argument<'a, Option<P>> for Option<&'a Tensor<T>> {
    fn value(self) -> Value<'a> {
        self.into()
    }
}

impl<'a> Argument<'a, Scale> for Option<&'a Tensor<f32>> {
    fn value(self) -> Value<'a> {
        self.map_or(Value::Absent, |scale| Value::Tensor(scale.as_any()))
    }
}

impl<'a> Argument<'a, Sequences> for Option<&'a Tensor<i32>> {
    fn value(self) -> Value<'a> {
        self.into()
    }
}

impl<'a> Argument<'a, Spread> for Option<&'a Tensor> {
    fn value(self) -> Value<'a> {
        self.map_or(Value::Absent, Value::Tensor)
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Element> Argument<'a, *const T> for Option<&'a Tensor<T>> {
    fn value(self) -> Value<'a> {
        self.map_or(Value::Absent, |tensor| Value::Tensor(tensor.as_any()))
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Element> Argument<'a, *mut T> for Option<&'a Tensor<T>> {
    fn value(self) -> Value<'a> {
        Argument::<*const T>::value(self)
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Plain> Argument<'a, Packed<T>> for &'a T {
    fn value(self) -> Value<'a> {
        const { assert!(size_of::<T>() <= MAX_PACKED_BYTES, "a `Packed` parameter has at most 176 bytes") };
        Value::Halves(self.as_halves())
    }
}

impl<'a, M> Argument<'a, Gathered<M>> for &'a IndirectMatrix {
    fn value(self) -> Value<'a> {
        Value::Indirect(self)
    }
}

impl<'a, T> Argument<'a, Im2col<T>> for &'a IndirectMatrix {
    fn value(self) -> Value<'a> {
        Value::Indirect(self)
    }
}

macro_rules! tensors {
    ($([$($generics:tt)*] $parameter:ty: $($element:ty),*;)*) => {
        $(tensors!(@each [$($generics)*] $parameter: $($element),*);)*
    };
    (@each $generics:tt $parameter:ty: $($element:ty),*) => {
        $(tensors!(@one $generics $parameter: $element);)*
    };
    (@one [$($generics:tt)*] $parameter:ty: $element:ty) => {
        #[diagnostic::do_not_recommend]
        impl<'a, $($generics)*> Argument<'a, $parameter> for &'a Tensor<$element> {
            fn value(self) -> Value<'a> {
                Value::Tensor(self.as_any())
            }
        }
    };
}

tensors! {
    [T: Element] &'static [T]: T, Any;
    [T: Element] DisjointSlice<T>: T, Any;
    [T: Element] Matrix<T>: T, Any;
    [T: Element] MatrixMut<T>: T, Any;
    [T: Element] HalfWideMut<T>: T, Any;
    [T: Element] DoubleWide<T>: T, Any;
    [T: Element] DoubleWideMut<T>: T, Any;
    [T: Element] Transposed<T>: T, Any;
    [T: Element] TransposedMut<T>: T, Any;
    [T: Element] PerRowMut<T>: T, Any;
    [T: Element] PerColumnMut<T>: T, Any;
    [T: Element] Table<T>: T, Any;
    [T: Element] TableMut<T>: T, Any;
    [T: Element, const RANK: usize] View<T, RANK>: T, Any;
    [T: Element, const RANK: usize] Scatter<T, RANK>: T, Any;
    [T: Element, const RANK: usize] Atomics<T, RANK>: T, Any;
    [T: Element] *const T: T, Any;
    [T: Element] *mut T: T, Any;
    [T: Element, L] Lhs<T, L>: T, Any;
    [T: Element, L] Rhs<T, L>: T, Any;
    [T: Element] PerRow<T>: T, Any;
    [T: Element] PerColumn<T>: T, Any;
    [] Output: f32, f16, bf16, e4m3, e5m2, Any;
    [] Spread: f32, f16, bf16, Any;
    [T: Element] Panels<T>: T, Any;
    [T: Element, const COLS: u32] PanelsMut<COLS, T>: T, Any;
    [] Scale: f32, Any;
    [] AbsMax: f32, Any;
}

/// A tuple with an [`Argument`] for each parameter in the tuple `P`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for the parameters `{P}`",
    label = "pass a tuple with one argument for each parameter; a tuple of one is written `(x,)`"
)]
pub trait Arguments<'a, P> {
    #[doc(hidden)]
    fn values(self) -> Values<'a>;
}

fn padded<'a>(given: &[Value<'a>]) -> Values<'a> {
    let mut values = [Value::Absent; MAX_ARGUMENTS];
    values[..given.len()].copy_from_slice(given);
    values
}

macro_rules! tuple {
    ($($argument:ident $parameter:ident)*) => {
        impl<'a, $($parameter, $argument: Argument<'a, $parameter>),*> Arguments<'a, ($($parameter,)*)>
            for ($($argument,)*)
        {
            #[allow(non_snake_case, reason = "each field is named for its type")]
            fn values(self) -> Values<'a> {
                let ($($argument,)*) = self;
                padded(&[$($argument.value()),*])
            }
        }
    };
}

tilewright_dsl::for_each_tuple!(tuple);
