use tilewright_dsl::prelude::*;

#[kernel]
fn centre(row: Row, x: Matrix<f32>, y: MatrixMut<f32>) {
    let values = row.load(x);
    let centre = |value: f32| if value > 0.0 { value - values.sum() } else { value }; // Here.
    row.store(y, values.map(centre));
}
