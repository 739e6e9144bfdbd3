//! The `host`, `dense`, `grouped` and `wgrad` suites.

use std::time::Duration;

use criterion::Criterion;
use tilewright::Device;
use tilewright::bench::{GroupedCase, Suite, WgradCase};

fn main() -> tilewright::Result<()> {
    let device = Device::best()?;
    // Short enough for the two sides of every dense case to take under three minutes.
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300))
        .configure_from_args();
    tilewright_benches::host(&mut criterion, &device);
    if device.description().is_simulated {
        eprintln!("there is no GPU to time, so only planning on the host was measured");
    } else {
        tilewright_benches::gemm(&mut criterion, &device, &Suite::Dense.cases());
        tilewright_benches::grouped(&mut criterion, &device, &GroupedCase::suite());
        tilewright_benches::wgrad(&mut criterion, &device, &WgradCase::suite());
    }
    criterion.final_summary();
    Ok(())
}
