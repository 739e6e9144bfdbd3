use tilewright_dsl::prelude::*;

/// Rotates each pair of `firsts` and `seconds` by its angle, in place.
///
/// For x of \[tokens, heads, size\], pass the two halves of its last axis, and angles of \[tokens, 1, size / 2\].
#[kernel(for T in [bf16, f32])]
pub fn rotary<T: Float>(row: Row<8>, firsts: MatrixMut<T>, seconds: MatrixMut<T>, cos: Matrix<f32>, sin: Matrix<f32>) {
    let (first, second, cos, sin) = (row.load(&firsts), row.load(&seconds), row.load(cos), row.load(sin));
    row.store(firsts, first * cos - second * sin);
    row.store(seconds, second * cos + first * sin);
}
