use tilewright_dsl::prelude::*;

#[kernel]
fn clear() {}

mod other {
    #[tilewright_dsl::kernel]
    fn clear() {} // Here.
}
