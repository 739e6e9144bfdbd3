//! Rotary positions: pair `i` of a head is its values `i` and `i + half`, or if interleaved, `2 * i` and `2 * i + 1`.

use tilewright_dsl::instruction::{float, memory};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Divisor, Packed, Plain};

use super::cells::{Cell, Cells};

/// A row's position is `first_position` plus its place in its sequence.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub pitch: u32,
    /// Half of a head, which is a multiple of 8.
    pub half: Divisor,
    pub sequence: Divisor,
    pub first_position: u32,
    /// Whether it turns the other way, as a gradient does.
    pub is_backward: u32,
    pub is_interleaved: u32,
}

// SAFETY: it is made of integers of 32 bits.
unsafe impl Plain for Job {}

/// Turns the heads at the start of each row of x, in place.
///
/// `rates` are in 2^-64 of a turn for each position. Whole turns then fall away exactly, however long the sequence.
///
/// # Safety
///
/// The cells have half the columns of those heads. Both are live, and there is a rate for each value of half a head.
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
        let (a, b, mut turns) = (first.load(x, job.pitch), second.load(x, job.pitch), [(0.0, 0.0); 8]);
        let unit = if job.is_backward != 0 { -1.0 } else { 1.0 } * core::f32::consts::TAU / (1u64 << 32) as f32;
        for (index, turn) in turns.iter_mut().enumerate() {
            let rate = memory::load_global(rates.add(within as usize + index));
            let angle = (rate.wrapping_mul(position.into()) >> 32) as i32 as f32 * unit;
            *turn = (float::cos_approx(angle), float::sin_approx(angle));
        }
        let rotated = |own: f32, partner: f32, (cos, sin): (f32, f32), is_second: bool| {
            math::fma(own, cos, if is_second { partner } else { -partner } * sin)
        };
        if is_interleaved {
            first.store(x, job.pitch, |at| rotated(a.get(at), a.get(at ^ 1), turns[at / 2], at % 2 == 1));
            second.store(x, job.pitch, |at| rotated(b.get(at), b.get(at ^ 1), turns[4 + at / 2], at % 2 == 1));
        } else {
            first.store(x, job.pitch, |at| rotated(a.get(at), b.get(at), turns[at], false));
            second.store(x, job.pitch, |at| rotated(b.get(at), a.get(at), turns[at], true));
        }
    });
}
