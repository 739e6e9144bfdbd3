use tilewright_dsl::prelude::*;

#[kernel]
fn clear(values: &mut [f32]) {
    values[0] = 0.0;
}

fn main() {}
