//! Broadcast operands: optional epilogue inputs with a value for each element of the output.

use core::hint::select_unpredictable;

use crate::element::Element;
use crate::instruction::{convert, hint, memory, system};
use crate::parameter::{Deferred, Format, Kind, Parameter, Reader};
use crate::store::claim::Claim;
use crate::store::staged::Run;
use crate::tensor::fragments::{Fragments, VectorShare};
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

/// An optional broadcast operand: a matrix of the output's shape, which strides of 0 make a vector or a scalar.
///
/// Each launch chooses its strides and its type: `f32`, `f16` or `bf16`. It is read inside
/// [`Claim::store_runs`](crate::tile::Claim::store_runs), and a `reference:` clause sees it as an `Option<f64>`.
#[doc(alias = "broadcast")]
#[derive(Clone, Copy)]
pub struct Spread(pub(super) Deferred);

impl Spread {
    /// Whether the launch passed this operand.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        self.0.address() != 0
    }

    /// Replaces each value of `run` by `combine(value, operand)`. It does nothing if the operand is absent.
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

    /// Whether it is absent, a contiguous vector along either axis, or one value for a whole matrix.
    #[inline(always)]
    pub(super) fn is_vector(self) -> bool {
        let [rows, cols, _] = self.0.strides();
        !self.is_given() | (rows + cols <= 1)
    }

    /// Whether the operand is absent, or is a row-major `f32` or `bf16` matrix that `apply_matrix` can read.
    #[inline(always)]
    pub(super) fn is_plain_matrix<T: Tiling>(self, sums: &Fragments<T>) -> bool {
        !self.is_given()
            | ((self.0.format() == Format::F32) & (self.0.strides()[1] == 1))
            | self.has_pairs(sums)
            | self.has_singles::<T>()
    }

    /// Whether the operand is row-major `bf16` and the accumulator is transposed, so that elements are loaded singly.
    #[inline(always)]
    fn has_singles<T: Tiling>(self) -> bool {
        T::LAYOUT.is_transposed() && self.is_given() & (self.0.format() == Format::BF16) & (self.0.strides()[1] == 1)
    }

    /// Whether the operand is row-major `bf16` in whole, aligned pairs, as [`apply_pairs`](Self::apply_pairs) needs. It
    /// is always false for a tile with quantised weights.
    #[inline(always)]
    pub fn has_pairs<T: Tiling>(self, sums: &Fragments<T>) -> bool {
        let [row_stride, col_stride, batch_stride] = self.0.strides();
        let is_even = ((self.0.address() / 2) | row_stride | batch_stride | u64::from(sums.shape()[1])) & 1 == 0;
        !T::LAYOUT.is_transposed() && self.is_given() & (self.0.format() == Format::BF16) & (col_stride == 1) & is_even
    }

    /// Replaces each accumulator value by `combine(value, operand)`, in registers. It does nothing if the operand is
    /// absent, and otherwise the kernel traps unless [`has_pairs`](Self::has_pairs) holds.
    ///
    /// It stalls less than [`apply`](Self::apply), but inlines `combine` for each value and needs 32 spare registers.
    #[inline(always)]
    #[track_caller]
    pub fn apply_pairs<T: Tiling>(
        self,
        tile: &Claim<'_, T>,
        sums: Fragments<T>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Fragments<T> {
        system::trap_if(self.is_given() & !self.has_pairs(&sums)); // `apply_pairs` needs `has_pairs`: use `apply`.
        self.apply_any_pairs(tile, sums, combine)
    }

    /// As `apply_pairs`, but it does nothing, instead of trapping, unless `has_pairs` holds.
    #[inline(always)]
    #[track_caller]
    fn apply_any_pairs<T: Tiling>(
        self,
        tile: &Claim<'_, T>,
        sums: Fragments<T>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Fragments<T> {
        if !self.has_pairs(&sums) {
            return sums;
        }
        let ([row_stride, _, batch_stride], [rows, cols]) = (self.0.strides(), sums.shape());
        let first = (self.0.address() as *const u16).wrapping_add((u64::from(tile.plane()) * batch_stride) as usize);
        let fetch = |at: Position| {
            let from = first.wrapping_add(at.row as usize * row_stride as usize).wrapping_add(at.col as usize);
            // SAFETY: the runtime passes a valid view of the output's shape, and no pair straddles its edge.
            unsafe { memory::load_global_if((at.row < rows) & (at.col < cols), from.cast()) }
        };
        sums.map_pairs(fetch, |sum, bits| combine(sum, convert::widen_bf16(bits)))
    }

    /// As `apply_pairs`, for any operand for which `is_plain_matrix` holds.
    #[inline(always)]
    #[track_caller]
    pub(super) fn apply_matrix<T: Tiling>(
        self,
        tile: &Claim<'_, T>,
        sums: Fragments<T>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Fragments<T> {
        let mut sums = self.apply_any_pairs(tile, sums, &combine);
        if T::LAYOUT.is_transposed() && hint::opaque(u32::from(self.has_singles::<T>())) != 0 {
            sums = self.apply_each(tile, sums, |sum, bits| combine(sum, convert::widen_bf16(bits)));
        }
        if hint::opaque(u32::from(self.is_given() & (self.0.format() == Format::F32))) == 0 {
            return sums;
        }
        self.apply_each(tile, sums, combine)
    }

    /// Applies the operand with one load for each element. The operand must be a row-major matrix of `E`.
    #[inline(always)]
    #[track_caller]
    fn apply_each<T: Tiling, E: Element>(
        self,
        tile: &Claim<'_, T>,
        sums: Fragments<T>,
        combine: impl Fn(f32, E) -> f32,
    ) -> Fragments<T> {
        let ([row_stride, _, batch_stride], [rows, cols]) = (self.0.strides(), sums.shape());
        let first = (self.0.address() as *const E).wrapping_add((u64::from(tile.plane()) * batch_stride) as usize);
        sums.map(|sum, at| {
            let from = first.wrapping_add(at.row as usize * row_stride as usize).wrapping_add(at.col as usize);
            // SAFETY: the runtime passes a valid view of the output's shape, and the load is predicated on its bounds.
            combine(sum, unsafe { memory::load_global_if((at.row < rows) & (at.col < cols), from) })
        })
    }

    /// Issues the loads of this lane's share of a vector operand, if there is one, without waiting for them.
    #[inline(always)]
    #[track_caller]
    pub(super) fn fetch_vector<T: Tiling>(self, tile: &Claim<'_, T>, sums: &Fragments<T>) -> VectorShare {
        if !self.is_given() {
            return VectorShare::default();
        }
        let ([row_stride, col_stride, batch_stride], [rows, cols]) = (self.0.strides(), sums.shape());
        let (is_wide, is_by_column) = (self.0.format() == Format::F32, col_stride != 0);
        let bytes = select_unpredictable(is_wide, 4, 2);
        let first = self.0.address() + u64::from(tile.plane()) * batch_stride * u64::from(bytes);
        let (step, last) =
            ((row_stride + col_stride) as u32 * bytes, select_unpredictable(is_by_column, cols, rows) - 1);
        // SAFETY: the runtime passes a live vector of this length and type, and the output is not empty.
        sums.fetch_vector(is_by_column != T::LAYOUT.is_transposed(), |index| unsafe {
            memory::load_global_word_or_half(is_wide, first + u64::from(index.min(last)) * u64::from(step))
        })
    }

    /// Replaces each accumulator value by `combine(value, operand)`, given the `share` that `fetch_vector` loaded.
    #[inline(always)]
    pub(super) fn apply_vector<T: Tiling>(
        self,
        mut share: VectorShare,
        mut sums: Fragments<T>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Fragments<T> {
        if !self.is_given() {
            return sums;
        }
        let format = self.0.format();
        for word in &mut share {
            let (as_f16, as_bf16) = (convert::widen_f16(*word as u16), convert::widen_bf16(*word as u16));
            let narrow = select_unpredictable(format == Format::F16, as_f16, as_bf16).to_bits();
            *word = select_unpredictable(format == Format::F32, *word, narrow);
        }
        let apply = |sum, word| combine(sum, f32::from_bits(word));
        let is_by_column = u32::from(self.is_by_column::<T>());
        if hint::opaque(is_by_column) != 0 {
            sums = sums.map_columns(share, |sum, word, _| apply(sum, word));
        }
        if hint::opaque(is_by_column) == 0 {
            sums = sums.map_rows(share, apply);
        }
        sums
    }

    /// Whether a vector operand is indexed by the accumulator's column, and not by its row.
    #[inline(always)]
    fn is_by_column<T: Tiling>(self) -> bool {
        (self.0.strides()[1] != 0) != T::LAYOUT.is_transposed()
    }

    /// Multiplies the accumulator by `factor` and by two `f32` vectors that `fetch_vector` loaded.
    #[inline(always)]
    pub(super) fn scale_by_vectors<T: Tiling>(
        vectors: [(Self, VectorShare); 2],
        factor: f32,
        sums: Fragments<T>,
    ) -> Fragments<T> {
        let product = |index: usize, is_by_column: bool| {
            let [first, second] = vectors.map(|(vector, share)| {
                let counts = vector.is_given() & (vector.is_by_column::<T>() == is_by_column);
                select_unpredictable(counts, f32::from_bits(share[index]), 1.0)
            });
            first * second
        };
        let rows: [f32; 8] = core::array::from_fn(|index| product(index, false));
        let cols = core::array::from_fn(|index| product(index, true).to_bits());
        sums.map_columns(cols, |sum, col, row| sum * (rows[row] * f32::from_bits(col) * factor))
    }

    /// The values of an `f32` operand at the positions of `run`, or ones if the operand is absent.
    #[inline(always)]
    #[track_caller]
    pub(super) fn factors(self, run: &Run) -> [f32; Run::LEN] {
        if self.is_given() { self.load(run, |value: f32| value) } else { [1.0; Run::LEN] }
    }

    #[inline(always)]
    #[track_caller]
    fn load<E: Element>(self, run: &Run, widen: impl Fn(E) -> f32) -> [f32; Run::LEN] {
        let (mut next_address, mut values) = (run.addresses::<E>(self.0), [0.0; Run::LEN]);
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: the runtime passes a valid view of the output's shape, and the load is predicated on its bounds.
            *value = widen(unsafe { memory::load_global_if(run.is_inside(index), next_address()) });
        }
        values
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Spread {
    const KIND: Kind = Kind::Spread;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(words.defer(Kind::Spread))
    }
}
