//! The forms for Hopper, which converts to fp8 in hardware and starts a kernel while the previous one ends.

#[cfg(target_arch = "nvptx64")]
mod amax;
#[cfg(target_arch = "nvptx64")]
mod cast;
#[cfg(target_arch = "nvptx64")]
mod dice;
#[cfg(target_arch = "nvptx64")]
mod fp4;
#[cfg(target_arch = "nvptx64")]
mod history;
#[cfg(target_arch = "nvptx64")]
mod nv;
#[cfg(target_arch = "nvptx64")]
mod pieces;
#[cfg(target_arch = "nvptx64")]
mod prelude;
#[cfg(target_arch = "nvptx64")]
mod rule;
#[cfg(target_arch = "nvptx64")]
mod run;
#[cfg(target_arch = "nvptx64")]
mod tile;
#[cfg(target_arch = "nvptx64")]
mod update;
#[cfg(target_arch = "nvptx64")]
mod widen;

use tilewright_dsl::Packed;
use tilewright_dsl::instruction::barrier;
use tilewright_dsl::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::{amax, cast, update, widen};

/// # Safety
///
/// As for [`amax::run`].
#[kernel(for T in [f32, f16, bf16])]
pub unsafe fn find_amax_early<T: Float>(shared: SharedMemory, job: Packed<amax::Job>) {
    // SAFETY: the caller's promise.
    unsafe { amax::run::<T>(shared, job, || barrier::overlap_neighbours()) }
}

/// # Safety
///
/// As for [`cast::run`].
#[kernel(for T in [f32, f16, bf16], for SCALES in [0, 1, 2, 3])]
pub unsafe fn quantize_early<T: Float, const SCALES: u32>(shared: SharedMemory, job: Packed<cast::Job>) {
    // SAFETY: the caller's promise.
    unsafe { cast::run::<T, SCALES>(shared, job, || barrier::overlap_neighbours()) }
}

/// # Safety
///
/// As for [`update::run`].
#[kernel]
pub unsafe fn update_scales_early(shared: SharedMemory, job: Packed<update::Job>) {
    // SAFETY: the caller's promise.
    unsafe { update::run(shared, job, || barrier::overlap_neighbours()) }
}

/// # Safety
///
/// As for [`widen::run`].
#[kernel(for SCALES in [1, 2, 3])]
pub unsafe fn widen_scaled_early<const SCALES: u32>(job: Packed<widen::Job>) {
    // SAFETY: the caller's promise.
    unsafe { widen::run::<SCALES>(job, || barrier::overlap_neighbours()) }
}
