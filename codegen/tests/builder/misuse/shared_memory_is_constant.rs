use tilewright_dsl::prelude::*;

#[kernel]
fn hoard(mut shared: SharedMemory, bytes: u32) {
    shared.allocate(bytes, 16); // Here.
}
