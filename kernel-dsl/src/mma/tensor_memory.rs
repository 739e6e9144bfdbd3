//! Multiplication on `sm_100a`: one thread of a spare warp issues a tile's MMAs into tensor memory, and the consumers
//! only load the result.

use super::multiplier::{Accumulators, Multiplier};
use crate::descriptor::ScaleBlock;
use crate::instruction::tcgen05::{self, Product, Scales, TensorAddr};
use crate::instruction::warp::{self, LANES, WARPGROUP_WARPS};
use crate::instruction::wgmma::{self, DEPTH_BYTES, Inputs, Registers};
use crate::instruction::{cluster, mbarrier, mma};
use crate::load::microscales::{staged_tile, word_and_byte};
use crate::load::tma::boxes;
use crate::pipeline::block::Consumer;
use crate::pipeline::ring::RingStage;
use crate::pipeline::spare_warps::SpareWarps;
use crate::pipeline::stages::{Fill, SpareWork, Stage};
use crate::pipeline::tensor_memory::SCALE_TILE_COLUMNS;
use crate::schedule::work::Work;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling, place_in_cluster};

/// The spare warps' work `W`, and on `sm_100a` the MMAs too, which the first spare warp issues.
pub(crate) struct WithIssuer<W>(pub W);

impl<T: Tiling, I: Inputs, W: SpareWarps<T, I>> SpareWarps<T, I> for WithIssuer<W> {
    const WORK: SpareWork = if T::SPEC.uses_tensor_memory() { SpareWork::Multiply } else { W::WORK };

    #[inline(always)]
    fn serve(&self, fill: &mut Fill<T, I>, warp: u32, work: &Work) {
        if const { !T::SPEC.uses_tensor_memory() } || warp > 0 {
            self.0.serve(fill, warp, work);
        } else if place_in_cluster::<T>()[0] == 0 {
            // SAFETY: this is the whole of the one warp that issues its cluster's MMAs.
            unsafe { issue_tile(fill, work) }
        }
    }
}

/// Waits for an accumulator, multiplies each of the work's stages into it, and passes it to the consumers.
#[inline(always)]
unsafe fn issue_tile<T: Tiling, I: Inputs>(fill: &mut Fill<T, I>, work: &Work) {
    let (start, accumulator) = (fill.tensor_memory.start(), fill.accumulators.wait_empty::<false>());
    let sums = start.offset(0, accumulator.data.0);
    for index in 0..work.stages() {
        let stage = fill.ring.advance();
        // SAFETY: the stage is full after the wait. `elect` always picks the same thread, so a commit covers every MMA.
        unsafe {
            if const { T::SPEC.is_pair() && T::SPEC.is_microscaled() } {
                cluster::wait_acquiring(stage.full, stage.parity);
            } else {
                mbarrier::wait(stage.full, stage.parity);
            }
            warp::sync();
            if warp::elect() {
                tcgen05::fence_after_sync();
                issue_stage::<T, I>(stage, sums, start.offset(0, T::SPEC.scales_column(stage.index)), index > 0);
                tcgen05::commit(T::SPEC.is_pair(), stage.empty);
                if index + 1 == work.stages() {
                    tcgen05::commit(T::SPEC.is_pair(), accumulator.full);
                }
            }
            warp::sync();
        }
    }
}

/// Starts the MMAs of a full stage, after copying any block scales to the columns at `scales`.
#[inline(always)]
unsafe fn issue_stage<T: Tiling, I: Inputs>(stage: RingStage, sums: TensorAddr, scales: TensorAddr, accumulates: bool) {
    let ((a_box, b_box), is_pair) = (const { boxes::<T, I>() }, T::SPEC.is_pair());
    let (a, b) = (a_box.descriptor(stage.data), b_box.descriptor(stage.data).offset(T::SPEC.rows * K_BLOCK_BYTES));
    let shape = [T::SPEC.rows * T::SPEC.cluster_blocks(), T::SPEC.cols];
    let columns_of =
        |band: u32, word: u32| scales.offset(0, (word * T::SPEC.scale_bands() + band) * SCALE_TILE_COLUMNS);
    // SAFETY: the stage is full, and the MMAs that last read its columns of scales ended before it was refilled.
    unsafe {
        for word in 0..T::SPEC.scale_words() {
            for band in 0..T::SPEC.scale_bands() {
                tcgen05::copy_scales(is_pair, columns_of(band, word), staged_tile::<T>(stage.data, band, word));
            }
        }
        for step in 0..K_BLOCK_BYTES / DEPTH_BYTES {
            let (a, b) = (a.offset(step * a_box.step_bytes()), b.offset(step * b_box.step_bytes()));
            let product = Product { sums, shape, a, b, accumulates: accumulates || step > 0 };
            if let Some(block) = T::SPEC.scales {
                let (word, byte) = word_and_byte::<T>(step);
                let is_mx = matches!(block, ScaleBlock::Mx);
                let scales = Scales { is_mx, of_a: columns_of(0, word), of_b: columns_of(1, word), byte };
                tcgen05::multiply_scaled::<I>(is_pair, product, scales);
            } else {
                tcgen05::multiply::<I>(is_pair, product);
            }
        }
    }
}

/// A warp's share of an accumulator in tensor memory. The one stage of each task is the finished accumulator, which it
/// loads and releases at once. With `INTEGERS`, the sums are `i32`s.
pub struct TensorMemoryAccumulator<T: Tiling, const INTEGERS: bool> {
    sums: T::Sums,
    /// The warp's first lane, in the first accumulator.
    share: TensorAddr,
}

impl<T: Tiling, const INTEGERS: bool> Multiplier<T> for TensorMemoryAccumulator<T, INTEGERS> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        let first_lane = consumer.warp() % WARPGROUP_WARPS * LANES + consumer.index() * mma::ROWS;
        Self { sums: T::Sums::ZERO, share: consumer.tensor_memory.start().offset(first_lane, 0) }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, finished: Stage<T, I>) {
        // SAFETY: the whole warp is here, the MMAs have ended, and the release follows the wait for the loads.
        unsafe {
            warp::sync();
            tcgen05::fence_after_sync();
            for (index, square) in self.sums.as_mut().as_chunks_mut::<8>().0.iter_mut().enumerate() {
                tcgen05::load(self.share.offset(0, finished.data.0 + 16 * index as u32), square);
            }
            tcgen05::wait_for_loads();
            wgmma::pin(self.sums.as_mut());
            tcgen05::fence_before_sync();
            warp::sync();
            finished.release.arrive_if(true);
        }
        finished.duty.done();
    }
}

// SAFETY: `mma` has released the accumulator.
unsafe impl<T: Tiling, const INTEGERS: bool> Accumulators<T> for TensorMemoryAccumulator<T, INTEGERS> {
    type Sums = Fragments<T>;
    const INTEGERS: u32 = INTEGERS as u32;

    #[inline(always)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        locate(self.sums)
    }
}
