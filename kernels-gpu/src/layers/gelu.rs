//! GELU and its gradient, for when no GEMM epilogue applies them.

use tilewright_dsl::prelude::*;

#[kernel(arch: [sm_80])]
pub fn gelu(row: Row<16>, x: Matrix<bf16>, y: MatrixMut<bf16>) {
    row.store(y, row.load(x).gelu());
}

/// Replaces x by its gradient.
#[kernel(arch: [sm_80])]
pub fn gelu_gradient(row: Row<16>, x: MatrixMut<bf16>, dy: Matrix<bf16>) {
    let (before, dy) = (row.load(&x), row.load(dy));
    row.store(x, dy * before.map(math::gelu_slope));
}
