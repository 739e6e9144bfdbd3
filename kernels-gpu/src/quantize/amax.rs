//! The pass that finds a tensor's largest magnitude, for the recipes that scale by it in the same step.

use core::mem::offset_of;

use tilewright_dsl::instruction::{copy, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Packed, Plain};

use super::fp4;
use super::prelude::Prelude;
use super::run::array;
use super::tile::{self, Source, Tile, block_max, rolled};

/// What this pass and the cast hand to each other. It starts as zeros.
///
/// Calls use the two sets of maxima in turn, and each clears the other, so that no launch is spent on that. No kernel
/// writes a word that its other blocks read.
#[repr(C)]
pub struct State {
    /// Of the tensor, and of its transform.
    maxima: [[u32; 2]; 2],
    /// The calls that have ended. The cast writes it.
    calls: u32,
    /// Its value when this pass began.
    call: u32,
}

/// What the cast reads of the state.
pub(super) struct Found {
    pub maxima: [f32; 2],
    pub call: u32,
}

#[inline(always)]
fn maximum(state: u64, call: u32, which: usize) -> *mut u32 {
    (state + u64::from(call % 2) * 8 + which as u64 * 4) as *mut u32
}

impl State {
    /// Where the count of calls lies, in words.
    pub const CALLS_WORD: usize = offset_of!(Self, calls) / size_of::<u32>();

    /// Reads what this pass found, and ends the call if this thread `is_first`.
    ///
    /// # Safety
    ///
    /// `state` is live, and one thread of the grid is first.
    #[inline(always)]
    pub(super) unsafe fn take(state: u64, is_first: bool) -> Found {
        // SAFETY: the caller's promise.
        unsafe {
            let call: u32 = memory::load_global((state + offset_of!(Self, call) as u64) as *const u32);
            let both: [u32; 4] = array(|index| memory::load_global(maximum(state, index as u32 / 2, index % 2)));
            memory::store_global_if(
                is_first,
                (state + offset_of!(Self, calls) as u64) as *mut u32,
                call.wrapping_add(1),
            );
            let maxima =
                array(|which| f32::from_bits(if call.is_multiple_of(2) { both[which] } else { both[2 + which] }));
            Found { maxima, call }
        }
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    pub state: u64,
    /// Whether the transform's largest magnitude is wanted too, and whether that runs down the columns.
    pub transforms: u32,
    pub is_column: u32,
}

// SAFETY: it is made of integers, and those of 32 bits come in even numbers.
unsafe impl Plain for Job {}

/// A block to a tile, from the last to the first: the cast then starts with what is still in L2. It calls `wait` before
/// it touches global memory.
///
/// # Safety
///
/// The source and the state are live, and nothing else uses the state meanwhile.
#[inline(always)]
pub unsafe fn run<T: Float>(mut shared: SharedMemory, job: Packed<Job>, wait: impl Fn()) {
    let job = job.get();
    let (number, leads) = (job.source.tiles - 1 - thread::block_idx_x(), thread::thread_idx_x() == 0);
    let tile = Tile::<T>::new(&mut shared, &job.source, number);
    wait();
    if tile.plane >= job.source.extents[0] {
        return;
    }
    // SAFETY: the caller's promise. Every branch is the whole block's.
    unsafe {
        tile.load(&job.source);
        let call = memory::load_global((job.state + offset_of!(State, calls) as u64) as *const u32);
        let is_first = leads & (number == 0);
        memory::store_global_if(is_first, (job.state + offset_of!(State, call) as u64) as *mut u32, call);
        memory::store_global_if(is_first, maximum(job.state, !call, 0).cast::<u64>(), 0);
        copy::wait_all();
        job.prelude.apply(tile, job.source.extents);
        memory::reduce_max_if(leads, maximum(job.state, call, 0), block_max(&mut shared, tile.own_amax()));
        if job.transforms != 0 {
            let mut most = 0;
            rolled!(turn in 2 => {
                let line = tile::line(turn);
                let of_run = |half| fp4::transformed_amax(tile.run(job.is_column != 0, line, half)).to_bits();
                most = most.max(of_run(0)).max(of_run(1));
            });
            // The transform of `f16` values stays in `f32`, where it cannot overflow.
            if T::DTYPE == DType::BF16 {
                most = T::from_f32(f32::from_bits(most)).to_f32().to_bits();
            }
            memory::reduce_max_if(leads, maximum(job.state, call, 1), block_max(&mut shared, most));
        }
    }
}
