//! The forms for every GPU from Ampere on.

#[cfg(target_arch = "nvptx64")]
mod forward;
#[cfg(target_arch = "nvptx64")]
mod job;
#[cfg(target_arch = "nvptx64")]
mod keys;
#[cfg(target_arch = "nvptx64")]
mod queries;

use tilewright_dsl::Packed;
use tilewright_dsl::chain::{Panels, Team};
use tilewright_dsl::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::{forward, job, keys, queries};

/// # Safety
///
/// As for `forward::run`.
#[kernel(for D in [64, 128])]
pub unsafe fn attend<const D: u32>(
    team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    output: *mut bf16,
    log_sums: *mut f32,
    job: Packed<job::Job>,
) {
    // SAFETY: the caller's promise.
    unsafe { forward::run::<D>(team, [q, k, v], output, log_sums, job) }
}

/// # Safety
///
/// As for `queries::run`.
#[kernel(for D in [64, 128])]
pub unsafe fn query_gradients<const D: u32>(
    team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    dy: Panels,
    statistics: *const f32,
    dq: *mut bf16,
    job: Packed<job::Job>,
) {
    // SAFETY: the caller's promise.
    unsafe { queries::run::<D>(team, [q, k, v, dy], statistics, dq, job) }
}

/// # Safety
///
/// As for `keys::run`.
#[kernel(for D in [64, 128])]
pub unsafe fn key_gradients<const D: u32>(
    team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    dy: Panels,
    statistics: *const f32,
    dk: *mut bf16,
    dv: *mut bf16,
    job: Packed<job::Job>,
) {
    // SAFETY: the caller's promise.
    unsafe { keys::run::<D>(team, [q, k, v, dy], statistics, [dk, dv], job) }
}
