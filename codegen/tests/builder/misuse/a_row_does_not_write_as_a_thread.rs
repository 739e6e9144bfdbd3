use tilewright_dsl::prelude::*;

#[kernel]
fn total(row: Row, x: Matrix<f32>, sum: Atomics<f32>) {
    sum.add([0], row.load(x).sum()); // Here.
}
