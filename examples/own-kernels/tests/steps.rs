//! The tutorial's steps, on the device that `TILEWRIGHT_DEVICE` names.

use own_kernels::launch::{STEPS, step};
use own_kernels::steps::shared::{SIDE, shared_tiles};
use tilewright::reference::GemmCheck;
use tilewright::{DType, Device, Error, FindingKind, Grid, Result, bf16};

#[test]
fn every_step_is_right_on_ragged_edges() -> Result<()> {
    let device = Device::best()?;
    let (a, w) = (device.random(DType::BF16, [70, 88], 1)?, device.random(DType::BF16, [37, 88], 2)?);
    for name in STEPS {
        let d = device.upload(&[bf16::from_f32(f32::NAN); 70 * 37], [70, 37])?;
        step(name, &device.stream(), [&a, &w, d.as_any()])?;
        let report = GemmCheck::new(&a, &w.t()).check(&d)?;
        assert!(report.passed, "{name}: {report}");
    }
    Ok(())
}

#[test]
fn two_threads_that_set_one_element_are_reported_as_the_tutorial_shows() -> Result<()> {
    let device = Device::simulator();
    let (a, d) = (device.random(DType::BF16, [16, 32], 1)?, device.empty(DType::BF16, [16, 16])?);
    let (kernel, grid) = (device.kernel::<shared_tiles<15>>()?, Grid::new([1], [SIDE, SIDE]));
    let outcome = kernel.launch(grid, (&a, &a, &d));
    let Err(Error::Fault { finding, .. }) = outcome else { panic!("the race was missed: {outcome:?}") };
    assert_eq!(finding.kind(), FindingKind::Race);
    assert_eq!(finding.all().count(), 2);
    let both = finding.to_string();
    let report = both.split("\n\n").next().unwrap();
    // The lines of the PTX may move with any release.
    let lines = report.lines().filter_map(|line| line.split(" (PTX line").next());
    assert!(lines.into_iter().all(|line| include_str!("../../../docs/tutorial.md").contains(line)), "{report}");
    Ok(())
}
