//! The accumulator of a weight gradient: a stage's patch of x, gathered tap by tap, times its box of dy.

mod portable;

use super::mma_sync::widening_factor;
use super::multiplier::{Accumulators, Multiplier};
use crate::instruction::warp::{self, WARPGROUP_WARPS, lane};
use crate::instruction::wgmma::{self, Inputs, Registers, Wgmma};
use crate::instruction::{SharedAddr, hint};
use crate::load::conv::gather::{self, swizzled_by};
use crate::packed::Packed;
use crate::pipeline::block::Consumer;
use crate::pipeline::stages::Stage;
use crate::tensor::conv_geometry::{DY, Geometry, Reading, SLOT_CHANNELS, X};
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// The number of bands in the tallest and narrowest tile.
const MAX_BANDS: usize = 16;
/// The K steps that are issued before each wgmma wait, after which fp8 partial sums are promoted.
const BATCH_STEPS: u32 = 4;
/// With at most this many accumulator registers and no promotion, a thread has room to issue twice as many steps.
const LONG_BATCH_SUMS: u32 = 96;

/// The accumulator of a convolution's tile. With `PROMOTES`, each batch of K steps is promoted into `f32` registers.
///
/// A warpgroup waits for each band's wgmmas, because they read A from its registers until they complete. The other
/// consumers keep the tensor cores busy meanwhile.
pub struct PatchAccumulator<T: Tiling, const PROMOTES: bool> {
    sums: T::Sums,
    geometry: Packed<Geometry>,
    /// For each band, the stage offset of the line that this lane loads, before the step's offset is added.
    lines: [u32; MAX_BANDS],
    /// The number of bands in which this warpgroup (on `sm_80`, this warp) has slots in use.
    bands: u32,
    first_col: u32,
    /// On `sm_80`, the [`widening_factor`] of the inputs.
    factor: f32,
}

impl<T: Tiling, const PROMOTES: bool> PatchAccumulator<T, PROMOTES> {
    /// A zeroed accumulator, for stages that are laid out as `geometry` says.
    #[inline(always)]
    pub(crate) fn for_geometry<I: Inputs>(consumer: &Consumer<T>, geometry: Packed<Geometry>) -> Self {
        let (slot, band_slots) = (consumer.corner().row / SLOT_CHANNELS, T::LAYOUT.band_rows() / SLOT_CHANNELS);
        let mut sums = Self { geometry, ..Self::zero(consumer) };
        let line = geometry.lane_offset(X, lane());
        for band in 0..T::LAYOUT.bands() {
            sums.lines[band as usize] = line + geometry.slot_offset(slot + band * band_slots);
        }
        let first = if T::SPEC.is_portable() { slot } else { consumer.index() * WARPGROUP_WARPS };
        sums.bands = geometry.reading().slots.saturating_sub(first).div_ceil(band_slots);
        if const { T::SPEC.is_portable() } {
            sums.factor = const { widening_factor::<I>() };
        }
        sums
    }

