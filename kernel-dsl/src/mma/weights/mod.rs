//! The accumulator for quantised weights, which it dequantises in registers.
#![allow(clippy::needless_range_loop, reason = "LLVM does not always unroll a slice's iterator")]

mod decode;

use self::decode::{BlockPairs, Codes, ones};
use super::multiplier::{Accumulators, Multiplier};
use crate::element::{DType, Element};
use crate::instruction::warp::{self, WARPGROUP_THREADS, lane};
use crate::instruction::wgmma::{self, Descriptor, Inputs, Registers, Wgmma};
use crate::instruction::{SharedAddr, barrier, hint, mma, special};
use crate::load::cp_async::swizzled;
use crate::load::tma::boxes;
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::LastStage;
use crate::pipeline::stages::Stage;
use crate::schedule::work::Work;
use crate::tensor::fragments::Fragments;
use crate::tensor::slab::{Slab, slab, stage_slabs};
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

const SMALLEST_ROWS: u32 = 16;
const MAX_BANDS: usize = 4;
/// The most quantisation blocks, over all bands, that are multiplied between two wgmma waits.
const MAX_BATCH: usize = 4;
/// The partial sums that a thread may have at once.
const MAX_PARTIALS: u32 = 64;

/// The accumulator for quantised weights. With `EXACT`, the tensor cores multiply a block's integer codes, and its
/// scale is applied to that partial sum in `f32`. Otherwise they multiply the weights, rounded to the type of A.
///
/// An offset multiplies the block's sum of A, which takes a further `mma.sync` with ones. So an exact tile uses `mma.sync`
/// if its format has offsets or multipliers.
///
/// Wgmmas read the weights from registers until they complete. Without `EXACT`, two sets of registers take turns, so one
/// batch is decoded while the other is multiplied. With it, the partial sums take that room and each batch is waited for.
/// Decoding competes with wgmma for the register file, so the 16-row tile uses `mma.sync` on Hopper too.
pub struct DecodingAccumulator<T: Tiling, const EXACT: bool> {
    sums: T::Sums,
    /// The byte offset of this warpgroup's first band in a stage.
    offset: u32,
    /// The rows of A, or of this group, from the tile's first row on.
    rows: u32,
    /// Whether there is a `last` stage. With `OVERLAPS`, its last batch of wgmmas is still in flight.
    holds_a_stage: bool,
    last: LastStage<T>,
}

/// Adds a block's partial sums, times the scales of their two rows.
#[inline(always)]
fn add_scaled(sums: &mut [f32], partial: &[f32], scales: [f32; 2]) {
    for index in 0..partial.len() {
        sums[index] = crate::math::fma(partial[index], scales[index / 2 % 2], sums[index]);
    }
}

impl<T: Tiling, const EXACT: bool> DecodingAccumulator<T, EXACT> {
    /// Whether each batch of wgmmas stays in flight while the next is decoded into other registers.
    const OVERLAPS: bool = !EXACT && !T::SPEC.is_portable();

