//! `tilewright bench`.

mod fused;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;
use tilewright::Device;
use tilewright::bench::{Bench, Case, HostCall, Peer, Precision, Problem, Side, Suite, Summary};

use crate::{Global, Verdict, console, shape};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cases to time
    #[arg(long, default_value = "large", conflicts_with = "shape")]
    suite: SuiteName,
    /// Time this product instead of a suite; may be repeated
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse)]
    shape: Vec<[usize; 3]>,
    /// Only the cases with these names, or failing that, whose names contain them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    case: Vec<String>,
    /// Only these of bf16, e4m3 and e4m3-fast
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<Precision>,
    /// Time this variant, on the cases that it suits
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Also time every other variant of the same architecture that suits a case
    #[arg(long)]
    all_variants: bool,
    /// The GPU time to spend on a case [default: 1]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SuiteName {
    /// Products that fill the GPU
    Large,
    /// Those, and small, skinny, deep and unaligned ones
    Dense,
    /// What a bias and GELU add to the large forward products
    Fused,
    /// What a call costs the host
    Host,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0 to 3600")
}

/// One line of results. A side that failed its check has no time.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    dtype: &'static str,
    variant: Option<String>,
    us: Option<f64>,
    tflops: Option<f64>,
    peer: Option<&'static str>,
    peer_us: Option<f64>,
    speed: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    others: Vec<Row>,
}

/// Writes a line as soon as it is known, out of the way of the JSON if there is any.
fn report(global: &Global, line: String) -> Result<()> {
    if global.json {
        console::tell(line.trim_end());
        return Ok(());
    }
    console::print(line.trim_end())
}

fn columns([name, dtype, us, tflops, peer_us, speed, variant]: [&str; 7]) -> String {
    format!("{name:<22} {dtype:<9} {us:>10} {tflops:>8} {peer_us:>10} {speed:>6}  {variant}")
}

impl Row {
    fn line(&self, name: &str) -> String {
        let cell = |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
        let [us, tflops, peer_us, speed] =
            [cell(self.us, 2), cell(self.tflops, 1), cell(self.peer_us, 2), cell(self.speed, 3)];
        columns([name, self.dtype, &us, &tflops, &peer_us, &speed, self.variant.as_deref().unwrap_or("")])
    }
}

impl Arguments {
    fn precisions(&self) -> impl Iterator<Item = Precision> {
        Precision::ALL.into_iter().filter(|precision| self.dtype.is_empty() || self.dtype.contains(precision))
    }

