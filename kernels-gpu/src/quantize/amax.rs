//! The pass before a cast with per-tensor or per-group scales. It finds the amax of each group that has no scale yet.

use tilewright_dsl::instruction::{barrier, copy, hint, memory, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Divisor, Packed, Plain};

use super::fp4;
use super::history::Ledger;
use super::prelude::Prelude;
use super::tile::{self, BlockMax, Source, THREADS, Tile, rolled};

/// Slots (partial amaxes) per vector load. Each group's number of slots is a multiple of this.
pub const SLOTS_A_LOAD: u32 = 4;
const LOADS: u32 = 8;
/// The limit on slots, and so on blocks, per group. One warp of each block of the cast reads all of a group's slots.
pub const MAX_SLOTS: u32 = LOADS * SLOTS_A_LOAD * warp::LANES;

/// The register limit for four blocks per SM, whose tiles keep the memory busy.
const FOUR_BLOCKS_AN_SM: u32 = 64;

/// A strided array with one 32-bit word per group.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PerGroup {
    /// 0 if the array is absent.
    pub address: u64,
    pub stride_bytes: u64,
}

impl PerGroup {
    #[inline(always)]
    pub(super) fn at(self, group: u32) -> *mut u32 {
        (self.address + u64::from(group) * self.stride_bytes) as *mut u32
    }
}

/// Where the cast finds each group's scale.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Scaling {
    /// Scales from earlier steps. If the array is absent or a scale is 0, the group's slots determine the scale.
    pub given: PerGroup,
    /// The addresses of the slots (partial amaxes, as `f32` bits) of the tensor and of its Hadamard transform, or 0.
    ///
    /// Each block of `find_amax` stores to its own slot, so the slots need no zeroing. With groups of rows, however,
    /// the slots must start at zero, and each group's first slot gets an atomic max.
    pub slots: [u64; 2],
    pub slots_per_group: u32,
    pub unused: u32,
    /// The address of a call counter that `find_amax` increments, or 0.
    pub calls: u64,
}

impl Scaling {
    #[inline(always)]
    fn slot(&self, which: usize, index: u32) -> *mut u32 {
        (self.slots[which] as *mut u32).wrapping_add(index as usize)
    }

    /// The group's scale from earlier steps, or 0.
    ///
    /// # Safety
    ///
    /// If `exists`, `self.given` is absent or has an entry for `group`.
    #[inline(always)]
    pub(super) unsafe fn given(&self, group: u32, exists: bool) -> f32 {
        // SAFETY: the caller's promise.
        f32::from_bits(unsafe { memory::load_global_if(exists & (self.given.address != 0), self.given.at(group)) })
    }

