//! Quantises a tensor, its transpose or both, in one pass over it.

use tilewright_dsl::instruction::{barrier, copy, hint, memory, special, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Packed, SharedArray};

use super::history::Scratch;
pub use super::job::{Job, Target};
use super::line::Line;
use super::nv::{self, Factors};
use super::rule::{self, NvScale};
use super::segment::array;
use super::tile::{self, BlockMax, Tile, rolled};

/// The values of `SCALES`: one scale per tensor, an `f32` per block, MXFP8's E8M0 scales, and NVFP4's e4m3 scales.
pub const PER_TENSOR: u32 = 0;
pub const PER_BLOCK: u32 = 1;
pub const MX: u32 = 2;
pub const NV: u32 = 3;

/// The register limit for five blocks per SM, so that some blocks load while others store.
const FIVE_BLOCKS_AN_SM: u32 = 48;

impl Target {
    /// Stores the reciprocal of the per-tensor scale, if `tile` is its group's first. One thread per block calls this.
    #[inline(always)]
    unsafe fn store_inverse<T: Float>(&self, tile: Tile<T>, inverse: f32) {
        let to = (self.inverse as *mut f32).wrapping_add(tile.group as usize);
        // SAFETY: the caller guarantees that `self.inverse` is 0 or has an entry for each group.
        unsafe { memory::store_global_if(tile.is_first & (self.inverse != 0), to, inverse) }
    }
}

impl Job {
    /// Completes the tile's load, with a barrier. Returns its group's scale, and an upper bound on the tile's amax.
    #[inline(always)]
    unsafe fn tensor_scale<T: Float>(&self, shared: &mut SharedMemory, tile: Tile<T>) -> [f32; 2] {
        let (exists, leads) = (tile.group < self.source.groups, thread::thread_idx_x() == 0);
        let settled = shared.array::<f32, 2>();
        let (block_max, of_history) = (BlockMax::new(shared), Scratch::new(shared));
        // SAFETY: the caller's promise. Branches around barriers are block-uniform, and one follows thread 0's writes.
        unsafe {
            if thread::thread_idx_x() < warp::LANES {
                let given = self.scaling.given(tile.group, exists);
                let found = self.scaling.found(0, tile.group, exists & (given == 0.0));
                if leads {
                    let scale = if given != 0.0 { given } else { self.scale(found) };
                    settled.write(0, scale);
                    settled.write(1, found);
                    self.targets[0].store_inverse(tile, 1.0 / scale);
                    self.targets[1].store_inverse(tile, 1.0 / scale);
                }
            }
            copy::wait_all();
            self.prelude.apply(tile, &self.source);
            let amax = if self.scaling.given.address != 0 {
                f32::from_bits(block_max.of(tile.own_amax()))
            } else {
                thread::sync_threads();
                settled.read(1)
            };
            let records = leads & exists & (self.record.address != 0) & rule::is_usable(amax);
            memory::reduce_max_if(records, self.record.at(tile.group), amax.to_bits());
            if tile.is_first & (self.ledger.histories != 0) {
                self.ledger.open::<T>(of_history, &self.source, tile.group, amax);
            }
            [settled.read(0), amax]
        }
    }
}

/// NVFP4's per-tensor scales. One thread computes them into shared memory, so they hold no registers until needed.
#[derive(Clone, Copy)]
struct NvScales(SharedArray<f32, 5>);

impl NvScales {
    /// The index of the call count. The two floats of each target's [`NvScale`] come before it.
    const CALL: u32 = 4;

    /// Computes the scales and stores their reciprocals. Contains a block-wide barrier.
    #[inline(always)]
    unsafe fn new<T: Float>(shared: &mut SharedMemory, job: &Job, tile: Tile<T>) -> Self {
        let (this, scaling) = (Self(shared.array()), &job.scaling);
        // SAFETY: the caller guarantees that the job's addresses are valid, and that the whole block makes this call.
        unsafe {
            if thread::thread_idx_x() < warp::LANES {
                let calls = memory::load_global_if(scaling.calls != 0, scaling.calls as *const u32);
                let found: [f32; 2] = array(|which| scaling.found(which, tile.group, tile.group < job.source.groups));
                if thread::thread_idx_x() == 0 {
                    // `find_amax` has already incremented the counter for this call.
                    this.0.write(Self::CALL, f32::from_bits(calls.wrapping_sub(u32::from(scaling.calls != 0))));
                    for (axis, target) in job.targets.iter().enumerate() {
                        let scale = NvScale::new(if target.transforms != 0 { found[1] } else { found[0] });
                        this.0.write(2 * axis as u32, scale.inverse);
                        this.0.write(2 * axis as u32 + 1, scale.sixth);
                        target.store_inverse(tile, scale.inverse);
                    }
                }
            }
            thread::sync_threads();
        }
        this
    }

