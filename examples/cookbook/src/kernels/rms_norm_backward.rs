use tilewright_dsl::prelude::*;

/// The gradient of x. It also saves each row's 1 / sqrt(mean(x²) + epsilon), for the gradient of the weight.
#[kernel(for T in [bf16, f32])]
pub fn rms_norm_backward<T: Float>(
    row: Row<16>,
    x: Matrix<T>,
    weight: PerColumn<T>,
    epsilon: f32,
    dy: Matrix<T>,
    dx: MatrixMut<T>,
    inverses: PerRowMut<f32>,
) {
    let (x, dy) = (row.load(x), row.load(dy) * row.load(weight));
    let inverse = ((x * x).mean() + epsilon).rsqrt();
    let unit = x * inverse;
    row.store(dx, (dy - unit * (dy * unit).mean()) * inverse);
    row.store(inverses, inverse);
}

/// The gradient of the weight, as a partial sum for every 128 rows. `column_sums` adds those up.
#[kernel(for T in [bf16, f32])]
pub fn rms_norm_weight_gradient<T: Float>(
    tile: Tile<128, 64, 32>,
    x: Matrix<T>,
    dy: Matrix<T>,
    inverses: PerRow<f32>,
    partial_sums: PerColumnMut<f32>,
) {
    let terms = tile.load(x) * tile.load(dy) * tile.load(inverses);
    tile.store(partial_sums, terms.each_column().sum());
}
