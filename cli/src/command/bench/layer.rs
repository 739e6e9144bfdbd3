//! `tilewright bench --suite layer`.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tilewright::Device;
use tilewright_benches::LayerCase;
use tilewright_benches::Torch;
use tilewright_nn::Context;

use super::Arguments;
use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use crate::{Global, console};

pub fn time(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    ensure!(arguments.variant.is_none() && !arguments.all_variants, "the layer suite has no variants to choose from");
    ensure!(arguments.dtype.is_empty(), "the layer suite has recipes in place of types; choose one with `--case`");
    let cases = arguments.choose(LayerCase::suite(), |case| format!("{}-{}", case.name(), case.precision()))?;
    let ordinal = device.description().ordinal.context("this suite needs a GPU, and the device is the simulator")?;
    let mut torch = arguments.start_torch(ordinal)?;
    let report = Report { torch_version: torch.as_ref().map(|torch| torch.version().to_owned()), ..Report::on(device) };
    let context = Context::new(device)?.portable(global.portable);
    let mut progress = Progress::start(report, cases.len(), arguments.out.as_deref(), global.json, Table::Layer)?;
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        let label = format!("{} in {}", case.name(), case.precision());
        progress.working_on(label.clone());
        let results = case.time(&context, torch.as_mut(), budget)?;
        let (ours, peer) = (results.ours, results.torch);
        if ours.is_none() {
            progress.tell(format_args!(
                "{label}: check failed: the result differs from the portable bf16 kernels' by {:.3} RMS",
                results.distance
            ));
        }
        progress.add(Row {
            name: case.name(),
            dtype: case.precision().to_owned(),
            us: ours.map(|step| step.us),
            tflops: ours.map(|step| case.flops() / step.us / 1e6),
            peer: peer.map(|_| Torch::NAME.to_owned()),
            peer_us: peer.map(|step| step.us),
            speed: peer.zip(ours).map(|(peer, ours)| peer.us / ours.us),
            peak_bytes: ours.map(|step| step.peak_bytes),
            peer_peak_bytes: peer.map(|step| step.peak_bytes),
            ..Row::default()
        })?;
    }
    progress.finish()
}
