//! Checks each kernel against its reference, on the device that `TILEWRIGHT_DEVICE` names.

use own_kernels::family::{BiasGelu, Plain};
use own_kernels::threads::axpy;
use own_kernels::tiles::matmul;
use tilewright::reference::GemmCheck;
use tilewright::testing::FamilyTest;
use tilewright::{Accumulation, DType, Device, Grid, Result, bf16, e4m3};

#[test]
fn bias_gelu_matches_its_reference() {
    FamilyTest::of::<BiasGelu>().run();
}

#[test]
fn plain_products_are_right() {
    FamilyTest::of::<Plain>().run();
}

#[test]
fn matmul_is_right_on_whole_and_ragged_tiles() -> Result<()> {
    let device = Device::best()?;
    let (scale_a, scale_b) = (device.upload(&[0.5f32], [1])?, device.upload(&[3.0f32], [1])?);
    for [m, n, k] in [[1, 1, 16], [256, 128, 128], [777, 523, 400]] {
        for dtype in [DType::BF16, DType::E4M3] {
            let (a, b) = (device.random(dtype, [m, k], 1)?, device.random(dtype, [n, k], 2)?.t());
            let d = device.upload(&vec![f32::NAN; m * n], [m, n])?;
            let arguments = (&a, &b, &d, &scale_a, &scale_b);
            match dtype {
                DType::BF16 => device.kernel::<matmul<bf16>>()?.launch_tiles(arguments)?,
                _ => device.kernel::<matmul<e4m3>>()?.launch_tiles(arguments)?,
            }
            let report = GemmCheck::new(&a, &b).scale(1.5).accumulation(Accumulation::Fast).check(&d)?;
            assert!(report.passed, "{m}x{n}x{k} in {dtype}: {report}");
        }
    }
    Ok(())
}

#[test]
fn axpy_updates_every_element() -> Result<()> {
    let device = Device::best()?;
    let values: Vec<f32> = (0..1000u16).map(f32::from).collect();
    let (x, y) = (device.upload(&values, [1000])?, device.upload(&[1.0f32; 1000], [1000])?);
    device.kernel::<axpy<f32>>()?.launch(Grid::covering(1000), (2.0f32, &x, &y))?;
    assert_eq!(y.to_vec()?, values.iter().map(|x| 2.0 * x + 1.0).collect::<Vec<_>>());
    Ok(())
}
