//! Follows taint through tensor-core instructions and matrix moves.
//!
//! A tainted element of A taints a row of D, and one of B a column. So a tile's unused rows may hold anything.

use crate::check::findings::{Cause, Sink};
use crate::check::taint::Taint;
use crate::machine::turn::Turn;
use crate::program::{Matrix, MatrixA, MmaOperands, Register, ScaleOperand, Source, lanes_of};
use crate::tensor_core::{Accumulator, Inputs, MatrixShape, Mma};

/// The causes of the 16 bytes in each of an `ldmatrix`'s 32 rows. A clean row's list is empty.
pub type RowCauses = [Vec<Cause>; 32];

/// The four lanes that hold one row of A, or one column of B.
fn quad(index: usize) -> u32 {
    0xF << (4 * index)
}

impl Turn<'_, '_> {
    pub(super) fn trace_matrix(&mut self, matrix: &Matrix) {
        match matrix {
            Matrix::Fragment(fragment) => self.reach_with(&[fragment.address.base, fragment.stride], Sink::Address),
            Matrix::Transpose { result, value } => {
                for lane in 0..32 {
                    let from = [0, 1].map(|half| (4 * (2 * (lane % 4) + half) + lane / 8, 2 * (lane / 4 % 2)));
                    let bytes =
                        from.map(|(lane, byte)| [byte, byte + 1].map(|it| self.taint(*value, lane).of_byte(it)));
                    let taint = self.taint_of_bytes(bytes.as_flattened());
                    self.stage(*result, lane, taint);
                }
            }
            Matrix::Mma { form: Mma::Double { .. }, .. } => {
                let (facts, taint) = (self.facts(), &self.warp.checker.taint);
                let causes = facts.reads.iter().flat_map(|&row| (0..32).map(move |lane| taint.of_row(row, lane).cause));
                let cause = self.union(causes.collect::<Vec<_>>());
                self.taint_results(cause);
            }
            Matrix::Mma { form, tiles } => {
                let is_packed = matches!(form, Mma::Narrow { path, .. } if path.accumulator == Accumulator::F16);
                tiles.iter().for_each(|MmaOperands { d, a, b, c }| self.trace_product(d, a, b, c, is_packed));
            }
            Matrix::ScaledMma { product, tile: MmaOperands { d, a, b, c }, scales } => {
                self.trace_product(d, a, b, c, false);
                for (operand, lines) in scales.iter().zip([16, 8]) {
                    let [first, thread] = [operand.byte, operand.thread].map(|it| self.value(it, 0) as usize % 4);
                    let taints =
                        (0..lines).map(|line| self.taint(operand.data, ScaleOperand::lane(lines, line, thread)));
                    let bytes = first..first + product.scale_count();
                    let causes: Vec<_> =
                        taints.flat_map(|taint| bytes.clone().map(move |byte| taint.of_byte(byte))).collect();
                    let cause = self.union(causes);
                    self.taint_results(cause);
                }
            }
            Matrix::Wgmma { form, d, a, b, scale_d } => {
                let (a, descriptor) = match a {
                    MatrixA::Registers(registers) => (&registers[..], b),
                    MatrixA::Descriptor(descriptor) => (&[][..], descriptor),
                };
                self.reach_with(&[*descriptor, *b, *scale_d], Sink::Operand);
                let kept = d.iter().filter(|_| self.value(*scale_d, 0) & 1 == 1);
                let c: Vec<_> = kept.map(|&register| Source::Register(register)).collect();
                let is_packed = matches!(form.inputs, Inputs::Floats(path) if path.accumulator == Accumulator::F16);
                self.trace_product(d, a, &[], &c, is_packed);
            }
            _ => {}
        }
    }

    /// `is_packed` says that each register of D holds two f16 columns.
    fn trace_product(&mut self, d: &[Register], a: &[Source], b: &[Source], c: &[Source], is_packed: bool) {
        if a.iter().chain(b).chain(c).all(|&source| self.warp.checker.taint.lanes(source) == 0) {
            return;
        }
        let halves = [0, 1].map(|half| a.iter().copied().skip(half).step_by(2).collect::<Vec<_>>());
        let rows: [Cause; 16] = std::array::from_fn(|row| self.cause_in(&halves[row / 8], quad(row % 8)));
        let columns: [Cause; 8] = std::array::from_fn(|column| self.cause_in(b, quad(column)));
        let (per_register, element_bytes) = if is_packed { (2, 2) } else { (1, 4) };
        for (index, &result) in d.iter().enumerate() {
            for lane in 0..32 {
                let sum = c.get(index).map_or(Taint::default(), |&c| self.taint(c, lane));
                let bytes: [Cause; 4] = std::array::from_fn(|byte| {
                    let (first, element) =
                        (byte - byte % element_bytes, (index * per_register + byte / element_bytes) % 4);
                    let (row, column) = (8 * (element / 2) + lane / 4, 2 * (lane % 4) + element % 2);
                    self.union(
                        (first..first + element_bytes).map(|it| sum.of_byte(it)).chain([rows[row], columns[column]]),
                    )
                });
                let taint = self.taint_of_bytes(&bytes);
                self.stage(result, lane, taint);
            }
        }
    }

    /// Taints every result of the running instruction.
    pub(super) fn taint_results(&mut self, cause: Cause) {
        for &row in self.facts().writes.iter().filter(|_| cause.is_some()) {
            (0..32).for_each(|lane| self.warp.checker.taint.stage(row, lane, Taint::whole(cause)));
        }
    }

    /// Moves the taint of the rows that an `ldmatrix` has read into its results.
    pub fn on_matrix_load(&mut self, results: &[Register], rows: &RowCauses, shape: MatrixShape) {
        if rows.iter().all(Vec::is_empty) {
            return;
        }
        for (register, &result) in results.iter().enumerate() {
            for lane in 0..32 {
                let bytes = [0, 1, 2, 3].map(|byte| {
                    let (row, offset) = shape.place(register, lane, byte);
                    let bits = if let MatrixShape::Packed { bits } = shape { bits as usize } else { 8 };
                    rows[row].get(offset * bits / 8).copied().unwrap_or_default()
                });
                let taint = self.taint_of_bytes(&bytes);
                self.stage(result, lane, taint);
            }
        }
    }

    /// The taint of the rows that an `stmatrix` is about to write.
    pub fn on_matrix_store(&self, values: &[Source], shape: MatrixShape) -> RowCauses {
        let mut rows = RowCauses::default();
        for (register, &value) in values.iter().enumerate() {
            for lane in lanes_of(self.warp.checker.taint.lanes(value)) {
                for byte in 0..4 {
                    let (row, offset) = shape.place(register, lane, byte);
                    rows[row].resize(16, Cause::NONE);
                    rows[row][offset] = self.taint(value, lane).of_byte(byte);
                }
            }
        }
        rows
    }

    /// Moves the taint of the elements that a `wmma.load` has read for one lane into their register.
    pub fn on_fragment_load(&mut self, result: Register, lane: usize, causes: &[Cause]) {
        let taint = self.taint_of_bytes(causes);
        self.stage(result, lane, taint);
    }
}
