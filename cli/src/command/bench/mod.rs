//! `tilewright bench`.

mod chart;
mod files;
mod fused;
mod grouped;
mod layer;
mod markdown;
mod progress;
mod q4;
mod quantize;
mod report;
mod rivals;
mod table;
mod wgrad;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tilewright::Device;
use tilewright_benches::{Bench, Case, HostCall, Peer, Precision, Problem, Suite, Torch};

use self::progress::Progress;
use self::report::{Report, Row};
use self::table::Table;
use crate::precision::AnySpelling;
use crate::{Global, Verdict, console, shape};

/// The GPU time per case of the `models` suite, which has about a thousand cases.
const MODELS_BUDGET: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Arguments {
    /// The cases to time
    #[arg(long, default_value = "large", conflicts_with = "shape")]
    suite: SuiteName,
    /// Time this GEMM instead of a suite; may be repeated
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse)]
    shape: Vec<[usize; 3]>,
    /// Only the cases with these names, or failing that, whose names contain them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    case: Vec<String>,
    /// Only these types: bf16 (f16 in the wgrad suites), e4m3 or e4m3-fast
    #[arg(long, value_delimiter = ',', value_parser = AnySpelling(Precision::from_str))]
    dtype: Vec<Precision>,
    /// Time this variant, on the cases that it suits
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Also time every other variant of the same architecture that suits a case
    #[arg(long)]
    all_variants: bool,
    /// In the grouped, q4 and layer suites, also time PyTorch through this script: benches/torch_peer.py
    #[arg(long, value_name = "SCRIPT")]
    torch: Option<PathBuf>,
    /// In the wgrad suites, the time that cuDNN may spend compiling plans for all cases together [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    plan_seconds: Option<Duration>,
    /// The GPU time to spend on a case [default: 1; 0.12 in the grouped suite, 0.15 in models and wgrad-random, and 0.1 in quantize]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Keep bench.md, bench.json and bench.svg in this folder up to date, case by case
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Time nothing, and redraw the table and the chart of this earlier run
    #[arg(long, value_name = "FILE.json")]
    #[arg(conflicts_with_all = ["suite", "shape", "case", "dtype", "variant", "all_variants", "torch"])]
    #[arg(conflicts_with_all = ["plan_seconds", "seconds"])]
    from: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SuiteName {
    /// GEMMs that fill the GPU
    Large,
    /// The large suite, and small, skinny, large-K and unaligned GEMMs
    Dense,
    /// Forward, dgrad and wgrad of published models' dense layers, at 1,000 to 32,768 tokens
    Models,
    /// The cost of fusing a bias and GELU into the large suite's forward GEMMs
    Fused,
    /// Grouped GEMMs of mixture-of-experts layers: forward, dgrad and wgrad
    Grouped,
    /// The weight gradients of nine convolutions, in f16 and fp8, NHWC and CHWN
    Wgrad,
    /// The weight gradients of 50 seeded random convolutions, including awkward shapes
    WgradRandom,
    /// GEMMs with Q4_0 weights, from one token to 2048
    Q4,
    /// Quantisation and dequantisation in every recipe, against a device-to-device copy
    Quantize,
    /// A transformer layer and its attention, forward and backward
    Layer,
    /// The host overhead of selection, planning and launching
    Host,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0 to 3600")
}

impl Arguments {
    fn precisions(&self) -> impl Iterator<Item = Precision> {
        Precision::ALL.into_iter().filter(|precision| self.dtype.is_empty() || self.dtype.contains(precision))
    }

    fn start_torch(&self, ordinal: usize) -> Result<Option<Torch>> {
        if self.torch.is_none() {
            console::tell("note: PyTorch is not timed; add `--torch benches/torch_peer.py` to time it");
        }
        Ok(self.torch.as_deref().map(|script| Torch::start(script, ordinal)).transpose()?)
    }

