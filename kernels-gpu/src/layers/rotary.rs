//! Rotary embedding (RoPE). Pair `i` of a head is elements `i` and `i + half`, or `2i` and `2i + 1` if interleaved.

use tilewright_dsl::instruction::{float, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

use super::cells::{Cell, Cells};

/// The position of a row is `first_position + row % sequence`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub pitch: u32,
    /// Half the head dimension, a multiple of 8.
    pub half: Divisor,
    pub sequence: Divisor,
    pub first_position: u32,
    /// Whether to rotate by the negated angle, as the backward pass does.
    pub is_backward: u32,
    pub is_interleaved: u32,
}

// SAFETY: every field is made of 32-bit integers, so the struct has no padding.
unsafe impl Plain for Job {}

/// Rotates the heads at the start of each row of `x`, in place.
///
/// `rates` are frequencies in 2^-64 revolutions per position, so whole revolutions wrap away exactly at any position.
///
/// # Safety
///
/// `x` holds `cells.rows` rows of stride `job.pitch`, each starting with `2 * cells.cols` elements of whole heads.
/// `rates` holds `job.half` elements and does not overlap `x`.
#[kernel]
pub unsafe fn rotate(x: *mut bf16, rates: *const u64, job: Packed<Job>, cells: Packed<Cells>) {
    let job = job.get();
    // SAFETY: the caller's promise.
    cells.get().with_own(|cell| unsafe {
        let ((head, within), position) =
            (job.half.divide(cell.col), job.first_position + job.sequence.divide(cell.row).1);
        // A thread has eight pairs, which lie in two chunks.
        let is_interleaved = job.is_interleaved != 0;
        let (offset, gap) = if is_interleaved { (2 * within, 8) } else { (within, job.half.value) };
        let first = Cell { col: 2 * head * job.half.value + offset, ..cell };
        let second = Cell { col: first.col + gap, ..cell };
        let (a, b, mut rotations) = (first.load(x, job.pitch), second.load(x, job.pitch), [(0.0, 0.0); 8]);
        let unit = if job.is_backward != 0 { -1.0 } else { 1.0 } * core::f32::consts::TAU / (1u64 << 32) as f32;
        for (index, rotation) in rotations.iter_mut().enumerate() {
            let rate = memory::load_global(rates.add(within as usize + index));
            let angle = (rate.wrapping_mul(position.into()) >> 32) as i32 as f32 * unit;
            *rotation = (float::cos_approx(angle), float::sin_approx(angle));
        }
        let rotated = |own: f32, partner: f32, (cos, sin): (f32, f32), is_second: bool| {
            math::fma(own, cos, if is_second { partner } else { -partner } * sin)
        };
        if is_interleaved {
            first.store(x, job.pitch, |at| rotated(a.get(at), a.get(at ^ 1), rotations[at / 2], at % 2 == 1));
            second.store(x, job.pitch, |at| rotated(b.get(at), b.get(at ^ 1), rotations[4 + at / 2], at % 2 == 1));
        } else {
            first.store(x, job.pitch, |at| rotated(a.get(at), b.get(at), rotations[at], false));
            second.store(x, job.pitch, |at| rotated(b.get(at), a.get(at), rotations[at], true));
        }
    });
}