    /// The maximum of the group's slots, or 0 if `wanted` is false.
    ///
    /// # Safety
    ///
    /// All lanes of warp 0 call this with equal arguments. If `wanted`, `find_amax` has written the group's slots.
    #[inline(always)]
    pub(super) unsafe fn found(&self, which: usize, group: u32, wanted: bool) -> f32 {
        let mut most = 0;
        // SAFETY: the caller's promise.
        unsafe {
            if wanted & (self.slots[which] != 0) {
                for load in 0..LOADS {
                    // Every block reads the same slots, so these loads use L1. Lanes past the end reread the last.
                    let index = (load * warp::LANES + thread::thread_idx_x()) * SLOTS_A_LOAD;
                    let index = group * self.slots_per_group + index.min(self.slots_per_group - SLOTS_A_LOAD);
                    let [a, b, c, d] = vector::load_four(self.slot(which, index) as u64);
                    most = most.max(a).max(b).max(c).max(d);
                }
            }
            f32::from_bits(!warp::least(!most))
        }
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    pub scaling: Scaling,
    /// The snapshots to commit to their amax histories.
    pub ledger: Ledger,
    /// The addresses of the copies' inverse scales, or 0. They are zeroed here, as the cast skips an empty group's.
    pub inverses: [u64; 2],
    /// Whether the Hadamard transform, if its amax is wanted, runs along columns.
    pub is_column: u32,
    /// The value that the call counter is taken to have while it is still 0.
    pub first_call: u32,
    /// The number of blocks, and of tiles, per run. A run is one group's tiles, or all tiles with groups of rows.
    pub sharing: Divisor,
    pub run_tiles: u32,
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

impl Job {
    /// Counts the call, zeroes the inverse scales and commits the snapshots, with one thread per group.
    #[inline(always)]
    unsafe fn prepare(&self) {
        let mut group = thread::block_idx_x() * THREADS + thread::thread_idx_x();
        // SAFETY: `find_amax`'s contract makes the counter, the inverse scales and the histories valid.
        unsafe {
            if (group == 0) & (self.scaling.calls != 0) {
                let calls = memory::load_global(self.scaling.calls as *const u32);
                let next = if calls == 0 { self.first_call } else { calls }.wrapping_add(1);
                memory::store_global(self.scaling.calls as *mut u32, next);
            }
            while group < self.source.groups {
                hint::keep_loop_rolled();
                for &inverse in &self.inverses {
                    memory::store_global_if(inverse != 0, (inverse as *mut u32).wrapping_add(group as usize), 0);
                }
                if self.ledger.histories != 0 {
                    self.ledger.commit(group);
                }
                group += thread::grid_dim_x() * THREADS;
            }
        }
    }

    /// Whether every group has a scale from earlier steps. Contains a block-wide barrier.
    #[inline(always)]
    unsafe fn has_all_scales(&self, block_max: BlockMax) -> bool {
        let mut lacks_one = false;
        // SAFETY: the caller guarantees that the given scales are valid, and that the whole block makes this call.
        unsafe {
            rolled!(sweep in self.source.groups.div_ceil(THREADS) => {
                let group = sweep * THREADS + thread::thread_idx_x();
                let exists = group < self.source.groups;
                lacks_one |= exists & (self.scaling.given(group, exists) == 0.0);
            });
            block_max.of(lacks_one.into()) == 0
        }
    }

    /// Loads a tile, and returns this thread's partial amaxes of it and of its Hadamard transform.
    #[inline(always)]
    unsafe fn scan<T: Float>(&self, tile: Tile<T>) -> [u32; 2] {
        // SAFETY: the caller guarantees that the source is valid, and that the whole block makes this call.
        unsafe {
            tile.load(&self.source);
            self.prelude.prefetch(tile);
            copy::wait_all();
            self.prelude.apply(tile, &self.source);
            let (own, mut transformed) = (tile.own_amax(), 0);
            if self.scaling.slots[1] != 0 {
                thread::sync_threads();
                rolled!(turn in 2 => {
                    let line = tile::line(turn);
                    let of_segment = |half| fp4::transformed_amax(tile.segment(self.is_column != 0, line, half)).to_bits();
                    transformed = transformed.max(of_segment(0)).max(of_segment(1));
                });
                // The transform of `f16` values stays in `f32`, where it cannot overflow.
                if T::DTYPE == DType::BF16 {
                    transformed = T::from_f32(f32::from_bits(transformed)).to_f32().to_bits();
                }
                thread::sync_threads();
            }
            [own, transformed]
        }
    }
}

/// A group's blocks stride over its tiles from last to first, so that the cast starts on data that is still in L2.
///
/// # Safety
///
/// Every non-zero address in `job` is valid for the size that its field describes, and nothing else accesses the memory
/// written. `job.source.band` is 1. Unless the rows are in groups, the grid has one block per slot.
#[kernel(arch: [sm_80, sm_90a], for T in [f32, f16, bf16])]
pub unsafe fn find_amax<T: Float>(mut shared: SharedMemory, job: Packed<Job>) {
    if const { matches!(T::DTYPE, DType::BF16) } {
        hint::limit_registers::<FOUR_BLOCKS_AN_SM>();
    }
    let job = &job.get();
    let (source, scaling) = (&job.source, &job.scaling);
    let has_pieces = source.pieces != 0;
    let (step, tiles) = (job.sharing.value, job.run_tiles);
    let (earlier_groups, mut taken) = job.sharing.divide(thread::block_idx_x());
    let room = Tile::<T>::room(&mut shared);
    let (of_scales, maxima) = (BlockMax::new(&mut shared), [BlockMax::new(&mut shared), BlockMax::new(&mut shared)]);
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    // SAFETY: the caller's promise. Every branch around a barrier or a warp reduction is uniform across the block.
    unsafe {
        if thread::block_idx_x() * THREADS < source.groups {
            job.prepare();
        }
        if scaling.given.address != 0 && job.has_all_scales(of_scales) {
            return;
        }
        let mut most = [0; 2];
        while taken < tiles {
            hint::keep_loop_rolled();
            let tile = Tile::<T>::new(room, source, (earlier_groups + 1) * tiles - 1 - taken).within_group(source);
            taken += step;
            if tile.group >= source.groups || scaling.given(tile.group, true) != 0.0 {
                continue;
            }
            let found = job.scan(tile);
            if has_pieces {
                let leads = thread::thread_idx_x().is_multiple_of(warp::LANES);
                for (which, &amax) in found.iter().enumerate() {
                    let slot = scaling.slot(which, tile.group * scaling.slots_per_group);
                    memory::reduce_max_if(leads & (scaling.slots[which] != 0), slot, !warp::least(!amax));
                }
            }
            most = [most[0].max(found[0]), most[1].max(found[1])];
        }
        for which in 0..2 {
            if !has_pieces & (scaling.slots[which] != 0) {
                let slot = scaling.slot(which, thread::block_idx_x());
                memory::store_global_if(thread::thread_idx_x() == 0, slot, maxima[which].of(most[which]));
            }
        }
    }
}
