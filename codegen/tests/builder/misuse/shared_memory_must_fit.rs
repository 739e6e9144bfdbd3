use tilewright_dsl::prelude::*;

#[kernel]
fn hoard(mut shared: SharedMemory) {
    shared.array::<f32, 20_000>();
    shared.array::<f32, 10_000>(); // Here.
}
