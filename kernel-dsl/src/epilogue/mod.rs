//! Epilogues, which turn a finished accumulator into the stored output, and the extra arguments that they can take.

mod broadcast;

use crate::element::{Element, Float};
use crate::instruction::{float, memory, special, warp};
use crate::parameter::{Kind, Optional, Parameter, Parameters, Reader};
use crate::pipeline::block::Consumer;
use crate::store::claim::Claim;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

pub(crate) mod reference;
mod standard;

pub use self::broadcast::Spread;
#[doc(hidden)]
pub use self::reference::{AllExact, Exact, Given};
pub use self::reference::{Expected, Index, Reference};
#[doc(hidden)]
pub use self::standard::{Activation, Standard};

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
///     fn finish<T: Tiling>((saved, amax): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
///         tile.store_beside(saved, &sums);
///         amax.include(&sums);
///         tile.store(sums.map(|sum, _| math::relu(sum)));
///     }
/// }
/// ```
///
/// The family's `reference:` clause returns D's value, and states each other output's with [`Expected::expect`].
pub trait Epilogue {
    /// A tuple of extra inputs and outputs, which each launch supplies.
    type Arguments: Parameters;
    /// Whether the kernel's `Output` has memory. A strip epilogue writes only its own arguments.
    #[doc(hidden)]
    const HAS_OUTPUT: bool = true;

    /// Turns a tile's scaled accumulator into its output, and stores that.
    fn finish<T: Tiling>(arguments: &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>);
}

/// A factor in device memory, or none, which counts as 1.
#[derive(Clone, Copy)]
pub struct Scale(*const f32);

impl Scale {
    /// Whether the launch passed a scale.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        !self.0.is_null()
    }

    /// Reads the scale. The `Consumer` proves that the stream's previous kernel, which may write it, has ended.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Tiling>(self, _: &Consumer<T>) -> f32 {
        // SAFETY: the runtime passes null or a live `f32`.
        if self.0.is_null() { 1.0 } else { unsafe { memory::load_global(self.0) } }
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Scale {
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
            pub(crate) start: *const T,
            len: u32,
        }

        impl<T: Float> $name<T> {
            /// The vector's value for the element `at`, or 0 beyond the output's edge.
            #[inline(always)]
            #[track_caller]
            pub fn get(self, at: Position) -> f32 {
                let from = self.start.wrapping_add(at.$axis as usize);
                // SAFETY: the runtime passes a live vector of this length.
                unsafe { memory::load_global_if(at.$axis < self.len, from) }.to_f32()
            }
        }

        // SAFETY: the first word is the address.
        unsafe impl<T: Element> Optional for $name<T> {
            type Element = T;
        }

        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<T: Element> Parameter for $name<T> {
            const KIND: Kind = Kind::$name(T::DTYPE);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                let (start, len) = words.slice();
                Self { start, len: len as u32 }
            }
        }
    )*};
}

vectors! {
    /// A value for each row of the output, in a contiguous tensor.
    PerRow row;
    /// A value for each column of the output, such as a bias, in a contiguous tensor.
    PerColumn col;
}

/// The amax: an `f32` in device memory that is raised to the largest magnitude seen, or to NaN. Start it at zero.
#[doc(alias = "amax")]
#[derive(Clone, Copy)]
pub struct AbsMax(*mut u32);

impl AbsMax {
    /// Raises the amax to cover the elements of a tile that lie inside the output.
    #[inline(always)]
    #[track_caller]
    pub fn include<T: Tiling>(self, values: &Fragments<T>) {
        self.raise(values.fold(0.0, |amax, value, _| float::max_keeping_nan(amax, value.abs())));
    }

    /// Whether the launch asked for the amax.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        !self.0.is_null()
    }

    /// Reduces `amax` across the warp, and raises the amax in memory to the result. The whole warp must call it.
    #[inline(always)]
    #[track_caller]
    fn raise(self, mut amax: f32) {
        for step in 0..warp::LANES.ilog2() {
            // SAFETY: whole warps hold fragments.
            let other = unsafe { warp::shuffle_xor(amax.to_bits(), 1 << step) };
            amax = float::max_keeping_nan(amax, f32::from_bits(other));
        }
        let is_first_lane = special::thread_idx_x().is_multiple_of(warp::LANES);
        // SAFETY: the runtime passes null or a valid `f32`. Magnitudes compare as their bits do, with NaN largest.
        unsafe { memory::reduce_max_if(self.is_given() & is_first_lane, self.0, amax.to_bits()) }
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for AbsMax {
    const KIND: Kind = Kind::AbsMax;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(words.word() as *mut u32)
    }
}
