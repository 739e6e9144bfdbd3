//! An optional input with a value for each element of the output.

use core::hint::select_unpredictable;

use crate::Element;
use crate::instruction::{convert, hint, memory};
use crate::math::fma;
use crate::parameter::{Deferred, Format, Kind, Parameter, Reader};
use crate::tile::{Claim, Fragments, Run, Tiling};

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

    /// Whether it is absent, or a contiguous vector along either axis.
    #[inline(always)]
    pub(super) fn is_vector(self) -> bool {
        let [rows, cols, _] = self.0.strides();
        !self.is_given() | (rows + cols == 1)
    }

    /// One of three spreads.
    #[inline(always)]
    pub(super) fn pick(all: [Self; 3], index: u32) -> Self {
        if index == 0 {
            all[0]
        } else if index == 1 {
            all[1]
        } else {
            all[2]
        }
    }

    /// Adds a given vector to a tile's sums where they lie, or else multiplies them by it.
    #[inline(always)]
    #[track_caller]
    pub(super) fn apply_vector<T: Tiling>(
        self,
        tile: &Claim<'_, T>,
        mut sums: Fragments<T>,
        adds: bool,
    ) -> Fragments<T> {
        let ([row_stride, _, plane_stride], format, [rows, cols]) = (self.0.strides(), self.0.format(), sums.shape());
        let (is_wide, skipped) = (format == Format::F32, (u64::from(tile.plane()) * plane_stride) as usize);
        let wide = (self.0.address() as *const f32).wrapping_add(skipped);
        let narrow = (self.0.address() as *const u16).wrapping_add(skipped);
        let fetch = |index: u32, len: u32| {
            // SAFETY: the runtime passes a live vector of this length and type.
            let (value, bits) = unsafe {
                (
                    memory::load_global_if(is_wide & (index < len), wide.wrapping_add(index as usize)),
                    memory::load_global_if(!is_wide & (index < len), narrow.wrapping_add(index as usize)),
                )
            };
            let (half, brain) = (convert::widen_f16(bits), convert::widen_bf16(bits));
            let narrow = select_unpredictable(format == Format::F16, half, brain);
            select_unpredictable(is_wide, value, narrow)
        };
        // Either way there is one rounding, so the two can share their code.
        let apply =
            |sum, value| fma(sum, select_unpredictable(adds, 1.0, value), select_unpredictable(adds, value, -0.0));
        let is_by_column = u32::from(row_stride == 0);
        if hint::opaque(is_by_column) != 0 {
            sums = sums.map_columns(|col| fetch(col, cols), apply);
        }
        if hint::opaque(is_by_column) == 0 {
            sums = sums.map_rows(|row| fetch(row, rows), apply);
        }
        sums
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
