use tilewright_dsl::prelude::*;

#[kernel]
fn clear<T: Float>(_values: DisjointSlice<T>) {}

fn main() {}
