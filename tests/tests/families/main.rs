//! Registering and benchmarking families. Registering changes the whole process, so this is a test binary of its own.

use tilewright::reference::WgradCheck;
use tilewright::testing::Benchmarks;
use tilewright::{ConvWgrad, Convolution, DType, Device, Result, register_wgrad};
use tilewright_dsl::{GemmFamily, WgradFamily};
use tilewright_tests::families::OddTiles;
use tilewright_tests::wgrad::OddWgrad;

#[test]
fn a_registered_wgrad_family_competes_with_the_stock_variants_and_old_plans_stay_good() -> Result<()> {
    let device = Device::simulator();
    let x = device.random(DType::BF16, [2, 4, 4, 16], 1)?;
    let dy = device.random(DType::BF16, [2, 4, 4, 32], 2)?;
    let dw = device.empty(DType::F32, [32, 1, 1, 16])?;
    let wgrad = || ConvWgrad::new(&x, &dy, Convolution::new([1, 1]));
    let candidates = || -> Result<Vec<_>> {
        Ok(wgrad().explain(&dw)?.candidates.iter().map(|candidate| candidate.variant.name).collect())
    };
    let own = OddWgrad::variants()[0].name;
    let old_plan = wgrad().plan(&dw)?;
    assert!(!candidates()?.contains(&own));

    register_wgrad::<OddWgrad>()?;
    let once = candidates()?;
    assert!(once.contains(&own) && once.contains(&old_plan.variant().name), "{once:?}");
    register_wgrad::<OddWgrad>()?;
    assert_eq!(candidates()?, once);
    for plan in [wgrad().variant(own).plan(&dw)?, old_plan] {
        device.stream().fill(&dw, 0xFF)?;
        wgrad().launch(&plan, &dw)?;
        assert!(WgradCheck::of(&wgrad(), &dw)?.check(&dw)?.passed);
    }
    Ok(())
}

#[test]
fn the_benchmarks_of_a_wgrad_family_launch_every_variant() -> Result<()> {
    let device = Device::simulator();
    Benchmarks::new(&[&[2, 8, 8, 16, 16, 1]]).of::<OddWgrad, _>().run(&device)?;
    let launched: Vec<_> = device.take_summaries().into_iter().map(|(name, _)| name).collect();
    assert!(OddWgrad::variants().iter().all(|variant| launched.contains(&variant.name)), "{launched:?}");
    Ok(())
}

#[test]
fn a_benchmark_shape_that_no_family_takes_is_refused() {
    tilewright::benchmarks!(OddTiles, OddWgrad; [64, 64, 64], [2, 8, 8, 16, 16], [64, 64, 64, 64]);
    let message = main().unwrap_err().to_string();
    let forms = format!("[64, 64, 64, 64]: `{}` takes [M, N, K]; `OddWgrad` takes [N, H, W, C, K]", OddTiles::NAME);
    assert!(message.contains(&forms), "{message}");
    let empty = Benchmarks::new(&[&[64, 0, 64]]).of::<OddTiles, _>().run(&Device::simulator());
    assert!(empty.unwrap_err().to_string().contains("at least 1"));
}
