//! `tilewright bench --suite fused`.

use std::time::Duration;

use anyhow::{Result, ensure};
use tilewright::Device;
use tilewright_benches::{Bench, Problem};

use super::Arguments;
use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use crate::{Global, console};

/// Returns the report, and whether every unfused baseline GEMM passed its check.
pub fn time(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<(Report, bool)> {
    ensure!(arguments.variant.is_none() && !arguments.all_variants, "the fused suite times only the selector's choice");
    ensure!(!device.description().is_simulated, "this suite needs a GPU, and the device is the simulator");
    let (bench, cases, mut peer_is_right) = (Bench::new(device).budget(budget), arguments.cases()?, true);
    let report = Report::on(device);
    console::tell("note: each case has a bias and GELU, and its peer is our own GEMM without them");
    let mut progress = Progress::start(report, cases.len(), arguments.out.as_deref(), global.json, Table::Plain)?;
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        progress.working_on(format!("{} in {}", case.name(), case.precision));
        let [plain, fused] = bench.fused(&Problem::new(device, case)?.portable(global.portable))?;
        for side in [&plain, &fused].into_iter().filter(|side| !side.report.passed) {
            progress.tell(format_args!("{} on {}: check {}", side.name, case.name(), side.report));
        }
        peer_is_right &= plain.report.passed;
        progress.add(Row {
            name: case.name(),
            dtype: case.precision.to_string(),
            variant: Some(fused.name),
            us: fused.us,
            tflops: fused.us.map(|us| case.flops() / us / 1e6),
            peer: Some(super::report::PLAIN_PEER.to_owned()),
            peer_variant: Some(plain.name),
            peer_us: plain.us,
            speed: plain.us.zip(fused.us).map(|(plain_us, us)| plain_us / us),
            ..Row::default()
        })?;
    }
    Ok((progress.finish()?, peer_is_right))
}