    /// Applies `--case`. An exact name selects only that case, even if it is a prefix of other cases' names.
    fn choose<T>(&self, mut cases: Vec<T>, name: impl Fn(&T) -> String) -> Result<Vec<T>> {
        let mut names: Vec<String> = cases.iter().map(&name).collect();
        names.sort();
        names.dedup();
        let picks = |filter: &String, name: &String| {
            if names.contains(filter) { name == filter } else { name.contains(filter) }
        };
        for filter in &self.case {
            let known = names.iter().any(|name| picks(filter, name));
            ensure!(known, "no case matches `{filter}`; the cases are {}", names.join(", "));
        }
        cases.retain(|case| self.case.is_empty() || self.case.iter().any(|filter| picks(filter, &name(case))));
        Ok(cases)
    }

    fn cases(&self) -> Result<Vec<Case>> {
        ensure!(self.shape.iter().flatten().all(|&size| size > 0), "an empty GEMM cannot be timed; no size may be 0");
        let mut cases = match self.suite {
            SuiteName::Dense => Suite::Dense,
            SuiteName::Models => Suite::Models,
            SuiteName::Fused => Suite::Fused,
            _ => Suite::Large,
        }
        .cases();
        if !self.shape.is_empty() {
            let shapes = |precision| self.shape.iter().map(move |&shape| Case::new(shape, precision));
            cases = self.precisions().flat_map(shapes).collect();
        }
        cases.retain(|case| self.precisions().any(|precision| precision == case.precision));
        let mut cases = self.choose(cases, Case::name)?;
        if let Some(name) = &self.variant {
            let variant = tilewright::gemm_variants().iter().find(|variant| variant.name == name);
            ensure!(variant.is_some(), "no variant is named `{name}`; `tilewright variants` lists them");
            cases.retain(|case| variant.is_some_and(|variant| case.suits(variant)));
            ensure!(!cases.is_empty(), "`{name}` has the types and layouts of none of these cases");
        }
        Ok(cases)
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    if let Some(path) = &arguments.from {
        return redraw(path, arguments.out.as_deref(), global).map(|()| Verdict::Passed);
    }
    let device = global.open_device()?;
    let has_torch = matches!(arguments.suite, SuiteName::Grouped | SuiteName::Q4 | SuiteName::Layer);
    ensure!(has_torch || arguments.torch.is_none(), "PyTorch is a peer only in the suites `grouped`, `q4` and `layer`");
    let is_wgrad = matches!(arguments.suite, SuiteName::Wgrad | SuiteName::WgradRandom);
    ensure!(is_wgrad || arguments.plan_seconds.is_none(), "`--plan-seconds` is only for the wgrad suites");
    let (timed, untimed) = if is_wgrad { (Precision::F16, Precision::Bf16) } else { (Precision::Bf16, Precision::F16) };
    ensure!(!arguments.dtype.contains(&untimed), "this suite has no {untimed} cases; its 16-bit type is {timed}");
    let budget = arguments.seconds.unwrap_or(match arguments.suite {
        SuiteName::Models => MODELS_BUDGET,
        SuiteName::Grouped => grouped::DEFAULT_BUDGET,
        SuiteName::WgradRandom => wgrad::RANDOM_BUDGET,
        SuiteName::Quantize => quantize::DEFAULT_BUDGET,
        _ => Bench::DEFAULT_BUDGET,
    });
    let (report, peer_is_right) = match arguments.suite {
        SuiteName::Fused => fused::time(arguments, global, &device, budget)?,
        SuiteName::Grouped => (grouped::time(arguments, global, &device, budget)?, true),
        _ if is_wgrad => (wgrad::time(arguments, global, &device, budget)?, true),
        SuiteName::Quantize => (quantize::time(arguments, global, &device, budget)?, true),
        SuiteName::Q4 => (q4::time(arguments, global, &device, budget)?, true),
        SuiteName::Layer => (layer::time(arguments, global, &device, budget)?, true),
        SuiteName::Host => (time_host(arguments, global, &device, budget)?, true),
        _ => (time_products(arguments, global, &device, budget)?, true),
    };
    let all_timed = report.cases.iter().flat_map(|row| row.others.iter().chain([row])).all(|row| row.us.is_some());
    Ok(if all_timed && peer_is_right { Verdict::Passed } else { Verdict::CheckFailed })
}

fn redraw(path: &Path, folder: Option<&Path>, global: &Global) -> Result<()> {
    let mut report = Report::read(path)?;
    folder.map(|folder| files::draw(&report, folder)).transpose()?;
    let rows = std::mem::take(&mut report.cases);
    let mut progress = Progress::start(report, rows.len(), None, global.json, Table::of(&rows))?;
    rows.into_iter().try_for_each(|row| progress.add(row))?;
    progress.finish().map(drop)
}

fn time_host(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    ensure!(arguments.variant.is_none() && !arguments.all_variants, "the host suite times only the selector's choice");
    let calls = arguments.choose(HostCall::on(device).to_vec(), |call| call.name())?;
    if device.description().is_simulated {
        console::tell("note: there is no GPU to launch on, so only selection and planning are timed");
    }
    let report = Report::on(device);
    let count = calls.len() * arguments.precisions().count();
    let mut progress = Progress::start(report, count, arguments.out.as_deref(), global.json, Table::Plain)?;
    for precision in arguments.precisions() {
        let problem = Problem::new(device, HostCall::case(precision))?.portable(global.portable);
        for call in &calls {
            progress.working_on(format!("{} in {precision}", call.name()));
            let us = Some(call.median_us(&problem, budget / 4)?);
            progress.add(Row { name: call.name(), dtype: precision.to_string(), us, ..Row::default() })?;
        }
    }
    progress.finish()
}

fn time_products(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Report> {
    let cases = arguments.cases()?;
    ensure!(
        !device.description().is_simulated || !arguments.shape.is_empty(),
        "this suite needs a GPU, and the device is the simulator; `--suite host`, or a small `--shape`, runs without one"
    );
    let bench = Bench::new(device).budget(budget);
    bench.admit(&cases, global.portable, arguments.all_variants)?;
    let peer = bench.peer().inspect_err(|missing| console::tell(format_args!("note: there is no peer ({missing})")));
    let peer_version = peer.ok().map(|peer| peer.version().to_owned());
    let report = Report { peer_version, ..Report::on(device) };
    let mut progress = Progress::start(report, cases.len(), arguments.out.as_deref(), global.json, Table::Plain)?;
    if arguments.variant.is_none() || arguments.all_variants {
        progress.working_on("loading kernels".to_owned());
        bench.load(&cases, global.portable, arguments.all_variants);
    }
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        progress.working_on(format!("{} in {}", case.name(), case.precision));
        progress.add(time_case(
            arguments,
            &bench,
            &Problem::new(device, case)?.portable(global.portable),
            &progress,
        )?)?;
    }
    progress.finish()
}

fn time_case(arguments: &Arguments, bench: &Bench, problem: &Problem, progress: &Progress) -> Result<Row> {
    let case = problem.case();
    let mut sides = vec![problem.side(arguments.variant.as_deref())?];
    let variants = tilewright::gemm_variants().iter();
    let arch = variants.clone().find(|variant| variant.name == sides[0].name()).map(|variant| variant.tile.arch);
    for variant in variants.filter(|variant| Some(variant.tile.arch) == arch) {
        if arguments.all_variants && case.suits(variant) && variant.name != sides[0].name() {
            sides.push(problem.side(Some(variant.name))?);
        }
    }
    let results = bench.compare(problem, &sides)?;
    if let (Ok(_), Err(reason)) = (bench.peer(), &results.peer_us) {
        progress.tell(format_args!("note: {reason}"));
    }
    let peer_us = results.peer_us.ok();
    let mut rows = Vec::new();
    for side in results.sides {
        if !side.report.passed {
            progress.tell(format_args!("{} on {}: check {}", side.name, case.name(), side.report));
        }
        rows.push(Row {
            name: case.name(),
            dtype: case.precision.to_string(),
            variant: Some(side.name),
            us: side.us,
            tflops: side.us.map(|us| case.flops() / us / 1e6),
            peer: peer_us.map(|_| Peer::NAME.to_owned()),
            peer_us,
            speed: peer_us.zip(side.us).map(|(peer_us, us)| peer_us / us),
            ..Row::default()
        });
    }
    let chosen = rows.remove(0);
    rows.sort_by(|a, b| a.us.unwrap_or(f64::INFINITY).total_cmp(&b.us.unwrap_or(f64::INFINITY)));
    Ok(Row { others: rows, ..chosen })
}
