use tilewright_dsl::prelude::*;

#[kernel]
fn square(number: u64, mut values: DisjointSlice<f32>) { // Here.
    values.iter_mut().for_each(|(_, value)| *value = u128::from(number).pow(2) as f32);
}
