//! Ends a step of delayed scaling: computes each new scale, and shifts the amax history by one.

use tilewright_dsl::instruction::{barrier, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Packed, Plain};

use super::rule;
use super::tile::{BlockMax, THREADS, rolled};

pub const MAX_TENSORS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Delayed {
    /// The address of one `f32` scale per group, then each group's history: this step's amax, then oldest to newest.
    pub state: u64,
    pub groups: u32,
    pub unused: u32,
    pub history_len: u32,
    /// The bits of the `f32` that the amax is mapped to, negated to use the latest amax and not the history's maximum.
    pub goal: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job(pub [Delayed; MAX_TENSORS]);

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

/// `blockIdx.x` selects the tensor, and `blockIdx.y` the group within it.
///
/// # Safety
///
/// Each `state` holds `groups * (1 + history_len)` floats, overlaps no other, and is not accessed concurrently.
#[kernel(arch: [sm_80, sm_90a])]
pub unsafe fn update_scales(mut shared: SharedMemory, job: Packed<Job>) {
    let (all, thread) = (job.get().0, thread::thread_idx_x());
    let mut own = all[0];
    for (index, other) in all.iter().enumerate() {
        own = if index as u32 == thread::block_idx_x() { *other } else { own };
    }
    let (len, goal) = (own.history_len, f32::from_bits(own.goal));
    let (scales, group) = (own.state as *mut f32, thread::block_idx_y());
    let history = scales.wrapping_add(own.groups as usize + group as usize * len as usize);
    let slot = |index: u32| history.wrapping_add(index as usize);
    let block_max = BlockMax::new(&mut shared);
    // SAFETY: every thread reaches this PDL wait, and none has accessed global memory yet.
    unsafe { barrier::overlap_neighbours() };
    if group >= own.groups {
        return;
    }
    // SAFETY: the caller's promise. A barrier lies between each slot's read and its write.
    unsafe {
        let latest = memory::load_global(slot(0));
        // A tensor that was unused or all zeros keeps its scale and its history.
        if latest == 0.0 {
            return;
        }
        // The casts record only finite amaxes, but the history may have been written from elsewhere.
        let usable = |amax: f32| if rule::is_usable(amax) { amax } else { 0.0 };
        let mut most = usable(latest);
        rolled!(sweep in len.div_ceil(THREADS) => {
            let index = sweep * THREADS + thread;
            let next = memory::load_global_if(index + 1 < len, slot(index + 1));
            most = most.max(usable(next));
            thread::sync_threads();
            let moved = if index + 1 == len { latest } else { next };
            memory::store_global_if(index < len, slot(index), if index == 0 { 0.0 } else { moved });
        });
        let most = f32::from_bits(block_max.of(most.to_bits()));
        let amax = if goal < 0.0 { latest } else { most };
        let scale = rule::fp8_scale(amax, goal.abs(), f32::MAX, false);
        memory::store_global_if((thread == 0) & rule::is_usable(amax), scales.wrapping_add(group as usize), scale);
    }
}
