//! A chain's GEMMs on `sm_80`, where each warp loads its own operands with `ldmatrix`.

use super::band::{Band, Rounded};
use super::panel::{LINE_BYTES, STEP, chunk_address};
use super::team::{Member, ROWS};
use crate::instruction::warp::lane;
use crate::instruction::{SharedAddr, hint, mma};

/// Issues the two `mma.sync`s that accumulate into the 16 columns from `16 * pair`.
#[inline(always)]
#[track_caller]
unsafe fn multiply<const COLS: u32>(sums: &mut Band<COLS>, pair: u32, a: [u32; 4], b: [u32; 4]) {
    for half in 0..2 {
        let sums = &mut sums.0.as_chunks_mut().0[2 * pair as usize + half];
        // SAFETY: the caller guarantees that the whole warp is here.
        unsafe { mma::multiply_bf16(sums, a, [b[2 * half], b[2 * half + 1]]) };
    }
}

/// # Safety
///
/// The whole warp calls it. `a` and `b` are loaded panels of `ROWS` and `COLS` rows.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn cross<const COLS: u32, const DEPTH: u32>(
    sums: &mut Band<COLS>,
    member: &Member,
    a: SharedAddr,
    b: SharedAddr,
) {
    let lane = hint::opaque(lane());
    for step in 0..DEPTH / STEP {
        let of_a = chunk_address(a, ROWS, member.warp * mma::ROWS + lane % 16, 2 * step + lane / 16);
        let of_b = chunk_address(b, COLS, lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
        // SAFETY: the caller guarantees a whole warp and loaded panels.
        unsafe {
            let a = mma::load_matrices(of_a);
            for pair in 0..COLS / 16 {
                multiply(sums, pair, a, mma::load_matrices(of_b + pair * 16 * LINE_BYTES));
            }
        }
    }
}

/// # Safety
///
/// The whole warp calls it. `b` is a loaded panel of `DEPTH` rows.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn plus<const COLS: u32, const DEPTH: u32>(sums: &mut Band<COLS>, a: &Rounded<DEPTH>, b: SharedAddr) {
    let lane = hint::opaque(lane());
    for step in 0..DEPTH / STEP {
        for pair in 0..COLS / 16 {
            let of_b = chunk_address(b, DEPTH, lane % 16, 2 * pair + lane / 16) + step * STEP * LINE_BYTES;
            // SAFETY: the caller guarantees a whole warp and a loaded panel.
            unsafe { multiply(sums, pair, a.step(step), mma::load_matrices_transposed(of_b)) };
        }
    }
}