    /// Multiplies `STEPS` steps from `first` on, a band at a time.
    #[inline(always)]
    #[track_caller]
    unsafe fn multiply_steps<I: Inputs, const STEPS: usize>(
        &mut self,
        stage: SharedAddr,
        reading: &Reading,
        first: u32,
    ) {
        let (mut patches, mut boxes) = ([stage; STEPS], [reading.descriptor; STEPS]);
        for step in 0..STEPS {
            patches[step] = stage + self.geometry.step_offset(X, first + step as u32);
            boxes[step] = boxes[step].offset((stage.0 & 0x3FFFF) + self.geometry.step_offset(DY, first + step as u32));
        }
        let (lines, band_sums) = (self.lines, T::SPEC.cols as usize / 2);
        // SAFETY: the caller's whole warpgroup may read the stage. No wgmma's registers are touched before its wait.
        unsafe {
            for band in 0..T::LAYOUT.bands() {
                // With a `break`, the loop would not be unrolled.
                if band > 0 && band >= self.bands {
                    continue;
                }
                let sums = &mut self.sums.as_mut()[band as usize * band_sums..][..band_sums];
                let (mut a, mut partial) = ([[0; 4]; STEPS], <T::Wide as Wgmma>::Registers::ZERO);
                // These loads must not move ahead of the previous band's wait. When they did, ptxas 13.0 gave them
                // registers that running wgmmas still read, which no check of the PTX can see.
                for step in 0..STEPS {
                    a[step] = gather::load::<I>(swizzled_by(patches[step] + lines[band as usize], reading.swizzles[0]));
                }
                // The words must be ready before the fence.
                let a = a.map(|words| gather::arrange::<I>(words).map(hint::opaque));
                wgmma::fence();
                for step in 0..STEPS {
                    let (sums, adds) = if PROMOTES { (partial.as_mut(), step > 0) } else { (&mut *sums, true) };
                    T::Wide::multiply_registers::<I>(sums, a[step], boxes[step], adds);
                }
                wgmma::commit();
                wgmma::wait::<0>();
                if PROMOTES {
                    wgmma::pin(partial.as_mut());
                    sums.iter_mut().zip(partial.as_ref()).for_each(|(sum, term)| *sum += term);
                }
                wgmma::pin(sums);
            }
        }
    }
}

impl<T: Tiling, const PROMOTES: bool> Multiplier<T> for PatchAccumulator<T, PROMOTES> {
    /// An accumulator with no geometry and no bands, which reads nothing. `for_geometry` completes it.
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let (sums, first_col) = (T::Sums::ZERO, consumer.corner().col);
        Self { sums, geometry: Packed::at(0), lines: [0; MAX_BANDS], bands: 0, first_col, factor: 1.0 }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        let reading = self.geometry.reading();
        let (mut done, steps) = (0, if self.bands > 0 { reading.steps } else { 0 });
        // SAFETY: the stage is full until it is released, and a warpgroup agrees on every branch.
        unsafe {
            if const { T::SPEC.is_portable() } {
                for step in 0..steps {
                    hint::keep_loop_rolled();
                    self.step::<I>(stage.data, &reading, step);
                }
            } else {
                if const { !PROMOTES && T::LAYOUT.bands() * T::SPEC.cols / 2 <= LONG_BATCH_SUMS } {
                    while done + 8 <= steps {
                        hint::keep_loop_rolled();
                        self.multiply_steps::<I, 8>(stage.data, &reading, done);
                        done += 8;
                    }
                    // The sides of most images are multiples of 7.
                    if steps - done == 7 {
                        self.multiply_steps::<I, 7>(stage.data, &reading, done);
                        done += 7;
                    }
                }
                while done + BATCH_STEPS <= steps {
                    hint::keep_loop_rolled();
                    self.multiply_steps::<I, { BATCH_STEPS as usize }>(stage.data, &reading, done);
                    done += BATCH_STEPS;
                }
                // A plain `match` would become a jump through a table, which takes as long as a step.
                if hint::opaque(steps - done) == 3 {
                    self.multiply_steps::<I, 3>(stage.data, &reading, done);
                } else if hint::opaque(steps - done) == 2 {
                    self.multiply_steps::<I, 2>(stage.data, &reading, done);
                } else if steps - done == 1 {
                    self.multiply_steps::<I, 1>(stage.data, &reading, done);
                }
            }
            warp::sync();
            stage.release.arrive_if(true);
            warp::sync();
        }
        stage.duty.done();
    }
}

// SAFETY: `mma` has released every stage that `kept_stage` does not return.
unsafe impl<T: Tiling, const PROMOTES: bool> Accumulators<T> for PatchAccumulator<T, PROMOTES> {
    type Sums = Fragments<T>;

    #[inline(always)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        locate(self.sums).scaled(self.factor)
    }
}
