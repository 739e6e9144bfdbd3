//! `tilewright bench --suite quantize`.

use std::time::Duration;

use anyhow::{Result, ensure};
use tilewright::Device;
use tilewright_benches::{Bench, QuantizeCase};

use super::Arguments;
use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use crate::{Global, console};

pub const DEFAULT_BUDGET: Duration = Duration::from_millis(100);

pub fn time(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    ensure!(
        arguments.variant.is_none() && !arguments.all_variants,
        "the quantize suite has no variants to choose from"
    );
    ensure!(arguments.dtype.is_empty(), "the quantize suite reads bf16 alone; choose a recipe with `--case`");
    let cases = arguments.choose(QuantizeCase::suite(), |case| format!("{}-{}", case.name(), case.recipe))?;
    ensure!(!device.description().is_simulated, "this suite needs a GPU, and the device is the simulator");
    console::tell(
        "note: the peer's time is what a copy on the device takes for the bytes that the case reads and writes",
    );
    let (bench, folder) = (Bench::new(device).budget(budget), arguments.out.as_deref());
    let mut progress = Progress::start(Report::on(device), cases.len(), folder, global.json, Table::Bandwidth)?;
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        progress.working_on(format!("{} in {}", case.name(), case.recipe));
        let results = bench.quantize(case, global.portable)?;
        if results.us.is_none() {
            progress.tell(format_args!("{} in {}: check failed: the result is far from x", case.name(), case.recipe));
        }
        let peer_us = results.bytes as f64 / results.copy_bytes_per_us;
        progress.add(Row {
            name: case.name(),
            dtype: case.recipe.to_string(),
            us: results.us,
            gb_per_s: results.us.map(|us| results.bytes as f64 / us / 1e3),
            peer: Some(super::report::COPY_PEER.to_owned()),
            peer_us: Some(peer_us),
            speed: results.us.map(|us| peer_us / us),
            ..Row::default()
        })?;
    }
    progress.finish()
}
