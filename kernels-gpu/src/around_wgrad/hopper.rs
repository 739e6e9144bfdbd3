//! The forms for Hopper, which work out their addresses while the previous kernel ends.

#[cfg(target_arch = "nvptx64")]
mod pack;
#[cfg(target_arch = "nvptx64")]
mod sum;

use tilewright_dsl::Packed;
use tilewright_dsl::instruction::barrier;
use tilewright_dsl::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::{pack, sum};

/// # Safety
///
/// As for [`pack::run`].
#[kernel(for T in [u8, u16, u32, u64], for FOLDS in [0, 1])]
pub unsafe fn pack_images_early<T: Element + Into<u64>, const FOLDS: u32>(
    first: Packed<pack::Job>,
    second: Packed<pack::Job>,
) {
    // SAFETY: the caller's promise.
    unsafe { pack::run::<T, FOLDS>([first, second], || barrier::overlap_neighbours()) }
}

/// # Safety
///
/// As for [`sum::run`].
#[kernel(for T in [f32, f16, bf16], for SPAN in [1, 4])]
pub unsafe fn sum_tiles_early<T: Float, const SPAN: u32>(shared: SharedMemory, job: Packed<sum::Job>) {
    // SAFETY: the caller's promise.
    unsafe { sum::run::<T, SPAN>(shared, job, || barrier::overlap_neighbours()) }
}
