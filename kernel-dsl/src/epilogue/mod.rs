//! What happens to a tile's sums between the tensor cores and memory, and the extra arguments that it can take.

mod spread;
mod standard;

pub use self::spread::Spread;
#[doc(hidden)]
pub use self::standard::{Activation, Standard};
use crate::instruction::{float, memory, special, warp};
use crate::parameter::{Kind, Parameter, Parameters, Reader};
use crate::tile::{Claim, Consumer, Fragments, Output, Position, Tiling};
use crate::{Element, Float};

/// The last step of a `gemm!`. A closure there is sugar for one that maps each element and stores the tile.
///
/// ```
/// use tilewright_dsl::prelude::*;
///
/// /// Saves the sums and their largest magnitude, then stores their ReLU.
/// pub struct SavingRelu;
///
/// impl Epilogue for SavingRelu {
///     type Arguments = (Output, AbsMax);
///
///     fn finish<T: Tiling>((saved, peak): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
///         tile.store_beside(saved, &sums);
///         peak.include(&sums);
///         tile.store(sums.map(|sum, _| math::relu(sum)));
///     }
/// }
/// ```
pub trait Epilogue {
    /// A tuple of extra inputs and outputs, which each launch supplies.
    type Arguments: Parameters;

    /// Turns a tile's scaled sums into its output.
    fn finish<T: Tiling>(arguments: &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>);
}

/// A factor in device memory, or none, which counts as 1.
#[derive(Clone, Copy)]
pub struct Scale(*const f32);

impl Scale {
    /// Whether the launch gave one.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        !self.0.is_null()
    }

    /// Reads it. A consumer exists only once the kernel that wrote it has ended.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Tiling>(self, _: &Consumer<T>) -> f32 {
        // SAFETY: the runtime passes null or a live `f32`.
        if self.0.is_null() { 1.0 } else { unsafe { memory::load_global(self.0) } }
    }
}

impl Parameter for Scale {
    const KIND: Kind = Kind::Scale;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(words.word() as *const f32)
    }
}

macro_rules! vectors {
    ($($(#[$doc:meta])* $name:ident $axis:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<T> {
            start: *const T,
            len: u32,
        }

        impl<T: Float> $name<T> {
            /// The value for an element. One beyond the output's edge, which is never stored, gets 0.
            #[inline(always)]
            #[track_caller]
            pub fn get(self, at: Position) -> f32 {
                let from = self.start.wrapping_add(at.$axis as usize);
                // SAFETY: the runtime passes a live vector of this length.
                unsafe { memory::load_global_if(at.$axis < self.len, from) }.to_f32()
            }
        }

        impl<T: Float> Parameter for $name<T> {
            const KIND: Kind = Kind::$name(T::DTYPE);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                let (start, len) = words.slice();
                Self { start, len: len as u32 }
            }
        }

        impl<T: Float> Exact for $name<T> {
            type Value<'a> = &'a [f64];

            fn exact(values: &[f64]) -> &[f64] {
                values
            }
        }
    )*};
}

vectors! {
    /// A value for each row of the output.
    PerRow row;
    /// A value for each column of the output, such as a bias.
    PerColumn col;
}

/// An `f32` in device memory that is raised to the largest magnitude seen, or to NaN. Start it at zero.
#[derive(Clone, Copy)]
pub struct AbsMax(*mut u32);

impl AbsMax {
    /// Takes in the elements of a tile that lie inside the output.
    #[inline(always)]
    #[track_caller]
    pub fn include<T: Tiling>(self, values: &Fragments<T>) {
        self.raise(values.fold(0.0, |peak, value, _| float::max_keeping_nan(peak, value.abs())));
    }

    /// Whether the launch gave one.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        !self.0.is_null()
    }

    /// Takes in a magnitude from each lane of a whole warp.
    #[inline(always)]
    #[track_caller]
    fn raise(self, mut peak: f32) {
        for step in 0..warp::LANES.ilog2() {
            // SAFETY: whole warps hold fragments.
            let other = unsafe { warp::shuffle_xor(peak.to_bits(), 1 << step) };
            peak = float::max_keeping_nan(peak, f32::from_bits(other));
        }
        let is_first_lane = special::thread_idx_x().is_multiple_of(warp::LANES);
        // SAFETY: the runtime passes null or a live `f32`. Magnitudes order as their bits do, with NaN on top.
        unsafe { memory::reduce_max_if(self.is_given() & is_first_lane, self.0, peak.to_bits()) }
    }
}

impl Parameter for AbsMax {
    const KIND: Kind = Kind::AbsMax;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(words.word() as *mut u32)
    }
}

/// The place of an element, in a `reference:` clause.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Index {
    /// Its row.
    pub row: usize,
    /// Its column.
    pub col: usize,
}

/// An epilogue's meaning: the output for a scaled sum at a row and column, given the values of each argument.
pub type Reference = fn(f64, (usize, usize), &[&[f64]]) -> f64;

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
    label = "use a number, `PerRow<T>`, `PerColumn<T>`, `Scale`, `Spread`, `Output` or `AbsMax`"
)]
pub trait Exact {
    type Value<'a>;

    fn exact(values: &[f64]) -> Self::Value<'_>;
}

impl<T: Element> Exact for T {
    type Value<'a> = f64;

    fn exact(values: &[f64]) -> f64 {
        values[0]
    }
}

impl Exact for Scale {
    type Value<'a> = f64;

    fn exact(values: &[f64]) -> f64 {
        values[0]
    }
}

/// The caller of a reference passes only the value at the element in hand.
impl Exact for Spread {
    type Value<'a> = Option<f64>;

    fn exact(values: &[f64]) -> Option<f64> {
        values.first().copied()
    }
}

impl Exact for Output {
    type Value<'a> = ();

    fn exact(_: &[f64]) {}
}

impl Exact for AbsMax {
    type Value<'a> = ();

    fn exact(_: &[f64]) {}
}

/// [`Exact`], for a tuple.
#[doc(hidden)]
pub trait AllExact {
    type Values<'a>;

    fn exact<'a>(arguments: &[&'a [f64]]) -> Self::Values<'a>;
}

macro_rules! tuple {
    ($($name:ident $unused:ident)*) => {
        impl<$($name: Exact),*> AllExact for ($($name,)*) {
            type Values<'a> = ($($name::Value<'a>,)*);

            #[allow(unused, clippy::unused_unit, reason = "the empty tuple takes nothing")]
            fn exact<'a>(arguments: &[&'a [f64]]) -> Self::Values<'a> {
                let mut arguments = arguments.iter();
                ($($name::exact(arguments.next().expect("values for each argument")),)*)
            }
        }
    };
}

crate::for_each_tuple!(tuple);
