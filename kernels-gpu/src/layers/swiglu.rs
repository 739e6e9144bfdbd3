//! SwiGLU, silu(gate) · value, and its gradients.
//!
//! In a mixture of experts a row's routing weight multiplies its activation, ahead of the second GEMM. The weight's
//! gradient then needs only the activation, so the experts' outputs are not kept for the backward pass. The gradient's
//! kernel can also recompute the activation, so that is not kept either.
//!
//! These are not strip epilogues, whose loads of the gates and the values take longer than the other consumer's mainloop.

use tilewright_dsl::prelude::*;

/// The columns whose terms `swiglu_gradient` adds into one partial sum of a routing weight's gradient.
pub const TILE_COLS: usize = 256;

/// Any `weights` multiply the rows.
#[kernel]
pub fn swiglu(
    row: Row<16>,
    gates: Matrix<bf16>,
    values: Matrix<bf16>,
    weights: Option<PerRow<f32>>,
    y: MatrixMut<bf16>,
) {
    let (gates, values) = (row.load(gates), row.load(values));
    let weight = if weights.is_some() { row.load(weights) } else { 1.0 };
    row.store(y, gates.silu() * values * weight);
}

/// The gradients of `swiglu`, with the weights' as partial sums.
#[kernel(arch: [sm_80])]
pub fn swiglu_gradient(
    tile: Tile<8, 256, 8>,
    dy: Matrix<bf16>,
    gates: Matrix<bf16>,
    values: Matrix<bf16>,
    weights: Option<PerRow<f32>>,
    of_gates: MatrixMut<bf16>,
    of_values: MatrixMut<bf16>,
    of_weights: Option<PerRowMut<f32>>,
    y: Option<MatrixMut<bf16>>,
) {
    let (gate, value, dy) = (tile.load(gates), tile.load(values), tile.load(dy));
    let weight = if weights.is_some() { tile.load(weights) } else { tile.splat(1.0) };
    let (open, weighted) = (gate.silu(), dy * weight);
    tile.store(of_gates, weighted * value * gate.map(math::silu_slope));
    tile.store(of_values, weighted * open);
    tile.store(of_weights, (open * value * dy).each_row().sum());
    tile.store(y, open * value * weight);
}

/// Each choice's sum of its row of `parts`: the gradient of its routing weight.
#[kernel]
pub fn sum_parts_by_choice(rows: View<i32>, parts: View<f32, 2>, mut sums: DisjointSlice<f32>) {
    for (choice, sum) in sums.iter_mut() {
        let row = rows.at([choice as u32]) as u32;
        *sum = (0..parts.shape()[1]).map(|part| parts.load([row, part])).sum();
    }
}