    /// A zeroed accumulator for `work`, where A has `rows` rows.
    #[inline(always)]
    pub(crate) fn for_work(consumer: &Consumer<T>, work: &Work, rows: u32) -> Self {
        let zero = Self::zero(consumer);
        Self { rows: work.row_end().unwrap_or(rows).saturating_sub(work.row()), ..zero }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn codes(&self, stage: SharedAddr, band: u32, index: u32) -> Codes {
        let slab = stage + self.offset + (band * stage_slabs::<T>() + index) * const { slab::<T>().bytes() };
        // SAFETY: the caller may read the stage.
        unsafe { Codes::load::<T>(slab, special::thread_idx_x() % WARPGROUP_THREADS) }
    }

    #[inline(always)]
    fn band(&mut self, band: u32) -> &mut [f32] {
        &mut self.sums.as_mut()[(band * T::SPEC.rows / 2) as usize..][..T::SPEC.rows as usize / 2]
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn multiply_by_warpgroups<I: Inputs>(&mut self, stage: &Stage<T, I>) {
        let (bands, a) = (T::LAYOUT.bands(), const { boxes::<T, I>().0 }.descriptor(stage.data));
        let of_a = |index: u32, step: u32| -> Descriptor {
            a.offset(index * T::SPEC.rows * K_BLOCK_BYTES + step * wgmma::DEPTH_BYTES)
        };
        let blocks = 2 * stage_slabs::<T>() * bands;
        let cap = if EXACT { (2 * MAX_PARTIALS / T::SPEC.rows).clamp(1, MAX_BATCH as u32) } else { MAX_BATCH as u32 };
        let len = cap.min(1 << blocks.trailing_zeros() >> u32::from(Self::OVERLAPS));
        // A block's slab along K, its band, and which of that slab's two it is.
        let place = |block: u32| (block / 2 / bands, block / 2 % bands, block % 2);
        let mut codes = [Codes::ZERO; MAX_BATCH / 2];
        // SAFETY: the caller's whole warpgroup may read the stage. No wgmma's registers are touched before its wait.
        unsafe {
            for first in (0..blocks / len).map(|run| run * len) {
                let mut weights: [BlockPairs; MAX_BATCH] = [[[0; 4]; 2]; MAX_BATCH];
                let mut partials = [<T::Wide as Wgmma>::Registers::ZERO; MAX_BATCH];
                for at in 0..len as usize {
                    let (index, band, block) = place(first + at as u32);
                    if block == 0 {
                        codes[at / 2] = self.codes(stage.data, band, index);
                    }
                    let pairs = if EXACT {
                        codes[at / 2].integers::<T, I::A>(block)
                    } else {
                        codes[at / 2].rounded::<T, I::A>(block)
                    };
                    // The words must be ready before the fence.
                    weights[at] = [pairs[0].map(hint::opaque), pairs[1].map(hint::opaque)];
                }
                wgmma::fence();
                for step in 0..2 * len {
                    // Wgmmas into the same registers keep their order, and independent ones are interleaved.
                    let (at, half) = if EXACT { (step % len, step / len) } else { (step / 2, step % 2) };
                    let (index, band, block) = place(first + at);
                    let (sums, adds) =
                        if EXACT { (partials[at as usize].as_mut(), half > 0) } else { (self.band(band), true) };
                    let weights = weights[at as usize][half as usize];
                    T::Wide::multiply_registers::<I>(sums, weights, of_a(index, 2 * block + half), adds);
                }
                wgmma::commit();
                if Self::OVERLAPS {
                    wgmma::wait::<1>();
                    if first == 0 {
                        warp::sync();
                        self.last.release.arrive_if(self.holds_a_stage);
                    }
                    continue;
                }
                wgmma::wait::<0>();
                if first + len == blocks {
                    warp::sync();
                    stage.release.arrive_if(true);
                }
                for at in 0..len as usize {
                    let (_, band, block) = place(first + at as u32);
                    if EXACT {
                        wgmma::pin(partials[at].as_mut());
                        add_scaled(self.band(band), partials[at].as_ref(), codes[at / 2].scales::<T>(block, 0));
                    }
                }
                wgmma::pin(self.sums.as_mut());
            }
        }
    }

    /// Multiplies the tile's first `rows`, a constant multiple of 8.
    #[inline(always)]
    #[track_caller]
    unsafe fn multiply_by_warps<I: Inputs>(&mut self, stage: &Stage<T, I>, rows: u32) {
        let (bands, slab) = (T::LAYOUT.bands() as usize, const { slab::<T>() });
        // SAFETY: the caller's whole warp may read the stage.
        unsafe {
            for index in 0..stage_slabs::<T>() {
                let mut codes = [Codes::ZERO; MAX_BANDS];
                for band in 0..bands {
                    codes[band] = self.codes(stage.data, band as u32, index);
                }
                for block in 0..2 {
                    let mut weights: [BlockPairs; MAX_BANDS] = [[[0; 4]; 2]; MAX_BANDS];
                    for band in 0..bands {
                        weights[band] = codes[band].integers::<T, I::A>(block);
                    }
                    for eighth in 0..rows / 8 {
                        let lines = stage.data + (index * T::SPEC.rows + 8 * eighth) * K_BLOCK_BYTES;
                        let a = mma::load_matrices(lines + swizzled(lane() % 8, 4 * block + lane() / 8));
                        let multiply = |sums: &mut [f32; 4], weights: [u32; 4], step: usize| {
                            if const { matches!(I::A::DTYPE, DType::F16) } {
                                mma::multiply_f16(sums, weights, [a[2 * step], a[2 * step + 1]]);
                            } else {
                                mma::multiply_bf16(sums, weights, [a[2 * step], a[2 * step + 1]]);
                            }
                        };
                        let mut totals = [0.0; 4];
                        if slab.has_offset {
                            multiply(&mut totals, ones::<I::A>(), 0);
                            multiply(&mut totals, ones::<I::A>(), 1);
                        }
                        for band in 0..bands {
                            let (sums, mut partial) = (&mut self.band(band as u32)[4 * eighth as usize..], [0.0; 4]);
                            for step in 0..2 {
                                multiply(&mut partial, weights[band][step], step);
                                if step == 1 || slab.has_fine_scales {
                                    add_scaled(sums, &partial, codes[band].scales::<T>(block, step as u32));
                                    partial = [0.0; 4];
                                }
                            }
                            if slab.has_offset {
                                add_scaled(sums, &totals, codes[band].offsets::<T>(block));
                            }
                        }
                    }
                }
            }
            if T::SPEC.cluster_blocks() > 1 {
                // An arrival in another block could otherwise overtake the last loads.
                barrier::fence_async_proxy();
            }
            warp::sync();
            stage.release.arrive_if(true);
        }
    }
}

impl<T: Tiling, const EXACT: bool> Multiplier<T> for DecodingAccumulator<T, EXACT> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let slabs_before = consumer.first_row() / Slab::SIDE * stage_slabs::<T>();
        let offset = stage_slabs::<T>() * T::SPEC.rows * K_BLOCK_BYTES + slabs_before * const { slab::<T>().bytes() };
        Self {
            sums: T::Sums::ZERO,
            offset,
            rows: u32::MAX,
            holds_a_stage: false,
            last: LastStage::none(consumer.staging),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        // SAFETY: the stage is full until the method that multiplies it releases it.
        unsafe {
            if const { !T::SPEC.is_portable() && (!EXACT || T::SPEC.rows > SMALLEST_ROWS && slab::<T>().factor_words() == 2) }
            {
                self.multiply_by_warpgroups(&stage);
            } else if T::SPEC.rows == SMALLEST_ROWS && self.rows <= SMALLEST_ROWS / 2 {
                self.multiply_by_warps(&stage, SMALLEST_ROWS / 2);
            } else {
                self.multiply_by_warps(&stage, T::SPEC.rows);
            }
        }
        self.holds_a_stage = true;
        self.last.replace(stage);
    }
}

// SAFETY: the accumulator holds at most one stage, which `wait` releases.
unsafe impl<T: Tiling, const EXACT: bool> Accumulators<T> for DecodingAccumulator<T, EXACT> {
    type Sums = Fragments<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn wait(mut self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        if Self::OVERLAPS {
            // SAFETY: the whole warpgroup holds the accumulator, and every task has a stage.
            unsafe {
                wgmma::wait::<0>();
                warp::sync();
                self.last.release.arrive_if(true);
            }
            wgmma::pin(self.sums.as_mut());
        }
        locate(self.sums)
    }
}