    /// Applies `--case`. A whole name picks that case alone, though it begins the names of its other layouts.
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
        ensure!(
            self.shape.iter().flatten().all(|&size| size > 0),
            "an empty product cannot be timed; no size may be 0"
        );
        let mut cases = match self.suite {
            SuiteName::Dense => Suite::Dense,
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
    let device = global.open_device()?;
    let budget = arguments.seconds.unwrap_or(Bench::DEFAULT_BUDGET);
    let (rows, peer_version) = match arguments.suite {
        SuiteName::Fused => return fused::run(arguments, global, &device, budget),
        SuiteName::Host => (time_host(arguments, global, &device, budget)?, None),
        _ => time_products(arguments, global, &device, budget)?,
    };

    let (card, mut summaries) = (&device.description().name, Vec::new());
    for dtype in Precision::ALL.map(Precision::name) {
        let speeds = rows.iter().filter(|row| row.dtype == dtype).filter_map(|row| Some((&*row.name, row.speed?)));
        let Some(Summary { cases, geometric_mean, worst, worst_case, .. }) = Summary::of(speeds) else { continue };
        let mean = format!("geometric mean {geometric_mean:.3}x cuBLASLt over {cases} cases");
        report(global, format!("{dtype:<9} {mean}, worst {worst:.3}x ({worst_case}), on {card}"))?;
        summaries.push(json!({
            "dtype": dtype, "cases": cases, "geometric_mean": geometric_mean, "worst": worst, "worst_case": worst_case,
        }));
    }
    if global.json {
        console::print_json(
            &json!({ "device": card, "peer_version": peer_version, "cases": rows, "summary": summaries }),
        )?;
    }
    let all_timed = rows.iter().flat_map(|row| row.others.iter().chain([row])).all(|row| row.us.is_some());
    Ok(if all_timed { Verdict::Passed } else { Verdict::CheckFailed })
}

fn time_host(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Vec<Row>> {
    ensure!(arguments.variant.is_none() && !arguments.all_variants, "the host suite times only the selector's choice");
    let calls = arguments.choose(HostCall::on(device).to_vec(), |call| call.name().to_owned())?;
    if device.description().is_simulated {
        console::tell("note: there is no GPU to launch on, so only planning is timed");
    }
    report(global, format!("host time of one call, with {}", device.description().name))?;
    let mut rows = Vec::new();
    for precision in arguments.precisions() {
        let problem = Problem::new(device, HostCall::case(precision))?.portable(global.portable);
        for call in &calls {
            let (name, us) = (call.name(), call.median_us(&problem, budget / 4)?);
            report(global, format!("{name:<15} {precision:<9} {us:>7.2} us"))?;
            rows.push(Row { name: name.to_owned(), dtype: precision.name(), us: Some(us), ..Row::default() });
        }
    }
    Ok(rows)
}

/// The rows, and the peer's version.
fn time_products(
    arguments: &Arguments,
    global: &Global,
    device: &Device,
    budget: Duration,
) -> Result<(Vec<Row>, Option<String>)> {
    let cases = arguments.cases()?;
    ensure!(
        !device.description().is_simulated || !arguments.shape.is_empty(),
        "this suite needs a GPU, and the device is the simulator; `--suite host`, or a small `--shape`, runs without one"
    );
    let (bench, card) = (Bench::new(device).budget(budget), &device.description().name);
    match bench.peer() {
        Ok(peer) => report(global, format!("{card}, beside cuBLASLt {}; speed is its time over ours", peer.version()))?,
        Err(missing) => report(global, format!("{card}, with no peer ({missing})"))?,
    }
    report(global, columns(["case", "dtype", "us", "TFLOP/s", "peer us", "speed", "variant"]))?;
    let mut rows = Vec::new();
    for case in cases.into_iter().take_while(|_| !console::is_closed()) {
        let row = time_case(arguments, &bench, &Problem::new(device, case)?.portable(global.portable))?;
        report(global, row.line(&row.name))?;
        row.others.iter().try_for_each(|other| report(global, other.line("")))?;
        rows.push(row);
    }
    Ok((rows, bench.peer().ok().map(|peer| peer.version().to_owned())))
}

fn time_case(arguments: &Arguments, bench: &Bench, problem: &Problem) -> Result<Row> {
    let case = problem.case();
    let mut sides = vec![Side::stock(problem, arguments.variant.as_deref())?];
    let variants = tilewright::gemm_variants().iter();
    let arch = variants.clone().find(|variant| variant.name == sides[0].name()).map(|variant| variant.tile.arch);
    for variant in variants.filter(|variant| Some(variant.tile.arch) == arch) {
        if arguments.all_variants && case.suits(variant) && variant.name != sides[0].name() {
            sides.push(Side::stock(problem, Some(variant.name))?);
        }
    }
    let results = bench.compare(problem, &sides)?;
    if let (Ok(_), Err(reason)) = (bench.peer(), &results.peer_us) {
        console::tell(format_args!("note: {reason}"));
    }
    let peer_us = results.peer_us.ok();
    let mut rows = Vec::new();
    for side in results.sides {
        if !side.report.passed {
            console::tell(format_args!("{} on {}: check {}", side.name, case.name(), side.report));
        }
        rows.push(Row {
            name: case.name(),
            dtype: case.precision.name(),
            variant: Some(side.name),
            us: side.us,
            tflops: side.us.map(|us| case.flops() / us / 1e6),
            peer: peer_us.map(|_| Peer::NAME),
            peer_us,
            speed: peer_us.zip(side.us).map(|(peer_us, us)| peer_us / us),
            others: Vec::new(),
        });
    }
    let chosen = rows.remove(0);
    rows.sort_by(|a, b| a.us.unwrap_or(f64::INFINITY).total_cmp(&b.us.unwrap_or(f64::INFINITY)));
    Ok(Row { others: rows, ..chosen })
}
