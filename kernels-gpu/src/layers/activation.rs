//! GELU and SwiGLU, for when no GEMM epilogue applies them.

use tilewright_dsl::prelude::*;

#[kernel(arch: [sm_80])]
pub fn swiglu(row: Row<16>, gates: Matrix<bf16>, values: Matrix<bf16>, y: MatrixMut<bf16>) {
    let (gates, values) = (row.load(gates), row.load(values));
    row.store(y, gates.silu() * values);
}

#[kernel(arch: [sm_80])]
pub fn gelu(row: Row<16>, x: Matrix<bf16>, y: MatrixMut<bf16>) {
    row.store(y, row.load(x).gelu());
}

/// Replaces the gates and the values by their gradients.
#[kernel(arch: [sm_80])]
pub fn swiglu_gradient(row: Row<8>, gates: MatrixMut<bf16>, values: MatrixMut<bf16>, dy: Matrix<bf16>) {
    let (gate, value, dy) = (row.load(&gates), row.load(&values), row.load(dy));
    row.store(gates, dy * value * gate.map(math::silu_slope));
    row.store(values, dy * gate.silu());
}

/// Replaces x by its gradient.
#[kernel(arch: [sm_80])]
pub fn gelu_gradient(row: Row<16>, x: MatrixMut<bf16>, dy: Matrix<bf16>) {
    let (before, dy) = (row.load(&x), row.load(dy));
    row.store(x, dy * before.map(math::gelu_slope));
}
