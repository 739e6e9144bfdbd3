//! The arguments and results of a family's `reference:` clause.

use core::cell::Cell;

use super::broadcast::Spread;
use super::{AbsMax, PerColumn, PerRow, Scale};
use crate::data::Data;
use crate::element::Float;
use crate::tensor::output::Output;

/// The position of an output element, in a `reference:` clause.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Index {
    /// The element's row.
    pub row: usize,
    /// The element's column.
    pub col: usize,
}

/// An epilogue's `f64` reference: the output for a scaled accumulator value, its row and column, and the arguments.
pub type Reference = fn(f64, (usize, usize), &[Given<'_>]) -> f64;

/// One argument of a [`Reference`], for one element.
#[doc(hidden)]
#[derive(Default)]
pub struct Given<'a> {
    /// An input's values. For a [`Spread`], it is only the value at this element, and for a struct its halves.
    pub values: &'a [f64],
    /// For an output, the value that the reference passed to [`Expected::expect`].
    pub expected: Cell<Option<f64>>,
}

/// An epilogue's further [`Output`] or its [`AbsMax`], in a `reference:` clause.
#[derive(Clone, Copy)]
pub struct Expected<'a>(&'a Cell<Option<f64>>);

impl Expected<'_> {
    /// States the value that this element stores in the output, or whose magnitude it includes in the amax.
    pub fn expect(self, value: f64) {
        self.0.set(Some(value));
    }
}

#[doc(hidden)]
impl From<(usize, usize)> for Index {
    fn from((row, col): (usize, usize)) -> Self {
        Self { row, col }
    }
}

/// How an epilogue's argument appears in its `reference:` clause.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "an epilogue cannot take `{Self}`",
    label = "use a number, a `bool`, a struct with `#[derive(Parameter)]`, `PerRow<T>`, `PerColumn<T>`, `Scale`, `Spread`, `Output` or `AbsMax`"
)]
pub trait Exact {
    type Value<'a>;

    fn exact<'a>(given: &'a Given<'_>) -> Self::Value<'a>;
}

macro_rules! exact {
    ($([$($generics:tt)*] $parameter:ty => $value:ty, |$given:ident| $body:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Exact for $parameter {
            type Value<'a> = $value;

            fn exact<'a>($given: &'a Given<'_>) -> Self::Value<'a> {
                $body
            }
        }
    )*};
}

exact! {
    [T: Data] T => T::Exact, |given| T::exact(given.values);
    [] Scale => f64, |given| given.values[0];
    [T: Float] PerRow<T> => &'a [f64], |given| given.values;
    [T: Float] PerColumn<T> => &'a [f64], |given| given.values;
    [] Spread => Option<f64>, |given| given.values.first().copied();
    [] Output => Expected<'a>, |given| Expected(&given.expected);
    [] AbsMax => Expected<'a>, |given| Expected(&given.expected);
}

/// [`Exact`], for a tuple.
#[doc(hidden)]
pub trait AllExact {
    type Values<'a>;

    fn exact<'a>(arguments: &'a [Given<'_>]) -> Self::Values<'a>;
}

macro_rules! tuple {
    ($($name:ident $unused:ident)*) => {
        impl<$($name: Exact),*> AllExact for ($($name,)*) {
            type Values<'a> = ($($name::Value<'a>,)*);

            #[allow(unused, clippy::unused_unit, reason = "the empty tuple takes nothing")]
            fn exact<'a>(arguments: &'a [Given<'_>]) -> Self::Values<'a> {
                let mut arguments = arguments.iter();
                ($($name::exact(arguments.next().expect("values for each argument")),)*)
            }
        }
    };
}

crate::for_each_tuple!(tuple);
