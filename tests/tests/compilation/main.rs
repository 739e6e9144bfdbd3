//! What rustc refuses, and what ptxas makes of the stock kernels. No device is needed.

mod stock;

/// After changing a message, run this with `TRYBUILD=overwrite` and read the difference.
#[test]
fn each_misuse_is_refused_at_its_line() {
    trybuild::TestCases::new().compile_fail("tests/compilation/misuse/*.rs");
}
