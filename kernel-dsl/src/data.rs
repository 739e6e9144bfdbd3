//! Values that a kernel takes by value: numbers, `bool`, arrays, and structs and enums with `#[derive(Parameter)]`.
//!
//! ```
//! use tilewright_dsl::prelude::*;
//!
//! #[derive(Clone, Copy, Parameter)]
//! pub struct Clip {
//!     pub bounds: [f32; 2],
//!     pub negates: bool,
//! }
//!
//! #[kernel]
//! pub fn clip(row: Row, x: Matrix<f32>, y: MatrixMut<f32>, options: Clip) {
//!     let clipped = row.load(x).maximum(options.bounds[0]).minimum(options.bounds[1]);
//!     row.store(y, if options.negates { -clipped } else { clipped });
//! }
//! ```
//!
//! A value travels field by field, in 32-bit *halves*, so the host and the device need not agree on a struct's layout.

use crate::element::{DType, Element};

/// The structure of a [`Data`] type, from which tests draw values and Python builds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schema {
    /// A number. A `usize` is a `u64`, and an `isize` an `i64`.
    Number(DType),
    /// A `bool`.
    Flag,
    /// An array of this many items.
    Array(&'static Schema, usize),
    /// A struct's fields, by name. A tuple struct's are named by their numbers.
    Struct(&'static [(&'static str, Schema)]),
    /// The names of an enum's variants, which have no fields. A value travels as its index among them.
    Enum(&'static [&'static str]),
}

impl Schema {
    /// The 32-bit halves that a value takes: two for a 64-bit number, low half first, and one for any other leaf.
    pub const fn halves(&self) -> usize {
        match *self {
            Self::Number(dtype) => dtype.bytes().div_ceil(4),
            Self::Flag | Self::Enum(_) => 1,
            Self::Array(item, len) => item.halves() * len,
            Self::Struct(fields) => {
                let (mut halves, mut index) = (0, 0);
                while index < fields.len() {
                    halves += fields[index].1.halves();
                    index += 1;
                }
                halves
            }
        }
    }
}

/// A type that a kernel takes by value. Implement it with `#[derive(Parameter)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel by value",
    label = "use a number, a `bool`, an array, or a type with `#[derive(Parameter)]`; pass a tensor as a parameter of its own"
)]
pub trait Data: Copy + Sync + 'static {
    /// The type's structure.
    const SCHEMA: Schema;
    /// What an epilogue's `reference:` clause gets for it: an `f64` for a number, and otherwise the value itself.
    type Exact;

    /// Passes each half of the value to `put`, in the order of [`SCHEMA`](Self::SCHEMA).
    fn write(&self, put: &mut dyn FnMut(u32));
    /// The value whose halves `take` returns.
    fn read(take: &mut impl FnMut() -> u32) -> Self;
    /// The [`Exact`](Self::Exact) form of a number's value, or of another type's halves.
    fn exact(given: &[f64]) -> Self::Exact;
}

/// The value whose halves are `given`, each as an `f64`.
#[doc(hidden)]
pub fn from_halves<T: Data>(given: &[f64]) -> T {
    let mut halves = given.iter();
    T::read(&mut || halves.next().map_or(0, |&half| half as u32))
}

/// A [`Data`] type of one word, which the host passes by value, where it passes others by reference.
pub trait Scalar: Data {
    /// The value's halves, in one word.
    fn word(self) -> u64 {
        let (mut word, mut shift) = (0, 0);
        self.write(&mut |half| (word, shift) = (word | u64::from(half) << shift, 32));
        word
    }
}

impl<T: Element> Scalar for T {
    fn word(self) -> u64 {
        self.to_word()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element> Data for T {
    const SCHEMA: Schema = Schema::Number(T::DTYPE);
    type Exact = f64;

    fn write(&self, put: &mut dyn FnMut(u32)) {
        (0..size_of::<T>().div_ceil(4)).for_each(|half| put((self.to_word() >> (32 * half)) as u32));
    }

    #[inline(always)]
    fn read(take: &mut impl FnMut() -> u32) -> Self {
        let low = u64::from(take());
        T::from_word(if size_of::<T>() == 8 { low | u64::from(take()) << 32 } else { low })
    }

    fn exact(given: &[f64]) -> f64 {
        given[0]
    }
}

macro_rules! stand_ins {
    ($($type:ident $schema:expr, $stored:ident, |$read:ident| $value:expr, $exact:ident |$given:ident| $exactly:expr;)*) => {$(
        impl Scalar for $type {}

        impl Data for $type {
            const SCHEMA: Schema = $schema;
            type Exact = $exact;

            fn write(&self, put: &mut dyn FnMut(u32)) {
                (*self as $stored).write(put);
            }

            #[inline(always)]
            fn read(take: &mut impl FnMut() -> u32) -> Self {
                let $read = $stored::read(take);
                $value
            }

            fn exact($given: &[f64]) -> $exact {
                $exactly
            }
        }
    )*};
}

stand_ins! {
    bool Schema::Flag, u32, |read| read != 0, bool |given| given[0] != 0.0;
    usize Schema::Number(DType::U64), u64, |read| read as usize, f64 |given| given[0];
    isize Schema::Number(DType::I64), i64, |read| read as isize, f64 |given| given[0];
}

impl<T: Data, const LEN: usize> Data for [T; LEN] {
    const SCHEMA: Schema = Schema::Array(&T::SCHEMA, LEN);
    type Exact = Self;

    fn write(&self, put: &mut dyn FnMut(u32)) {
        self.iter().for_each(|item| item.write(put));
    }

    #[inline(always)]
    fn read(take: &mut impl FnMut() -> u32) -> Self {
        // `array::from_fn` is not always inlined, and the array would then lie in local memory.
        let mut items = [T::read(&mut || 0); LEN];
        for item in &mut items {
            *item = T::read(take);
        }
        items
    }

    fn exact(given: &[f64]) -> Self {
        from_halves(given)
    }
}
