use tilewright_dsl::prelude::*;

/// y = x / sqrt(mean(x²) + epsilon) * weight, along the last axis.
#[kernel(for T in [f16, bf16, f32])]
pub fn rms_norm<T: Float>(row: Row, x: Matrix<T>, weight: PerColumn<T>, epsilon: f32, y: MatrixMut<T>) {
    let values = row.load(x);
    let inverse = ((values * values).mean() + epsilon).rsqrt();
    row.store(y, values * inverse * row.load(weight));
}
