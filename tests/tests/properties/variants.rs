//! Drawn cases for every variant. The stock ones are in several tests, so that they share the cores.

use tilewright::testing::FamilyTest;
use tilewright::{Accumulation, DType};
use tilewright_tests::families::{
    Affine, Gated, Misdescribed, OddTiles, Saving, SilentReference, WrongAmax, WrongOutput,
};

#[test]
fn bf16_variants_match_the_reference() {
    FamilyTest::stock().only(|variant| variant.inputs.0 == DType::BF16 && !variant.tile.is_portable()).run();
}

#[test]
fn f16_variants_match_the_reference() {
    FamilyTest::stock().only(|variant| variant.inputs.0 == DType::F16 && !variant.tile.is_portable()).run();
}

#[test]
fn fast_variants_match_the_reference() {
    FamilyTest::stock().only(|variant| variant.accumulation == Accumulation::Fast).run();
}

#[test]
fn tf32_variants_match_the_reference() {
    FamilyTest::stock().only(|variant| variant.accumulation == Accumulation::Tf32 && !variant.tile.is_portable()).run();
}

#[test]
fn portable_variants_match_the_reference() {
    FamilyTest::stock().only(|variant| variant.tile.is_portable()).run();
}

#[test]
fn all_other_variants_match_the_reference() {
    FamilyTest::stock()
        .only(|variant| ![DType::BF16, DType::F16].contains(&variant.inputs.0))
        .only(|variant| variant.accumulation == Accumulation::Promoted && !variant.tile.is_portable())
        .run();
}

#[test]
fn odd_tiles_match_the_reference() {
    FamilyTest::of::<OddTiles>().run();
}

#[test]
fn an_epilogue_gets_its_numbers_and_vectors() {
    FamilyTest::of::<Affine>().cases(40).run();
}

#[test]
fn an_epilogue_writes_its_extra_outputs_and_nothing_else() {
    FamilyTest::of::<Saving>().cases(40).run();
}

#[test]
fn an_epilogue_reads_a_spread_of_any_shape() {
    FamilyTest::of::<Gated>().cases(40).run();
}

/// Asserts that a test fails, with a message that has each of these parts.
#[track_caller]
fn assert_fails(test: FamilyTest, parts: &[&str]) {
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test.run())).unwrap_err();
    let said = panic.downcast_ref::<String>().unwrap();
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn an_epilogue_that_differs_from_its_reference_fails_and_both_are_named() {
    let parts = ["outside their bounds", ": found ", ", expected ", "the `epilogue`'s", "the `reference`'s"];
    assert_fails(FamilyTest::of::<Misdescribed>(), &parts);
}

#[test]
fn every_further_output_is_held_to_the_reference_which_must_describe_it() {
    assert_fails(FamilyTest::of::<WrongOutput>(), &["in argument 2, the check"]);
    assert_fails(FamilyTest::of::<WrongAmax>(), &["in argument 3, the amax is"]);
    assert_fails(FamilyTest::of::<SilentReference>(), &["argument 2 is written, and the `reference` does not say"]);
}
