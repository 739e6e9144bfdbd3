//! `tilewright profile`.

mod advice;
mod chart;
mod csv;
mod json;
mod subject;
mod table;
mod timings;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tilewright::recipe::Recipe;
use tilewright::{Device, DeviceDescription, Error};
use tilewright_benches::{Bench, Untimed, estimate_linear};

use self::subject::{StepFlags, Subject};
pub use self::timings::Precision;
use self::timings::{Basis, Timings};
use super::bench::seconds;
use super::explain::{Card, cards};
use crate::model_flags::ModelFlags;
use crate::report_file::{ReportFile, check_chart_name, make_folder};
use crate::{Global, Verdict, console};

const PASSES: [&str; 3] = ["fprop", "dgrad", "wgrad"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    step: StepFlags,
    /// List the shapes, and time nothing
    #[arg(long, conflicts_with_all = ["chart", "measure"])]
    shapes_only: bool,
    /// Time only bf16 and these recipes: delayed, current, block, mxfp8 or nvfp4
    #[arg(long, value_delimiter = ',')]
    recipe: Vec<Recipe>,
    /// Give the cost model's estimate for this card, which need not be present
    #[arg(long, ignore_case = true, value_parser = cards())]
    gpu: Option<Card>,
    /// Run the GEMMs even on the simulator, whose times say nothing of a GPU's
    #[arg(long, conflicts_with = "gpu")]
    measure: bool,
    /// The least GPU time to spend on each distinct linear
    #[arg(long, value_parser = seconds, default_value = "1")]
    seconds: Duration,
    /// Write a row for each GEMM and precision to this file
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    /// Draw the time of a step in each precision in this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// Write profile.json, profile.csv and profile.svg to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

enum Format {
    Json,
    Csv,
    Chart,
}

impl Arguments {
    /// Checks that every requested file can be written, before anything is timed.
    fn files(&self) -> Result<Vec<(Format, ReportFile)>> {
        check_chart_name(self.chart.as_deref())?;
        self.out.as_deref().map(make_folder).transpose()?;
        let in_folder = |name| self.out.as_ref().map(|folder| folder.join(name));
        ReportFile::open_all([
            (Format::Csv, self.csv.clone()),
            (Format::Chart, self.chart.clone()),
            (Format::Json, in_folder("profile.json")),
            (Format::Csv, in_folder("profile.csv")),
            (Format::Chart, in_folder("profile.svg").filter(|_| !self.shapes_only)),
        ])
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let subject = Subject::new(&arguments.model, &arguments.step)?;
    let files = arguments.files()?;
    if !global.json {
        table::print_shapes(&subject)?;
    }
    let timings = if arguments.shapes_only { None } else { Some(time(&subject, arguments, global)?) };
    if global.json {
        console::print_json(&json::report(&subject, timings.as_ref()))?;
    } else if let Some(timings) = &timings {
        table::print_times(&subject, timings)?;
    }
    for (format, file) in files {
        file.write(&match format {
            Format::Json => format!("{:#}\n", json::report(&subject, timings.as_ref())),
            Format::Csv => csv::text(&subject.step, timings.as_ref()),
            Format::Chart => chart::svg(&subject, timings.as_ref().context("a chart needs times")?)?,
        })?;
    }
    let is_wrong = timings.iter().flat_map(|it| &it.untimed).any(|(_, why)| matches!(why, Untimed::Wrong(_)));
    Ok(if is_wrong { Verdict::CheckFailed } else { Verdict::Passed })
}

fn time(subject: &Subject, arguments: &Arguments, global: &Global) -> Result<Timings> {
    let is_wanted = |recipe: &Recipe| arguments.recipe.is_empty() || arguments.recipe.contains(recipe);
    let recipes: Vec<_> = Recipe::ALL.into_iter().filter(is_wanted).collect();
    let device = if arguments.gpu.is_some() { Device::simulator() } else { global.open_device()? };
    let (uses, is_simulated) = (&subject.step.uses, device.description().is_simulated);

    let bar = console::progress_bar(uses.len() + 1, "{bar:30} {pos}/{len}  {wide_msg}")?;
    let (basis, card) = match arguments.gpu {
        Some(card) => (Basis::Modelled, card()),
        None if !is_simulated => (Basis::Measured, device.description().clone()),
        None if arguments.measure => (Basis::Simulated, device.description().clone()),
        None => (
            Basis::Modelled,
            device.description().simulated_card().map_or_else(DeviceDescription::h100, DeviceDescription::of),
        ),
    };
    let budget = if is_simulated { Duration::ZERO } else { arguments.seconds };
    let bench = (basis != Basis::Modelled).then(|| Bench::new(&device).budget(budget));
    bench.iter().try_for_each(|bench| {
        bench.admit_linears(uses.iter().map(|it| subject::case(it, global.portable)), &recipes)
    })?;
    let mut times = Vec::new();
    for it in uses {
        bar.set_message(it.linear.name.clone());
        let case = subject::case(it, global.portable);
        let outcome =
            bench.as_ref().map_or_else(|| estimate_linear(&card, case, &recipes), |it| it.linear(case, &recipes));
        let is_too_large = matches!(outcome, Err(Error::OutOfMemory { .. } | Error::TooLarge { .. }));
        let way_out = if is_too_large { " at this size (give fewer `--tokens`, or a larger `--tp`)" } else { "" };
        times.push(outcome.with_context(|| format!("cannot time {}{way_out}", it.linear.name))?);
        bar.inc(1);
    }
    bar.set_message("numerical errors");
    let precisions: Vec<_> =
        recipes.iter().map(|&it| timings::Precision::Recipe(it).on(&card, global.portable)).collect();
    let mut timings = Timings::new(&subject.step, basis, card.name, &precisions, &times);
    timings.measure_errors(&device, global.portable)?;
    Ok(timings)
}
