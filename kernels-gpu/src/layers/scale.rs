//! Scaled conversion from `f32` to `bf16`.

use tilewright_dsl::prelude::*;

/// `to = factor * from`, rounded.
#[kernel(arch: [sm_80])]
pub fn round_scaled(row: Row<8>, from: Matrix<f32>, factor: f32, to: MatrixMut<bf16>) {
    row.store(to, factor * row.load(from));
}
