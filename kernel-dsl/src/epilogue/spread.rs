//! An optional input with a value for each element of the output.

use crate::Element;
use crate::instruction::{convert, memory};
use crate::parameter::{Deferred, Format, Kind, Parameter, Reader};
use crate::tile::Run;

/// A matrix of the output's shape, or none. With strides of 0 it is a vector along either axis, or a single value.
///
/// Each launch chooses its strides and its type: `f32`, `f16` or `bf16`. It is read inside
/// [`Claim::store_runs`](crate::tile::Claim::store_runs), and a `reference:` clause sees it as an `Option<f64>`.
#[derive(Clone, Copy)]
pub struct Spread(Deferred);

impl Spread {
    /// Whether the launch gave one.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        self.0.address() != 0
    }

    /// Replaces each value of a run by `combine` of it and this input's value, if there is an input.
    #[inline(always)]
    #[track_caller]
    pub fn apply(self, run: &mut Run, combine: impl Fn(f32, f32) -> f32) {
        if !self.is_given() {
            return;
        }
        let given = match self.0.format() {
            Format::F32 => self.load(run, |value: f32| value),
            Format::BF16 => self.load(run, convert::widen_bf16),
            _ => self.load(run, convert::widen_f16),
        };
        for (index, value) in run.values.iter_mut().enumerate() {
            *value = combine(*value, given[index]);
        }
    }

    #[inline(always)]
    #[track_caller]
    fn load<E: Element>(self, run: &Run, widen: impl Fn(E) -> f32) -> [f32; Run::LEN] {
        let (mut place, mut values) = (run.places::<E>(self.0), [0.0; Run::LEN]);
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: the runtime passes a live view of the output's shape, and only what is inside that is read.
            *value = widen(unsafe { memory::load_global_if(run.is_inside(index), place()) });
        }
        values
    }
}

impl Parameter for Spread {
    const KIND: Kind = Kind::Spread;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(words.defer(Kind::Spread))
    }
}
