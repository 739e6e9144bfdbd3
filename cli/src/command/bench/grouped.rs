//! `tilewright bench --suite grouped`.

use std::time::Duration;

use anyhow::{Result, ensure};
use tilewright::{Device, grouped_variants};
use tilewright_benches::{Bench, GroupedCase, GroupedProblem};

use super::Arguments;
use super::progress::Progress;
use super::report::{Report, Row};
use super::table::Table;
use crate::{Global, console};

/// The GPU time per case, which is short because the suite has about 500 cases.
pub const DEFAULT_BUDGET: Duration = Duration::from_millis(120);

fn cases(arguments: &Arguments) -> Result<Vec<GroupedCase>> {
    let mut cases = GroupedCase::suite();
    if !arguments.dtype.is_empty() {
        // Types and passes that the suite leaves out can be asked for.
        let bf16 = cases.iter().filter(|case| !case.precision.dtype().is_fp8()).copied().collect::<Vec<_>>();
        let in_precision = |precision| bf16.iter().copied().map(move |mut case| (case.precision = precision, case).1);
        cases = arguments.precisions().flat_map(in_precision).collect();
    }
    let mut cases = arguments.choose(cases, GroupedCase::name)?;
    if let Some(name) = &arguments.variant {
        let variant = grouped_variants().iter().find(|variant| variant.name == name);
        ensure!(variant.is_some(), "no grouped variant is named `{name}`; `tilewright variants` lists them");
        cases.retain(|case| variant.is_some_and(|variant| case.suits(variant)));
        ensure!(!cases.is_empty(), "`{name}` has the types and layouts of none of these cases");
    }
    Ok(cases)
}

pub fn time(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    let cases = cases(arguments)?;
    let Some(ordinal) = device.description().ordinal else {
        anyhow::bail!("this suite needs a GPU, and the device is the simulator; `--suite host` runs without one");
    };
    let bench = Bench::new(device).budget(budget);
    let cublas =
        bench.peer().inspect_err(|missing| console::tell(format_args!("note: there is no cuBLASLt ({missing})")));
    let mut torch = arguments.start_torch(ordinal)?;
    let report = Report {
        peer_version: cublas.ok().map(|peer| peer.version().to_owned()),
        torch_version: torch.as_ref().map(|torch| torch.version().to_owned()),
        ..Report::on(device)
    };
    let mut progress = Progress::start(report, cases.len(), arguments.out.as_deref(), global.json, Table::Grouped)?;
    let is_usable = |variant: &&tilewright::GemmVariant| {
        variant.tile.is_portable() == (global.portable || !device.description().runs(tilewright::Arch::Sm90a))
    };
    let usable = || grouped_variants().iter().filter(is_usable).filter(|variant| variant.compiled.is_some());
    progress.working_on("loading kernels".to_owned());
    bench.load_variants(usable().filter(|variant| cases.iter().any(|case| case.suits(variant))));
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        progress.working_on(format!("{} in {}", case.name(), case.precision));
        let problem = GroupedProblem::new(device, case, global.portable)?;
        let mut sides = vec![problem.side(arguments.variant.as_deref())?];
        for variant in usable().filter(|variant| arguments.all_variants && case.suits(variant)) {
            if variant.name != sides[0].name() {
                sides.push(problem.side(Some(variant.name))?);
            }
        }
        let results = bench.grouped(&problem, &sides, torch.as_mut())?;
        let row = Row {
            name: case.name(),
            dtype: case.precision.to_string(),
            host_us: Some(results.host_us),
            ..Row::default()
        };
        progress.add_all(super::rivals::rows(&row, case.flops(), &results.sides, results.rivals, &progress))?;
    }
    progress.finish()
}
