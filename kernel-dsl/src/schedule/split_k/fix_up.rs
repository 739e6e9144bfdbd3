//! The fix-up of split-K, which merges the partial sums of a tile's K-splits.
//!
//! Each warp writes its partial sums to the workspace, and increments an arrival counter. The last to arrive adds them
//! in K-split order, and runs the epilogue. So no block waits for another, and the result is bitwise deterministic.

use crate::instruction::note::AccumulatorCount;
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, memory, special, wgmma};
use crate::schedule::work::{Split, Work};
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

const LANES: usize = warp::LANES as usize;
/// The consumer registers that the accumulator and the loads in flight may take together.
const FIX_UP_REGISTERS: usize = 216;

/// The partial sums of a task: the [`Fragments`] of one accumulator, or a tuple of them.
pub trait PartialSums<T: Tiling>: AccumulatorCount {
    /// The fragments of the first accumulator.
    fn first(&self) -> &Fragments<T>;

    /// As [`first`](Self::first), to change.
    fn first_mut(&mut self) -> &mut Fragments<T>;

    /// Writes the partial sums to this K-split's slot in the workspace, as accumulators `index` and onwards.
    ///
    /// # Safety
    ///
    /// Only `FixUp::merge` calls it.
    unsafe fn write_partials(&self, fix_up: &FixUp, index: u32);

    /// Adds the other K-splits' partial sums to these.
    ///
    /// # Safety
    ///
    /// Only `FixUp::merge` calls it, once all splits have arrived.
    unsafe fn add_partials(&mut self, fix_up: &FixUp, index: u32);

    /// Converts to `f32` the accumulators that hold `i32`s, for each of which `integers` has a bit.
    fn convert_integers(&mut self, integers: u32);
}

#[derive(Clone, Copy)]
pub(crate) struct Workspace {
    pub partials: u64,
    pub counters: u64,
}

/// One warp's place in the workspace.
pub struct FixUp {
    /// This lane's first vector of the first split.
    first: *mut [f32; 4],
    /// The 16-byte vectors that a lane holds of one accumulator.
    vectors: usize,
    accumulators: usize,
    /// A bit for each accumulator that holds `i32`s.
    integers: u32,
    own: u32,
    splits: u32,
    /// The warp's columns that lie inside the output.
    cols: u32,
}

impl FixUp {
    /// Returns whether this warp arrived last, in which case `sums` now holds the total of all K-splits.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn merge<T: Tiling, S: PartialSums<T>>(
        work: &Work,
        workspace: Workspace,
        warp: u32,
        sums: &mut S,
        integers: u32,
    ) -> bool {
        let blocks = T::SPEC.cluster_blocks();
        let Split { tile, index: own, count: splits } = work.split();
        let cols = sums.first().shape[1].saturating_sub(sums.first().origin.col);
        // Hidden from the compiler, so that the addresses hold no registers during the mainloop.
        let (block, warp) = (hint::opaque(special::block_idx_x()), hint::opaque(warp));
        let share = (tile * blocks + block % blocks) * T::SPEC.tile_warps() + warp % T::SPEC.tile_warps();
        let counter = (workspace.counters as *mut u32).wrapping_add(share as usize);
        let (vectors, accumulators) = (sums.first().values.as_ref().len() / 4, S::COUNT as usize);
        let first = (workspace.partials as *mut [f32; 4])
            .wrapping_add((share * splits) as usize * (accumulators * vectors * LANES) + hint::opaque(lane()) as usize);
        let fix_up = Self { first, vectors, accumulators, integers, own, splits, cols };

        // SAFETY: the runtime provides the slots and counters. A slot is written by one warp, which then arrives with
        // release, and is read only after an acquire has seen all arrive.
        unsafe {
            let is_last = fix_up.starts_the_sum() && warp::broadcast(memory::load_acquire(counter)) == splits - 1;
            if !is_last {
                sums.write_partials(&fix_up, 0);
                warp::sync();
                if warp::broadcast(memory::fetch_add_if(lane() == 0, counter, 1)) != splits - 1 {
                    return false;
                }
            }
            warp::sync();
            memory::store_global_if(lane() == 0, counter, 0);
            sums.add_partials(&fix_up, 0);
        }
        true
    }

    /// Splits 0 and 1 commute exactly, so if either arrives last its partial sums need not go through memory.
    #[inline(always)]
    fn starts_the_sum(&self) -> bool {
        self.own <= 1
    }

    #[inline(always)]
    fn slot(&self, split: u32, accumulator: u32, vector: usize) -> *mut [f32; 4] {
        let split_vectors = self.accumulators * self.vectors * LANES;
        self.first.wrapping_add(split as usize * split_vectors + (accumulator as usize * self.vectors + vector) * LANES)
    }
}