    #[inline(always)]
    unsafe fn of_copy(self, axis: u32) -> NvScale {
        // SAFETY: `new` ends with a barrier, and the caller's `axis` is 0 or 1.
        unsafe { NvScale { inverse: self.0.read(2 * axis), sixth: self.0.read(2 * axis + 1) } }
    }
}

/// Quantises one tile per block.
///
/// # Safety
///
/// Every non-zero address in `job` is valid for the size that its field describes, no two of those buffers overlap, and
/// nothing else accesses the memory written. For [`PER_TENSOR`] and [`NV`], [`super::amax`] has run first.
#[kernel(arch: [sm_80, sm_90a], for T in [f32, f16, bf16], for SCALES in [0, 1, 2, 3])]
pub unsafe fn quantize<T: Float, const SCALES: u32>(mut shared: SharedMemory, job: Packed<Job>) {
    if const { SCALES == PER_TENSOR && special::has_fp8() && matches!(T::DTYPE, DType::BF16) } {
        hint::limit_registers::<FIVE_BLOCKS_AN_SM>();
    }
    let job = &job.get();
    let tile = Tile::<T>::new(Tile::<T>::room(&mut shared), &job.source, thread::block_idx_x());
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    if tile.plane >= job.source.extents[0] {
        return;
    }
    // SAFETY: the caller's promise. Every branch around a barrier is uniform across the block.
    unsafe {
        let tile = tile.within_group(&job.source);
        tile.load(&job.source);
        job.prelude.prefetch(tile);
        if SCALES == NV {
            let scales = NvScales::new(&mut shared, job, tile);
            let factors = Factors::fill(&mut shared, |axis| scales.of_copy(axis));
            copy::wait_all();
            job.prelude.apply(tile, &job.source);
            thread::sync_threads();
            let call = scales.0.read(NvScales::CALL).to_bits();
            nv::write_copy(job, tile, false, scales.of_copy(0), factors, call);
            return nv::write_copy(job, tile, true, scales.of_copy(1), factors, call);
        }
        let (mut scale, mut amax) = (1.0, 0.0);
        if SCALES == PER_TENSOR {
            [scale, amax] = job.tensor_scale(&mut shared, tile);
        } else {
            copy::wait_all();
            job.prelude.apply(tile, &job.source);
            let block_max = BlockMax::new(&mut shared);
            if SCALES == PER_BLOCK && job.has_squares != 0 {
                amax = f32::from_bits(block_max.of(tile.own_amax()));
                scale = job.scale(amax);
            } else {
                thread::sync_threads();
            }
        }
        write_copy::<T, SCALES>(job, tile, false, scale, amax);
        write_copy::<T, SCALES>(job, tile.renumbered(&job.source, thread::block_idx_x()), true, scale, amax);
    }
}

/// Writes one fp8 copy of a tile. `scale` and `amax` belong to the tensor, or to a 128x128 scale block.
#[inline(always)]
unsafe fn write_copy<T: Float, const SCALES: u32>(job: &Job, tile: Tile<T>, is_column: bool, scale: f32, amax: f32) {
    if job.targets[usize::from(is_column)].data == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        rolled!(turn in 2 => {
            let within = tile::line(turn);
            let line = Line::new(job, tile, is_column, within);
            let segments = [tile.segment(is_column, within, 0), tile.segment(is_column, within, 1)];
            match SCALES {
                PER_TENSOR => line.write_fp8(segments, [scale; 2], amax.to_bits()),
                PER_BLOCK => line.write_block(segments, scale, amax.to_bits()),
                _ => line.write_mx(segments),
            }
        });
    }
}
