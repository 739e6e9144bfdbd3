//! This crate does not turn on the feature `wgrad`, so its own family is the only one.

use own_kernels::wgrad::Narrow;
use tilewright::reference::WgradCheck;
use tilewright::{ConvWgrad, Convolution, DType, Device, Result};

#[test]
fn a_registered_wgrad_family_runs_without_the_stock_variants() -> Result<()> {
    let device = Device::simulator();
    // Three channels are copied first, so this needs the stock copy kernel as well as the reduction kernel.
    let x = device.random(DType::BF16, [2, 6, 6, 3], 1)?;
    let dy = device.random(DType::BF16, [2, 4, 4, 32], 2)?;
    tilewright::register_wgrad::<Narrow>()?;
    let wgrad = ConvWgrad::new(&x, &dy, Convolution::new([3, 3]));
    let dw = wgrad.run::<f32>()?;
    assert!(WgradCheck::of(&wgrad, &dw)?.check(&dw)?.passed);
    Ok(())
}
