//! The launch ahead of a cast with one scale to a tensor or a group. It finds the amax of each that has no scale yet.

use tilewright_dsl::instruction::{barrier, copy, hint, memory, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Divisor, Packed, Plain};

use super::fp4;
use super::history::Ledger;
use super::prelude::Prelude;
use super::tile::{self, BlockMax, Source, THREADS, Tile, rolled};

/// The slots that a thread loads at once. A group has a multiple of so many.
pub const SLOTS_A_LOAD: u32 = 4;
const LOADS: u32 = 8;
/// The most slots that a group has, and so the most blocks that share it. One warp of each block of the cast reads them all.
pub const MOST_SLOTS: u32 = LOADS * SLOTS_A_LOAD * warp::LANES;

/// A word for each group.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PerGroup {
    /// 0 if there are none.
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
    /// Scales from earlier steps. Where there is none, or it is 0, the scale comes from the group's slots.
    pub given: PerGroup,
    /// Of the slots for the tensor's amaxes, and of those for its Hadamard transform's, or 0. A slot has the bits of an `f32`.
    ///
    /// Each block of this launch stores its result in a slot of its own, so nothing has to be zeroed for it. Groups of rows are the
    /// exception: their slots start at zero, and each group's first is raised atomically.
    pub slots: [u64; 2],
    pub slots_per_group: u32,
    pub unused: u32,
    /// Of a count of calls, which this launch raises, or 0.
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
    /// The scales are live, if the group `exists`.
    #[inline(always)]
    pub(super) unsafe fn given(&self, group: u32, exists: bool) -> f32 {
        // SAFETY: the caller's promise.
        f32::from_bits(unsafe { memory::load_global_if(exists & (self.given.address != 0), self.given.at(group)) })
    }

    /// The largest of the group's slots, or 0 unless they are `wanted`.
    ///
    /// # Safety
    ///
    /// The block's first warp calls it alike. The slots are live and written, if they are `wanted`.
    #[inline(always)]
    pub(super) unsafe fn found(&self, which: usize, group: u32, wanted: bool) -> f32 {
        let mut most = 0;
        // SAFETY: the caller's promise.
        unsafe {
            if wanted & (self.slots[which] != 0) {
                for load in 0..LOADS {
                    // Every block reads the same slots, so these loads go through L1. A lane past the end reads the last again.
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
    /// Snapshots to record in their histories.
    pub ledger: Ledger,
    /// The copies' inverse scales, to be zeroed as the cast writes none for an empty group, or 0.
    pub inverses: [u64; 2],
    /// Whether the transform runs down the columns, if its amax is wanted.
    pub is_column: u32,
    /// What a count of calls that is 0 stands for.
    pub first_call: u32,
    /// The blocks that share a run of tiles, and its length. A run is a group's tiles, or all if the groups are of rows.
    pub sharing: Divisor,
    pub run_tiles: u32,
}

// SAFETY: it is made of integers, and those of 32 bits come in even numbers.
unsafe impl Plain for Job {}

impl Job {
    /// The small jobs that must come before the cast, with a thread of the grid to each group.
    #[inline(always)]
    unsafe fn prepare(&self) {
        let mut group = thread::block_idx_x() * THREADS + thread::thread_idx_x();
        // SAFETY: the caller's promise that all these are live.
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

    /// Whether every group has a scale from earlier steps. It is a barrier.
    #[inline(always)]
    unsafe fn has_all_scales(&self, block_max: BlockMax) -> bool {
        let mut lacks_one = false;
        // SAFETY: the caller's promise that the scales are live, and that the whole block is here.
        unsafe {
            rolled!(sweep in self.source.groups.div_ceil(THREADS) => {
                let group = sweep * THREADS + thread::thread_idx_x();
                let exists = group < self.source.groups;
                lacks_one |= exists & (self.scaling.given(group, exists) == 0.0);
            });
            block_max.of(lacks_one.into()) == 0
        }
    }

    /// This thread's share of a tile's amaxes.
    #[inline(always)]
    unsafe fn scan<T: Float>(&self, tile: Tile<T>) -> [u32; 2] {
        // SAFETY: the caller's promise that the source is live, and that the whole block is here.
        unsafe {
            tile.load(&self.source);
            copy::wait_all();
            self.prelude.apply(tile, self.source.extents);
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

/// The blocks that share a group take its tiles in turn, from the last to the first: the cast then starts with what is still in L2.
///
/// # Safety
///
/// All that the job names is live, and nothing else uses what it writes meanwhile. The source's band is 1. Unless its rows are in
/// groups, there is a block for each slot.
#[kernel(arch: [sm_80, sm_90a], for T in [f32, f16, bf16])]
pub unsafe fn find_amax<T: Float>(mut shared: SharedMemory, job: Packed<Job>) {
    let job = &job.get();
    let (source, scaling) = (&job.source, &job.scaling);
    let has_pieces = source.pieces != 0;
    let (step, tiles) = (job.sharing.value, job.run_tiles);
    let (earlier_groups, mut taken) = job.sharing.divide(thread::block_idx_x());
    let room = Tile::<T>::room(&mut shared);
    let (of_scales, maxima) = (BlockMax::new(&mut shared), [BlockMax::new(&mut shared), BlockMax::new(&mut shared)]);
    // SAFETY: every thread gets here, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    // SAFETY: the caller's promise. Every branch around a barrier or a warp's reduction is the whole block's.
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
