//! Scales and rounds a tensor, its transpose or both, in one pass over it.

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

/// The kinds of scale: one for the tensor, an `f32` for each block, MXFP8's and NVFP4's.
pub const PER_TENSOR: u32 = 0;
pub const PER_BLOCK: u32 = 1;
pub const MX: u32 = 2;
pub const NV: u32 = 3;

/// The registers that leave room for five blocks on an SM, so that some load while others store.
const FIVE_BLOCKS_AN_SM: u32 = 48;

impl Target {
    /// Stores the inverse of its tensor scale, if this is its group's first tile. One thread of the block calls it.
    #[inline(always)]
    unsafe fn store_inverse<T: Float>(&self, tile: Tile<T>, inverse: f32) {
        let to = (self.inverse as *mut f32).wrapping_add(tile.group as usize);
        // SAFETY: the caller's promise that the target is live.
        unsafe { memory::store_global_if(tile.is_first & (self.inverse != 0), to, inverse) }
    }
}

impl Job {
    /// The scale of a loading tile's tensor or group, and an amax that is at least the tile's. It ends the load, and is a barrier.
    #[inline(always)]
    unsafe fn tensor_scale<T: Float>(&self, shared: &mut SharedMemory, tile: Tile<T>) -> [f32; 2] {
        let (exists, leads) = (tile.group < self.source.groups, thread::thread_idx_x() == 0);
        let settled = shared.array::<f32, 2>();
        let (block_max, of_history) = (BlockMax::new(shared), Scratch::new(shared));
        // SAFETY: the caller's promise. Every branch around a barrier is the whole block's, and one follows the leader's writes.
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
            self.prelude.apply(tile, self.source.extents);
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

/// What NVFP4's tensor amaxes lead to. One thread works it out for its block, and it holds no register until it is needed.
#[derive(Clone, Copy)]
struct NvScales(SharedArray<f32, 5>);

impl NvScales {
    /// Where the number of the call is kept. Before it lies each target's [`NvScale`].
    const CALL: u32 = 4;

    /// It is a barrier.
    #[inline(always)]
    unsafe fn new<T: Float>(shared: &mut SharedMemory, job: &Job, tile: Tile<T>) -> Self {
        let (this, scaling) = (Self(shared.array()), &job.scaling);
        // SAFETY: the caller's promise that all the job names is live, and that the whole block is here.
        unsafe {
            if thread::thread_idx_x() < warp::LANES {
                let calls = memory::load_global_if(scaling.calls != 0, scaling.calls as *const u32);
                let found: [f32; 2] = array(|which| scaling.found(which, tile.group, tile.group < job.source.groups));
                if thread::thread_idx_x() == 0 {
                    // The launch before this one has counted the call.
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

/// A block to a tile.
///
/// # Safety
///
/// All that the job names is live and apart, and nothing else uses what it writes meanwhile. If the scales are [`PER_TENSOR`] or
/// [`NV`], [`super::amax`] has run.
#[kernel(arch: [sm_80, sm_90a], for T in [f32, f16, bf16], for SCALES in [0, 1, 2, 3])]
pub unsafe fn quantize<T: Float, const SCALES: u32>(mut shared: SharedMemory, job: Packed<Job>) {
    if const { SCALES == PER_TENSOR && special::has_fp8() && matches!(T::DTYPE, DType::BF16) } {
        hint::limit_registers::<FIVE_BLOCKS_AN_SM>();
    }
    let job = &job.get();
    let tile = Tile::<T>::new(Tile::<T>::room(&mut shared), &job.source, thread::block_idx_x());
    // SAFETY: every thread gets here, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    if tile.plane >= job.source.extents[0] {
        return;
    }
    // SAFETY: the caller's promise. Every branch around a barrier is the whole block's.
    unsafe {
        let tile = tile.within_group(&job.source);
        tile.load(&job.source);
        if SCALES == NV {
            let scales = NvScales::new(&mut shared, job, tile);
            let factors = Factors::fill(&mut shared, |axis| scales.of_copy(axis));
            copy::wait_all();
            job.prelude.apply(tile, job.source.extents);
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
            job.prelude.apply(tile, job.source.extents);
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

/// `scale` and `amax` are those of the tensor, or of a 128x128 block.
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
