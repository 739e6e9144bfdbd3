//! What rustc refuses, and what ptxas makes of the stock kernels. No device is needed.

mod sources;
mod stock;

/// After changing a message, run this with `TRYBUILD=overwrite` and read the difference.
#[test]
fn each_misuse_is_refused_at_its_line() {
    // trybuild builds this package again, and needs none of its tiles.
    // SAFETY: the other tests here read the environment only through Rust, which locks it.
    unsafe { std::env::set_var("TILEWRIGHT_ONLY", "no tile has this name") };
    trybuild::TestCases::new().compile_fail("tests/compilation/misuse/*.rs");
}
