//! `tilewright profile`.

mod advice;
mod chart;
mod csv;
mod files;
mod json;
mod subject;
mod table;
mod timings;

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tilewright::recipe::Recipe;
use tilewright::{Device, DeviceDescription, Error};
use tilewright_benches::{Bench, Untimed, estimate_linear};

use self::files::FileFlags;
use self::subject::{StepFlags, Subject};
use self::timings::{Basis, Timings};
use super::bench::seconds;
use super::explain::Card;
use crate::model_flags::ModelFlags;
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
    #[arg(long, ignore_case = true)]
    gpu: Option<Card>,
    /// Run the GEMMs even on the simulator, whose times say nothing of a GPU's
    #[arg(long, conflicts_with = "gpu")]
    measure: bool,
    /// The least GPU time to spend on each distinct linear
    #[arg(long, value_parser = seconds, default_value = "1")]
    seconds: Duration,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let subject = Subject::new(&arguments.model, &arguments.step)?;
    let files = arguments.files.open(!arguments.shapes_only)?;
    if !global.json {
        table::print_shapes(&subject)?;
    }
    let timings = if arguments.shapes_only { None } else { Some(time(&subject, arguments, global)?) };
    if global.json {
        console::print_json(&json::report(&subject, timings.as_ref()))?;
    } else if let Some(timings) = &timings {
        table::print_times(&subject, timings)?;
    }
    files.write(&subject, timings.as_ref())?;
    let is_wrong = timings.iter().flat_map(|it| &it.untimed).any(|(_, why)| matches!(why, Untimed::Wrong(_)));
    Ok(if is_wrong { Verdict::CheckFailed } else { Verdict::Passed })
}

fn time(subject: &Subject, arguments: &Arguments, global: &Global) -> Result<Timings> {
    let is_wanted = |recipe: &Recipe| arguments.recipe.is_empty() || arguments.recipe.contains(recipe);
    let recipes: Vec<_> = Recipe::ALL.into_iter().filter(is_wanted).collect();
    let device = if arguments.gpu.is_some() { Device::simulator() } else { global.open_device()? };
    let (uses, is_simulated) = (&subject.step.uses, device.description().is_simulated);

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {wide_msg}")?;
    let bar = ProgressBar::new(uses.len() as u64 + 1).with_style(style).with_finish(ProgressFinish::AndClear);
    let (basis, card) = match arguments.gpu {
        Some(card) => (Basis::Modelled, card.description()),
        None if !is_simulated => (Basis::Measured, device.description().clone()),
        None if arguments.measure => (Basis::Simulated, device.description().clone()),
        None => (Basis::Modelled, DeviceDescription::h100()),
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
    let mut timings = Timings::new(&subject.step, basis, card.name, &recipes, &times);
    timings.measure_errors(&device, global.portable)?;
    Ok(timings)
}