impl<T: Tiling> AccumulatorCount for Fragments<T> {
    const COUNT: u32 = 1;
}

impl<T: Tiling> PartialSums<T> for Fragments<T> {
    #[inline(always)]
    fn first(&self) -> &Self {
        self
    }

    #[inline(always)]
    fn first_mut(&mut self) -> &mut Self {
        self
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn write_partials(&self, fix_up: &FixUp, index: u32) {
        for (vector, values) in self.values.as_ref().as_chunks().0.iter().enumerate() {
            // SAFETY: `merge` is the caller, and this slot of the workspace belongs to this warp alone.
            unsafe { memory::store_global_vector(fix_up.slot(fix_up.own, index, vector), *values) };
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn add_partials(&mut self, fix_up: &FixUp, accumulator: u32) {
        let (sums, starts_the_sum) = (self.values.as_mut(), fix_up.starts_the_sum());
        let is_integer = fix_up.integers >> accumulator & 1 != 0;
        let zero = if is_integer { 0.0 } else { -0.0 };
        for sum in sums.iter_mut() {
            *sum = if starts_the_sum { *sum } else { zero };
        }
        let (held, terms) = (fix_up.accumulators * sums.len(), fix_up.splits - u32::from(starts_the_sum));
        // Loads several K-splits at a time, as registers allow. Otherwise each would cost a memory round trip.
        let together = (128 / held as u32).clamp(1, 4);
        let band_vectors = T::LAYOUT.warp_cols() as usize / 8;
        let group_vectors = (FIX_UP_REGISTERS.saturating_sub(held) / 4).clamp(4, 16);
        let band_groups = band_vectors.div_ceil(group_vectors);
        let groups = T::LAYOUT.bands() as usize * band_groups;
        for round in 0..terms.div_ceil(together) {
            hint::keep_loop_rolled();
            for index in (0..together).map(|offset| round * together + offset) {
                let split = index + u32::from(starts_the_sum && index >= fix_up.own);
                for group in 0..groups {
                    let (band, start) = (group / band_groups, group % band_groups * group_vectors);
                    // The branch also keeps ptxas from starting more loads than there are registers for.
                    if groups > 1 && 8 * start as u32 >= hint::opaque(fix_up.cols) {
                        continue;
                    }
                    for vector in
                        band * band_vectors + start..band * band_vectors + band_vectors.min(start + group_vectors)
                    {
                        let from = fix_up.slot(split, accumulator, vector);
                        let is_wanted = together == 1 || index < terms;
                        // SAFETY: `merge` is the caller, and has seen every other K-split arrive.
                        let terms = unsafe { memory::load_global_vector_if(is_wanted, from) };
                        let add = |sum: f32, term: f32| match is_integer {
                            true => {
                                f32::from_bits(sum.to_bits().wrapping_add(if is_wanted { term.to_bits() } else { 0 }))
                            }
                            false => sum + term,
                        };
                        let sums = &mut sums.as_chunks_mut::<4>().0[vector];
                        *sums = core::array::from_fn(|index| add(sums[index], terms[index]));
                        wgmma::pin(sums);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn convert_integers(&mut self, integers: u32) {
        if integers & 1 != 0 {
            for value in self.values.as_mut() {
                *value = value.to_bits() as i32 as f32;
            }
        }
    }
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),*))*) => {$(
        impl<$($name: AccumulatorCount),*> AccumulatorCount for ($($name,)*) {
            const COUNT: u32 = 0 $(+ $name::COUNT)*;
        }

        impl<T: Tiling, $($name: PartialSums<T>),*> PartialSums<T> for ($($name,)*) {
            #[inline(always)]
            fn first(&self) -> &Fragments<T> {
                self.0.first()
            }

            #[inline(always)]
            fn first_mut(&mut self) -> &mut Fragments<T> {
                self.0.first_mut()
            }

            #[inline(always)]
            #[track_caller]
            unsafe fn write_partials(&self, fix_up: &FixUp, mut index: u32) {
                $(index += $name::COUNT;
                // SAFETY: the caller's contract covers each field.
                unsafe { self.$field.write_partials(fix_up, index - $name::COUNT) };)*
            }

            #[inline(always)]
            #[track_caller]
            unsafe fn add_partials(&mut self, fix_up: &FixUp, mut index: u32) {
                $(index += $name::COUNT;
                // SAFETY: the caller's contract covers each field.
                unsafe { self.$field.add_partials(fix_up, index - $name::COUNT) };)*
            }

            #[inline(always)]
            fn convert_integers(&mut self, integers: u32) {
                let mut index = 0;
                $(index += $name::COUNT;
                self.$field.convert_integers(integers >> (index - $name::COUNT));)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
