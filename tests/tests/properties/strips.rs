//! GEMMs with strip epilogues: their results, their shapes, and the launch's checks.

use std::panic::catch_unwind;

use tilewright::testing::FamilyTest;
use tilewright::{DType, Device, Gemm, Result, bf16};
use tilewright_tests::strips::*;

use crate::fixtures::assert_refused;

#[test]
fn a_strip_reduces_along_either_axis_and_takes_indices() {
    FamilyTest::of::<Reductions>().cases(12).run();
}

#[test]
fn a_strip_stores_every_size_of_element_at_every_width() {
    FamilyTest::of::<Widths>().cases(12).run();
}

#[test]
fn a_family_test_fails_on_a_wrong_second_output() {
    let panic = catch_unwind(|| FamilyTest::of::<WrongColumn>().run()).expect_err("the reference differs");
    let message = panic.downcast::<String>().unwrap();
    assert!(message.contains("odd[0, ") && message.contains("but the reference gives"), "{message}");
}

#[test]
fn run_gives_d_the_shape_of_its_kind() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (device.random(DType::F16, [2, 20, 8], 1)?, device.random(DType::F16, [50, 8], 2)?.t());
    let (chosen, residual) = (device.zeros::<f32>([2, 20, 2])?, device.zeros::<bf16>([50])?);
    let targets = device.zeros::<i64>([2, 20])?;
    let gemm = Gemm::new(&a, &b).family::<Reductions>((&chosen, &residual, None, &targets, 1.0f32));
    assert_eq!(gemm.run::<f32>()?.shape(), [2, 2, 50]);
    assert_refused!(gemm.run::<bf16>(), BadArgument, "of_columns holds bf16, but must hold f32");
    Ok(())
}

#[test]
fn a_launch_refuses_outputs_that_do_not_suit_the_product() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (device.zeros::<bf16>([4, 8])?, device.zeros::<bf16>([6, 8])?.t());
    let (y, odd) = (device.zeros::<bf16>([4, 6])?, device.zeros::<f32>([4, 3])?);
    let run = |b, y, odd| Gemm::new(&a, b).family::<WrongColumn>((odd,)).run_into(y);
    let (short, wide, empty) = (y.narrow(0, ..3)?, device.zeros::<f32>([4, 6])?, device.zeros::<bf16>([0, 6])?);
    assert_refused!(run(&b, &short, &odd), BadArgument, "y has shape [3, 6]", "the product has shape [4, 6]");
    assert_refused!(run(&b, &empty, &odd), BadArgument, "y is empty");
    assert_refused!(run(&b, &y, &wide), BadArgument, "odd has shape [4, 6]", "[4, 3], for each pair");
    let (five, of_five, over_a) = (b.narrow(1, ..5)?, y.narrow(1, ..5)?, a.narrow(1, ..6)?);
    assert_refused!(run(&five, &of_five, &odd), BadArgument, "odd takes pairs of columns");
    assert_refused!(run(&b, &over_a, &odd), Overlap, "y is written, and may overlap A");
    run(&b, &y, &odd)
}
