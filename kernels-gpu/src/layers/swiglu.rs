//! SwiGLU, silu(gate) · value, and its gradients: on their own, and in the epilogues of the GEMMs next to them.
//!
//! In a mixture of experts a row's routing weight multiplies its activation, ahead of the second GEMM. The weight's
//! gradient then needs only the activation, so the experts' outputs are not kept for the backward pass. Each gradient
//! kernel can also recompute the activation, so that is not kept either.

use tilewright_dsl::prelude::*;

/// The columns whose terms `swiglu_gradient` adds into one partial sum of a routing weight's gradient.
pub const TILE_COLS: usize = 256;
/// The same for `RoutedSwiGluGradient`.
pub const STRIP_COLS: usize = 32;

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

gemm! {
    /// The GEMM that gives the values, and the activation from them. It can also save the values.
    pub FusedSwiGlu {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [64, 64], stages: 12 },
            { shape: [128, 128], arch: sm_80 },
        ],
        strip_epilogue: |strip: Strip<32>, sums, y: MatrixMut<bf16>, gates: Matrix<bf16>, values: Option<MatrixMut<bf16>>| {
            // The backward pass recomputes the activation from the rounded values.
            let (gate, value) = (strip.load(gates), sums.rounded_to::<bf16>());
            strip.store(values, value);
            strip.store(y, gate.silu() * value);
        },
        reference: |sums, y, gates, values| {
            values.into_iter().for_each(|values| values.copy_from_slice(sums));
            let rounded = |sum: f64| f64::from(bf16::from_f32(sum as f32).to_f32());
            y.set_each(|row, col| math::exact::silu(gates[[row, col]]) * rounded(sums[[row, col]]));
        },
    }

    /// The dgrad of the layer after SwiGLU, and the gradients of the gates and the values from it.
    pub FusedSwiGluGradient {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [{ shape: [128, 128], cluster: [2, 1], schedule: PingPong }, { shape: [128, 128], arch: sm_80 }],
        strip_epilogue: |strip: Strip<32>,
                         dy,
                         of_gates: MatrixMut<bf16>,
                         of_values: MatrixMut<bf16>,
                         y: Option<MatrixMut<bf16>>,
                         gates: Matrix<bf16>,
                         values: Matrix<bf16>| {
            let (gate, value) = (strip.load(gates), strip.load(values));
            strip.store(of_gates, dy * value * gate.map(math::silu_slope));
            strip.store(of_values, dy * gate.silu());
            strip.store(y, gate.silu() * value);
        },
        reference: |dy, of_gates, of_values, y, gates, values| {
            of_gates.set_each(|row, col| dy[[row, col]] * values[[row, col]] * exact_slope(gates[[row, col]]));
            of_values.set_each(|row, col| dy[[row, col]] * math::exact::silu(gates[[row, col]]));
            y.into_iter().for_each(|y| y.set_each(|row, col| math::exact::silu(gates[[row, col]]) * values[[row, col]]));
        },
    }
}

grouped_gemm! {
    /// As `FusedSwiGluGradient`, for experts. It also gives the routing weights' gradients, as partial sums.
    pub RoutedSwiGluGradient {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [{ shape: [128, 128], cluster: [2, 1], schedule: PingPong }, { shape: [128, 128], arch: sm_80 }],
        strip_epilogue: |strip: Strip<32>,
                         dy,
                         of_gates: MatrixMut<bf16>,
                         of_values: MatrixMut<bf16>,
                         y: Option<MatrixMut<bf16>>,
                         gates: Matrix<bf16>,
                         values: Matrix<bf16>,
                         weights: PerRow<f32>,
                         of_weights: PerRowMut<f32>| {
            let (gate, value, weight) = (strip.load(gates), strip.load(values), strip.load(weights));
            let (open, weighted) = (gate.silu(), dy * weight);
            strip.store(of_gates, weighted * value * gate.map(math::silu_slope));
            strip.store(of_values, weighted * open);
            strip.store(of_weights, (open * value * dy).each_row().sum());
            strip.store(y, open * value * weight);
        },
        reference: |dy, of_gates, of_values, y, gates, values, weights, of_weights| {
            let open = |row: usize, col: usize| math::exact::silu(gates[[row, col]]);
            let weighted = |row: usize, col: usize| dy[[row, col]] * weights[row];
            of_gates.set_each(|row, col| weighted(row, col) * values[[row, col]] * exact_slope(gates[[row, col]]));
            of_values.set_each(|row, col| weighted(row, col) * open(row, col));
            y.into_iter().for_each(|y| y.set_each(|row, col| open(row, col) * values[[row, col]] * weights[row]));
            of_weights.set_each(|row, part| {
                let cols = (part * STRIP_COLS..dy.row(row).len()).take(STRIP_COLS);
                cols.map(|col| open(row, col) * values[[row, col]] * dy[[row, col]]).sum()
            });
        },
    }
}

#[cfg(not(target_arch = "nvptx64"))]
fn exact_slope(gate: f64) -> f64 {
    let open = math::exact::sigmoid(gate);
    open * (1.0 + gate * (1.0 - open))
}
