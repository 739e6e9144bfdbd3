//! Delayed scaling for a layer whose caller never says where a step ends, as under PyTorch's autograd.
//!
//! A forward pass only reads the layer's [`History`], and leaves a [`Snapshot`] for its backward pass, which records
//! the amaxes of x and dy. A forward pass can therefore be repeated or dropped with no effect. A step is all the calls
//! that read the same history: the first backward pass starts a new entry, and the others take the max, in any order.
//!
//! Taking and recording a snapshot are fused into launches that the layer makes anyway.

use tilewright_dsl::SharedArray;
use tilewright_dsl::instruction::{memory, warp};
use tilewright_dsl::prelude::*;

use super::rule;
use super::segment::array;
use super::tile::{BlockMax, Source, THREADS, rolled};

/// An optimiser step changes a weight's amax by far less than this factor. A larger change means that the weight was
/// reloaded or reinitialised, so the history no longer applies.
const JUMP: f32 = 2.0;
/// The weight also counts as new if more than this many of its 256 sampled values change sign. Fresh values from the
/// same distribution flip 128 on average, with a standard deviation of 8.
const MAX_FLIPS: u32 = 90;
const SIGN_WORDS: usize = (THREADS / warp::LANES) as usize;

/// One group's history, which starts as zeros. Amaxes are the bits of an `f32`, and 0 stands for none.
///
/// In memory, two ring buffers of earlier amaxes follow this struct: x's, then dy's.
#[repr(C)]
pub struct History {
    pub steps: u32,
    /// The number of entries pushed to each ring. The next goes to this index, modulo the ring's length.
    pub filled: u32,
    pub weight_amax: u32,
    /// The last step's amaxes of x and dy.
    pub newest: [u32; 2],
    /// One bit per sampled weight value, set if it is negative. If no bit is set, the sign test is skipped.
    pub signs: [u32; SIGN_WORDS],
}

/// The scales that one group's forward pass read from its history, and the amaxes that it measured.
#[repr(C)]
pub struct Snapshot {
    /// The scales of x and dy, or 0 where the history has none.
    pub scales: [f32; 2],
    pub input_amax: u32,
    pub weight_amax: u32,
    pub steps: u32,
    /// Whether the weight was reloaded or reinitialised, so that the history restarts.
    pub restarts: u32,
    pub signs: [u32; SIGN_WORDS],
}

/// Shared memory for computing a snapshot. It must be allocated outside any branch.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    maxima: [BlockMax; 2],
    signs: SharedArray<u32, SIGN_WORDS>,
}

impl Scratch {
    #[inline(always)]
    pub fn new(shared: &mut SharedMemory) -> Self {
        Self { maxima: [BlockMax::new(shared), BlockMax::new(shared)], signs: shared.array() }
    }
}

/// Whether this thread's sample of weight matrix `plane` is negative. The samples lie on wrapped diagonals.
#[inline(always)]
unsafe fn is_sample_negative<T: Float>(weight: &Source, plane: u32) -> bool {
    let (thread, [_, rows, cols]) = (thread::thread_idx_x(), weight.extents);
    let (row, col) = (thread % rows.max(1), (thread % rows.max(1) + thread / rows.max(1)) % cols.max(1));
    let step = |axis: usize, count: u32| u64::from(count) * weight.strides_bytes[axis];
    let at = weight.address + step(0, plane) + step(1, row) + step(2, col);
    // SAFETY: the caller guarantees that `weight` is valid, and that `plane` is within its batch.
    unsafe { memory::load_global_if(rows > 0, at as *const T) }.to_f32() < 0.0
}

/// A layer's histories and the snapshots of one call.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Ledger {
    /// The address of the per-group histories, or 0 if this launch uses none.
    pub histories: u64,
    pub snapshots: u64,
    pub ring_len: u32,
    /// The bits of the `f32` values that the amaxes of x and dy are mapped to: each scale is `goal / amax`.
    pub goals: [u32; 2],
    pub unused: u32,
}

impl Ledger {
    #[inline(always)]
    fn of_group(&self, group: u32) -> (*mut History, *mut Snapshot) {
        let pitch_bytes = size_of::<History>() as u64 + 8 * u64::from(self.ring_len);
        let history = (self.histories + u64::from(group) * pitch_bytes) as *mut History;
        (history, (self.snapshots as *mut Snapshot).wrapping_add(group as usize))
    }

    #[inline(always)]
    fn ring(&self, history: *mut History, which: usize, index: u32) -> *mut u32 {
        history.wrapping_add(1).cast::<u32>().wrapping_add(which * self.ring_len as usize + index as usize)
    }

