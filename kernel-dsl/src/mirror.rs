//! What a reference closure gets for each type of kernel parameter.

use crate::DisjointSlice;
use crate::chain::{Panels, PanelsMut};
use crate::data::Data;
use crate::epilogue::{AbsMax, PerColumn, PerRow, Scale, Spread};
use crate::region::{
    DoubleWide, DoubleWideMut, HalfWideMut, Matrix, MatrixMut, PerColumnMut, PerRowMut, Table, TableMut, Transposed,
    TransposedMut,
};
use crate::tile::{Gathered, Im2col, Lhs, Output, Rhs};
use crate::view::{Atomics, Scatter, View};

use crate::array::{Array, Hosted};

/// A kernel parameter's counterpart in a reference. `Marker` is inferred, and keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "a property test cannot draw a `{Self}`",
    label = "it takes numbers, structs with `#[derive(Parameter)]`, slices and the tensor types"
)]
pub trait Mirror<Marker> {
    type Host<'a>;

    fn host(argument: &mut Hosted) -> Self::Host<'_>;
}

pub enum ByValue {}
pub enum ByReference {}

fn given(argument: &mut Hosted) -> &mut Array {
    argument.as_mut().expect("only an optional argument is left out")
}

impl<T: Data> Mirror<ByValue> for T {
    type Host<'a> = T::Exact;

    fn host(argument: &mut Hosted) -> T::Exact {
        T::exact(given(argument))
    }
}

impl<P: Mirror<ByReference>> Mirror<ByReference> for Option<P> {
    type Host<'a> = Option<P::Host<'a>>;

    fn host(argument: &mut Hosted) -> Self::Host<'_> {
        if argument.is_some() { Some(P::host(argument)) } else { None }
    }
}

impl Mirror<ByReference> for Scale {
    type Host<'a> = f64;

    fn host(argument: &mut Hosted) -> f64 {
        given(argument)[0]
    }
}

macro_rules! arrays {
    ($host:ty: $([$($generics:tt)*] $parameter:ty),*) => {$(
        impl<$($generics)*> Mirror<ByReference> for $parameter {
            type Host<'a> = $host;

            fn host(argument: &mut Hosted) -> Self::Host<'_> {
                given(argument)
            }
        }
    )*};
}

arrays! {
    &'a Array: [T] Matrix<T>, [T] Transposed<T>, [T] Table<T>, [T] PerRow<T>, [T] PerColumn<T>, [T] &'static [T],
    [T, const RANK: usize] View<T, RANK>, [T, L] Lhs<T, L>, [T, L] Rhs<T, L>, [] Spread, [T] Panels<T>,
    [T] DoubleWide<T>, [M] Gathered<M>, [T] Im2col<T>
}

arrays! {
    &'a mut Array: [T] MatrixMut<T>, [T] TransposedMut<T>, [T] TableMut<T>, [T] PerRowMut<T>, [T] PerColumnMut<T>,
    [T] DisjointSlice<T>, [T, const RANK: usize] Scatter<T, RANK>, [T, const RANK: usize] Atomics<T, RANK>, [] Output,
    [] AbsMax, [T] HalfWideMut<T>, [T] DoubleWideMut<T>, [T, const COLS: u32] PanelsMut<COLS, T>
}

/// [`Mirror`], for a tuple of parameters.
pub trait Mirrors<Markers> {
    type Hosts<'a>;

    fn hosts(arguments: &mut [Hosted]) -> Self::Hosts<'_>;
}

macro_rules! tuple {
    ($($parameter:ident $marker:ident)*) => {
        impl<$($marker, $parameter: Mirror<$marker>),*> Mirrors<($($marker,)*)> for ($($parameter,)*) {
            type Hosts<'a> = ($($parameter::Host<'a>,)*);

            #[allow(unused, clippy::unused_unit, reason = "the empty tuple takes nothing")]
            fn hosts(arguments: &mut [Hosted]) -> Self::Hosts<'_> {
                let mut arguments = arguments.iter_mut();
                ($($parameter::host(arguments.next().expect("an argument for each parameter")),)*)
            }
        }
    };
}

crate::for_each_tuple!(tuple);
