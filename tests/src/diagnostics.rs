//! Kernels that print and panic.

use tilewright_dsl::prelude::*;
use tilewright_dsl::println;

/// Each thread prints its element, and the first also a line that is longer than one piece.
#[kernel]
pub fn show(x: &[f32]) {
    let index = thread::index_1d().get();
    println!("x[{index}] = {:.2}, 100%s", x[index]);
    thread::sync_threads();
    if index == 0 {
        println!("{:é>300}", x.len());
    }
}

/// Fails in the way that `how` chooses.
#[kernel]
pub fn fail(how: u32, x: &[f32]) {
    assert!(how != 0, "how is {how}");
    if how == 1 {
        panic!("gave up");
    }
    assert!(x[how as usize] >= 0.0);
}
