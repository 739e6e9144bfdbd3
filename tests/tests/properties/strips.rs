//! GEMMs with strip epilogues: their results, their shapes, and the launch's checks.

use std::panic::catch_unwind;

use tilewright::testing::FamilyTest;
use tilewright::{DType, Device, Gemm, GroupedGemm, Result, bf16, f16};
use tilewright_tests::strips::*;

use crate::fixtures::{assert_refused, filled};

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

#[test]
fn strips_follow_groups_along_either_axis_gathered_rows_and_block_scales() {
    FamilyTest::of::<GatedExperts>().run();
}

#[test]
fn a_strip_gathers_rows_and_adds_at_indices() {
    FamilyTest::of::<Combined>().run();
}

#[test]
fn grouped_strips_write_no_row_outside_the_groups() -> Result<()> {
    let device = Device::best()?;
    let (w, gains) = (filled::<bf16>(&device, [2, 2, 8], 1.0), filled::<f32>(&device, [1], 1.0));
    let sizes = device.upload(&[1, 2], [2])?;
    let (x, most) = (filled::<bf16>(&device, [4, 8], 2.0), filled::<f32>(&device, [4, 1], 7.0));
    let y = GroupedGemm::forward(&x, &w, &sizes).family::<GatedExperts>((&most, &gains)).run::<bf16>()?;
    assert_eq!((y.to_f64()?, most.to_vec()?), (vec![256.0, 256.0, 256.0, 0.0], vec![16.0, 16.0, 16.0, 7.0]));
    let (x, most) = (x.reshape([2, 2, 8])?, filled::<f32>(&device, [2, 2, 1], 7.0));
    let y = GroupedGemm::masked(&x, &w, &sizes).family::<GatedExperts>((&most, &gains)).run::<bf16>()?;
    assert_eq!((y.to_f64()?, most.to_vec()?), (vec![256.0, 0.0, 256.0, 256.0], vec![16.0, 7.0, 16.0, 16.0]));

    let (x, w, table) =
        (filled::<f16>(&device, [2, 2, 8], 1.0), filled::<f16>(&device, [2, 2, 8], 1.0), device.zeros::<f16>([1, 2])?);
    let (targets, totals) = (device.zeros::<i32>([4])?, device.zeros::<f32>([1, 2])?);
    let masked = GroupedGemm::masked(&x, &w, &sizes).family::<Combined>((&table, &targets, &totals));
    assert_refused!(masked.run::<f32>(), BadArgument, "targets", "[G, R, 1]");
    Ok(())
}
