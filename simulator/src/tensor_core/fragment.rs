//! Which lane and register hold each element of A, B and D. `wgmma` and `mma.sync` agree on these.

use super::arithmetic::Accumulator;
use super::fast_path::Column;
use super::{LINE_BYTES, Line, Register, WARP_ROWS};
use crate::numeric::narrow::{Cvt, Format};

/// Each quad holds 16 bytes of one line.
fn unpack(register: &Register, half: usize, lines: &mut [Line]) {
    for (lane, word) in register.iter().enumerate() {
        lines[lane / 4][16 * half + 4 * (lane % 4)..][..4].copy_from_slice(&word.to_le_bytes());
    }
}

/// The rows in four registers of A. With two registers the second half of each row is zero.
pub(super) fn a_rows(registers: &[Register]) -> [Line; WARP_ROWS] {
    let mut rows = [[0; LINE_BYTES]; WARP_ROWS];
    for (index, register) in registers.iter().enumerate() {
        unpack(register, index / 2, &mut rows[8 * (index % 2)..]);
    }
    rows
}

/// The columns in two registers of B. With one register the second half of each column is zero.
pub(super) fn b_columns(registers: &[Register]) -> [Line; 8] {
    let mut columns = [[0; LINE_BYTES]; 8];
    for (index, register) in registers.iter().enumerate() {
        unpack(register, index, &mut columns);
    }
    columns
}

/// The eight columns in [`Accumulator::registers_per_group`] registers.
pub(super) fn read_accumulators(accumulator: Accumulator, registers: &[Register]) -> [Column; 8] {
    let mut columns = [[0.0; WARP_ROWS]; 8];
    for index in 0..4 {
        let values = match accumulator {
            Accumulator::F32 => registers[index].map(f32::from_bits),
            Accumulator::F16 => registers[index / 2].map(|pair| Format::F16.widen(pair >> (16 * (index % 2)))),
        };
        for (lane, &value) in values.iter().enumerate() {
            let (column, row) = position(index, lane);
            columns[column][row] = value;
        }
    }
    columns
}

/// The inverse of [`read_accumulators`].
pub(super) fn write_accumulators(accumulator: Accumulator, columns: &[Column; 8], registers: &mut [Register]) {
    let mut words = [[0; 32]; 4];
    for (index, register) in words.iter_mut().enumerate() {
        for (lane, word) in register.iter_mut().enumerate() {
            let (column, row) = position(index, lane);
            *word = columns[column][row].to_bits();
        }
    }
    match accumulator {
        Accumulator::F32 => registers.copy_from_slice(&words),
        Accumulator::F16 => {
            let half = |word| Format::F16.narrow(f32::from_bits(word), Cvt::default());
            for (register, [low, high]) in registers.iter_mut().zip(words.as_chunks().0) {
                *register = std::array::from_fn(|lane| half(low[lane]) | half(high[lane]) << 16);
            }
        }
    }
}

/// The column and row of the `index`-th of a lane's four accumulators.
#[inline(always)]
pub(super) fn position(index: usize, lane: usize) -> (usize, usize) {
    (2 * (lane % 4) + index % 2, 8 * (index / 2) + lane / 4)
}
