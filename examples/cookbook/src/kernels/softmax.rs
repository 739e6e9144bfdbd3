use tilewright_dsl::prelude::*;

/// y = softmax(x), along the last axis.
#[kernel(for T in [f16, bf16, f32])]
pub fn softmax<T: Float>(row: Row, x: Matrix<T>, y: MatrixMut<T>) {
    let values = row.load(x);
    let weights = (values - values.max()).exp();
    row.store(y, weights * weights.sum().recip());
}
