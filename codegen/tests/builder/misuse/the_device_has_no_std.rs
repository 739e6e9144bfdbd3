use tilewright_dsl::prelude::*;

#[kernel]
fn print() {
    std::println!(); // Here.
}
