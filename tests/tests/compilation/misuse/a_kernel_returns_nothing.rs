use tilewright_dsl::prelude::*;

#[kernel]
fn first(values: &[f32]) -> f32 {
    values[0]
}

fn main() {}