    /// Writes a group's snapshot, from its history and from matrix `group` of `weight`, whose amax is `weight_amax`.
    ///
    /// # Safety
    ///
    /// All threads of exactly one block call this for `group`. `weight`, `histories` and `snapshots` have that entry.
    #[inline(always)]
    pub(super) unsafe fn open<T: Float>(
        &self,
        Scratch { maxima, signs }: Scratch,
        weight: &Source,
        group: u32,
        weight_amax: f32,
    ) {
        let (history, snapshot) = self.of_group(group);
        let thread = thread::thread_idx_x();
        // SAFETY: the caller's promise.
        unsafe {
            let earlier = f32::from_bits(memory::load_global(&raw const (*history).weight_amax));
            let lane = thread % warp::LANES;
            let of_warp = warp::sum(u32::from(is_sample_negative::<T>(weight, group)) << lane);
            if lane == 0 {
                signs.write(thread / warp::LANES, of_warp);
            }
            let has_jumped = (weight_amax > JUMP * earlier) & (earlier != 0.0) | (JUMP * weight_amax < earlier);
            let count = memory::load_global(&raw const (*history).filled).min(self.ring_len);
            let mut most: [u32; 2] = array(|which| memory::load_global(&raw const (*history).newest[which]));
            rolled!(sweep in count.div_ceil(THREADS) => {
                let index = sweep * THREADS + thread;
                most = array(|which| most[which].max(memory::load_global_if(index < count, self.ring(history, which, index))));
            });
            let most = [maxima[0].of(most[0]), maxima[1].of(most[1])];
            if thread != 0 {
                return;
            }
            let (mut flips, mut any_known) = (0, 0);
            for word in 0..SIGN_WORDS {
                let (now, then) = (signs.read(word as u32), memory::load_global(&raw const (*history).signs[word]));
                (flips, any_known) = (flips + (now ^ then).count_ones(), any_known | then);
                memory::store_global(&raw mut (*snapshot).signs[word], now);
            }
            let restarts = has_jumped | (any_known != 0) & (flips > MAX_FLIPS);
            for (which, &amax) in most.iter().enumerate() {
                let scale = rule::fp8_scale(f32::from_bits(amax), f32::from_bits(self.goals[which]), f32::MAX, false);
                memory::store_global(
                    &raw mut (*snapshot).scales[which],
                    if restarts | (amax == 0) { 0.0 } else { scale },
                );
            }
            let usable = if rule::is_usable(weight_amax) { weight_amax.to_bits() } else { 0 };
            memory::store_global(&raw mut (*snapshot).input_amax, 0);
            memory::store_global(&raw mut (*snapshot).weight_amax, usable);
            memory::store_global(&raw mut (*snapshot).steps, memory::load_global(&raw const (*history).steps));
            memory::store_global(&raw mut (*snapshot).restarts, u32::from(restarts));
        }
    }

    /// Records a group's snapshot in its history. The cast of dy then folds its amax into the newest entry.
    ///
    /// # Safety
    ///
    /// Exactly one thread calls this for `group`, and `histories` and `snapshots` both have an entry for it.
    #[inline(always)]
    pub(super) unsafe fn commit(&self, group: u32) {
        let (history, snapshot) = self.of_group(group);
        // SAFETY: the caller's promise.
        unsafe {
            let steps = memory::load_global(&raw const (*history).steps);
            let filled = memory::load_global(&raw const (*history).filled);
            let newest: [u32; 2] = array(|which| memory::load_global(&raw const (*history).newest[which]));
            let input_amax = memory::load_global(&raw const (*snapshot).input_amax);
            let weight_amax = memory::load_global(&raw const (*snapshot).weight_amax);
            let restarts = memory::load_global(&raw const (*snapshot).restarts) != 0;
            let signs: [u32; SIGN_WORDS] = array(|word| memory::load_global(&raw const (*snapshot).signs[word]));
            if steps != memory::load_global(&raw const (*snapshot).steps) {
                return memory::store_global(&raw mut (*history).newest[0], newest[0].max(input_amax));
            }
            for (which, &amax) in newest.iter().enumerate() {
                let slot = self.ring(history, which, filled % self.ring_len.max(1));
                memory::store_global_if(self.ring_len > 0, slot, amax);
            }
            memory::store_global(&raw mut (*history).steps, steps.wrapping_add(1));
            memory::store_global(&raw mut (*history).filled, if restarts { 0 } else { filled.wrapping_add(1) });
            memory::store_global(&raw mut (*history).weight_amax, weight_amax);
            memory::store_global(&raw mut (*history).newest[0], input_amax);
            memory::store_global(&raw mut (*history).newest[1], 0);
            for (word, &bits) in signs.iter().enumerate() {
                memory::store_global(&raw mut (*history).signs[word], bits);
            }
        }
    }
}
