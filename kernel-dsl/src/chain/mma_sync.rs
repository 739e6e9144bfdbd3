//! A chain's GEMMs on `sm_80`, where each warp loads its own operands with `ldmatrix`.

use super::band::Band;
use super::panel::{LINE_BYTES, chunk_address};
use super::team::{Member, ROWS};
use crate::element::Element;
use crate::instruction::warp::{self, lane};
use crate::instruction::wgmma::Inputs;
use crate::instruction::{SharedAddr, copy, hint, mma};
use crate::mma::mma_sync::multiply_fragments;

/// The address that lies `pairs` pairs of chunks further along the same row of a panel with `rows` rows.
///
/// `first` is one of the row's first two chunks. Under the swizzle a step within a line is an XOR, so a GEMM keeps one
/// address for each operand.
#[inline(always)]
fn along_row(first: SharedAddr, rows: u32, pairs: u32) -> SharedAddr {
    let bytes = pairs * 2 * copy::BYTES;
    SharedAddr(first.0 ^ (bytes % LINE_BYTES)) + bytes / LINE_BYTES * rows * LINE_BYTES
}

/// Loads this warp's fragment of one K step of the panel `a`, which has `ROWS` rows.
///
/// # Safety
///
/// The whole warp calls it, and the panel is loaded.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn load_a(member: &Member, a: SharedAddr, step: u32) -> [u32; 4] {
    let lane = hint::opaque(lane());
    let first = chunk_address(a, ROWS, member.warp * mma::ROWS + lane % 16, lane / 16);
    // SAFETY: the caller guarantees a whole warp and a loaded panel.
    unsafe { mma::load_matrices(along_row(first, ROWS, step)) }
}

/// Adds A times the panel `b`, or times its transpose unless `I::TRANSPOSE_B`. `a` gives the fragment of each of `steps`.
///
/// # Safety
///
/// The whole warp calls it, and the panel is loaded.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn multiply<I: Inputs, const COLS: u32>(
    sums: &mut Band<COLS>,
    a: impl Fn(u32) -> [u32; 4],
    b: SharedAddr,
    steps: u32,
) {
    // Beside the widest panels, addresses that are held across the caller's loops would spill. ptxas cannot hoist a shuffle.
    // SAFETY: the whole warp is here.
    let lane = if COLS == 256 || steps == 16 { unsafe { warp::shuffle(lane(), lane()) } } else { hint::opaque(lane()) };
    let first = if I::TRANSPOSE_B {
        chunk_address(b, 16 * steps, lane % 16, lane / 16)
    } else {
        chunk_address(b, COLS, lane / 16 * 8 + lane % 8, lane / 8 % 2)
    };
    let first = SharedAddr(hint::opaque(first.0));
    for step in 0..steps {
        let a = a(step);
        for pair in 0..COLS / 16 {
            // Beside the widest accumulator, ptxas would load so many fragments ahead that it spills.
            if COLS == 256 && pair % 4 == 0 {
                hint::end_block(lane);
            }
            // SAFETY: the caller guarantees a whole warp and a loaded panel.
            unsafe {
                let b = if I::TRANSPOSE_B {
                    mma::load_matrices_transposed(along_row(first, 16 * steps, pair) + step * 16 * LINE_BYTES)
                } else {
                    mma::load_matrices(along_row(first, COLS, step) + pair * 16 * LINE_BYTES)
                };
                for instruction in 0..if const { I::A::DTYPE.is_fp8() } { 4 } else { 2 } {
                    let (side, half) = (instruction % 2, instruction / 2);
                    let sums = &mut sums.0.as_chunks_mut().0[2 * pair as usize + side];
                    multiply_fragments::<I>(sums, a, [b[2 * side], b[2 * side + 1]], half);
                }
            }
        }
    }
}
