//! Drawn cases for every grouped variant. The stock ones are in several tests, so that they share the cores.
//!
//! After a change to the grouped kernels, set `TILEWRIGHT_TEST_CASES` to give the simulator the whole of each test.

use tilewright::DType;
use tilewright::testing::FamilyTest;
use tilewright_tests::grouped::{GroupedAffine, GroupedGated, GroupedMisdescribed, GroupedSaving, OddGroups};

fn tuned(keep: impl Fn(DType) -> bool) -> FamilyTest {
    FamilyTest::stock_grouped().quick().only(|variant| keep(variant.inputs.0) && !variant.tile.is_portable())
}

#[test]
fn bf16_variants_match_the_reference() {
    tuned(|dtype| dtype == DType::BF16).run();
}

#[test]
fn f16_variants_match_the_reference() {
    tuned(|dtype| dtype == DType::F16).run();
}

#[test]
fn portable_variants_match_the_reference() {
    FamilyTest::stock_grouped().quick().only(|variant| variant.tile.is_portable()).run();
}

#[test]
fn all_other_variants_match_the_reference() {
    tuned(|dtype| ![DType::BF16, DType::F16].contains(&dtype)).run();
}

#[test]
fn odd_tiles_match_the_reference() {
    FamilyTest::of::<OddGroups>().quick().run();
}

#[test]
fn an_epilogue_gets_its_numbers_and_vectors() {
    FamilyTest::of::<GroupedAffine>().run();
}

#[test]
fn an_epilogue_writes_its_extra_outputs_only_within_the_groups() {
    FamilyTest::of::<GroupedSaving>().run();
}

#[test]
fn an_epilogue_reads_a_spread_of_any_shape() {
    FamilyTest::of::<GroupedGated>().run();
}

#[test]
#[should_panic(expected = "outside their bounds")]
fn an_epilogue_that_differs_from_its_reference_fails() {
    FamilyTest::of::<GroupedMisdescribed>().run();
}
