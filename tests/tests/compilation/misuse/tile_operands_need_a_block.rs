use tilewright_dsl::prelude::*;

#[kernel]
fn clear(_d: Output) {}

fn main() {}
