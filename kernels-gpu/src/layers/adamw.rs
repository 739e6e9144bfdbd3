//! A step of AdamW on `f32` master weights.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Packed, Plain};

/// The step's hyperparameters, each stored as the bits of an `f32`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    /// `[beta, 1 - beta]` for the first moment and for the second.
    pub blends: [[u32; 2]; 2],
    /// 1 - learning rate * weight decay.
    pub kept: u32,
    /// The learning rate divided by the first moment's bias correction.
    pub rate: u32,
    /// The reciprocal square root of the second moment's bias correction.
    pub correction: u32,
    pub epsilon: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Job {}

/// A master weight that does not round to its `bf16` weight is first reset to that weight, which is new or overwritten.
///
/// # Safety
///
/// Each pointer is valid for `len` elements, no two overlap, and the grid has at least `len` threads.
#[kernel]
pub unsafe fn adamw(
    weights: *mut bf16,
    gradients: *const f32,
    masters: *mut f32,
    first_moments: *mut f32,
    second_moments: *mut f32,
    len: u64,
    job: Packed<Job>,
) {
    let (index, job, number) = (thread::index_1d().get(), job.get(), f32::from_bits);
    if index >= len as usize {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let load = |from: *const f32| memory::load_global(from.add(index));
        let (weight, master, gradient) = (memory::load_global(weights.add(index)), load(masters), load(gradients));
        let blend = |moment: usize, old: f32, new: f32| {
            math::fma(number(job.blends[moment][0]), old, number(job.blends[moment][1]) * new)
        };
        let (first, second) =
            (blend(0, load(first_moments), gradient), blend(1, load(second_moments), gradient * gradient));
        let master = if bf16::from_f32(master).to_bits() == weight.to_bits() { master } else { weight.to_f32() };
        let step = first / math::fma(math::sqrt(second), number(job.correction), number(job.epsilon));
        let master = math::fma(-number(job.rate), step, master * number(job.kept));
        memory::store_global(first_moments.add(index), first);
        memory::store_global(second_moments.add(index), second);
        memory::store_global(masters.add(index), master);
        memory::store_global(weights.add(index), bf16::from_f32(master));
    }
}
