//! Drawn cases for every variant. The stock ones are in several tests, so that they share the cores.
//!
//! After a change to the kernels, set `TILEWRIGHT_TEST_CASES` to give the simulator the whole of each test.

use tilewright::testing::WgradTest;
use tilewright::{Accumulation, WgradVariant};
use tilewright_tests::wgrad::OddWgrad;

fn tuned(keep: impl Fn(&WgradVariant) -> bool) -> WgradTest {
    WgradTest::stock().quick().only(|variant| keep(variant) && !variant.tile.is_portable())
}

#[test]
fn fast_variants_match_the_reference() {
    tuned(|variant| variant.accumulation == Accumulation::Fast).run();
}

#[test]
fn promoted_variants_match_the_reference() {
    tuned(|variant| variant.inputs.0.is_fp8() && variant.accumulation != Accumulation::Fast).run();
}

#[test]
fn wider_variants_match_the_reference() {
    tuned(|variant| !variant.inputs.0.is_fp8()).run();
}

#[test]
fn portable_variants_match_the_reference() {
    WgradTest::stock().quick().only(|variant| variant.tile.is_portable()).run();
}

#[test]
fn odd_tiles_match_the_reference() {
    WgradTest::of::<OddWgrad>().run();
}
