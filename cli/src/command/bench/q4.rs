//! `tilewright bench --suite q4`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tilewright::{Arch, Device, WeightFormat, quantized_variants};
use tilewright_benches::{Bench, Q4Case};

use super::Arguments;
use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use crate::{Global, console};

pub fn time(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    ensure!(arguments.dtype.is_empty(), "the q4 suite has one type: bf16 times q4_0");
    let cases = arguments.choose(Q4Case::suite(), |case| case.plain().name())?;
    let suited = || quantized_variants().iter().filter(|variant| Q4Case::suits(variant));
    let find = |name: &String| {
        let found = suited().find(|variant| variant.name == name);
        found.with_context(|| {
            format!("no variant for bf16 and q4_0 is named `{name}`; `tilewright variants` lists them")
        })
    };
    let variant = arguments.variant.as_ref().map(find).transpose()?;
    let ordinal = device.description().ordinal.context("this suite needs a GPU, and the device is the simulator")?;
    let is_portable = global.portable || !device.description().runs(Arch::Sm90a);
    let usable = || suited().filter(|variant| variant.tile.is_portable() == is_portable);

    let (bench, mut torch) = (Bench::new(device).budget(budget), arguments.start_torch(ordinal)?);
    let report = Report {
        peer_version: bench.peer().ok().map(|peer| peer.version().to_owned()),
        torch_version: torch.as_ref().map(|torch| torch.version().to_owned()),
        ..Report::on(device)
    };
    let mut progress = Progress::start(report, cases.len(), arguments.out.as_deref(), global.json, Table::Weights)?;
    progress.working_on("loading kernels".to_owned());
    bench.load_variants(usable());
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        let name = case.plain().name();
        progress.working_on(name.clone());
        let results = bench.q4(case, (variant, arguments.all_variants), global.portable, torch.as_mut())?;
        let row = Row { name, dtype: WeightFormat::Q4_0.to_string(), ..Row::default() };
        progress.add_all(super::rivals::rows(&row, case.plain().flops(), &results.sides, results.rivals, &progress))?;
    }
    progress.finish()
}
