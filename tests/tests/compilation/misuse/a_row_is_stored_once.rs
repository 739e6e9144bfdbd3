use tilewright_dsl::prelude::*;

#[kernel]
fn twice(row: Row, y: MatrixMut<f32>) {
    row.store(y, 0.0);
    row.store(y, 1.0);
}

fn main() {}
