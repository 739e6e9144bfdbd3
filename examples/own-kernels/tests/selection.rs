//! Registering changes the whole process, so it has a test binary of its own.

use own_kernels::family::{BiasGelu, Plain};
use tilewright::reference::GemmCheck;
use tilewright::{DType, Device, DeviceDescription, Gemm, Result, Tensor};

/// The selector's choice for a bf16 GEMM on an H200.
fn choice([m, n, k]: [usize; 3]) -> Result<&'static str> {
    let [a, w, d] = [[m, k], [n, k], [m, n]].map(|shape| Tensor::placeholder(DType::BF16, shape));
    Ok(Gemm::new(&a?, &w?.t()).explain_for(&d?, &DeviceDescription::h200())?.candidates[0].variant.name)
}

#[test]
fn a_registered_tile_is_picked_where_it_wins_and_old_plans_stay_good() -> Result<()> {
    let device = Device::simulator();
    let (a, b) = (device.random(DType::BF16, [70, 64], 1)?, device.random(DType::BF16, [80, 64], 2)?.t());
    let d = device.empty(DType::F32, [70, 80])?;
    let (old_plan, shapes) = (Gemm::new(&a, &b).plan(&d)?, [[64 * 132, 80, 256], [4096; 3]]);
    let before = [choice(shapes[0])?, choice(shapes[1])?];

    tilewright::register::<Plain>()?;
    tilewright::register::<Plain>()?;
    let (gemm, own) = (Gemm::new(&a, &b), choice(shapes[0])?);
    assert!(own.starts_with("plain_") && own != before[0], "{own}");
    assert_eq!(choice(shapes[1])?, before[1]);
    assert!(GemmCheck::new(&a, &b).check(&gemm.variant(own).run::<f32>()?)?.passed);
    gemm.launch(&old_plan, &d)?;
    assert!(GemmCheck::new(&a, &b).check(&d)?.passed);

    assert!(tilewright::register::<BiasGelu>().unwrap_err().to_string().contains("its epilogue"));
    Ok(())
}
