//! `tilewright train`.

mod chart;
mod lock;
mod progress;
mod report;
mod run;
mod settings;
mod task;
mod work;

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, ensure};
use tilewright::{Device, DeviceDescription, SimulatorOptions};

use self::progress::Progress;
use self::run::{Outcome, Saving, TrainingRun};
use self::settings::SettingFlags;
use super::profile::Precision;
use crate::report_file::{ReportFile, check_chart_name, make_folder};
use crate::tensor_file::WholeFile;
use crate::{Global, Verdict, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// The runs to compare: any of bf16, delayed, current, block, mxfp8 and nvfp4
    #[arg(long, value_delimiter = ',', default_value = "bf16,delayed", value_parser = precision)]
    recipe: Vec<Precision>,
    /// Save each run's checkpoint in this folder, and resume from any found there; one command may use it at a time
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The steps between checkpoints; the last step has one too [default: 10 on the simulator, and 100 on a GPU]
    #[arg(long, value_name = "STEPS", requires = "checkpoint", value_parser = clap::value_parser!(u32).range(1..))]
    checkpoint_every: Option<u32>,
    /// Draw the losses, the step times and the peak memory in this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// Write train.json and train.svg to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingFlags,
}

fn precision(name: &str) -> Result<Precision, &'static str> {
    match crate::precision::own_name(name).as_str() {
        "bf16" => Ok(Precision::Bf16),
        name => name.parse().map(Precision::Recipe).or(Err("use bf16, delayed, current, block, mxfp8 or nvfp4")),
    }
}

/// Which kernels run, and what that means for fp8.
fn path(device: &DeviceDescription, is_portable: bool) -> String {
    const WIDENS: &str = "widen fp8 to f16, with the same scales and rounding and no gain in speed";
    let simulated = device.simulated_card().map(|card| format!("a simulated {card}, whose times are the CPU's"));
    let card = simulated.as_ref().unwrap_or(&device.name);
    match device.native_arch().filter(|_| !is_portable) {
        Some(arch) => format!("{card}: the {arch} kernels, with fp8 tensor cores"),
        None if device.compute_capability < (8, 9) => {
            format!("{card} has no fp8 tensor cores: falling back to the sm_80 kernels, which {WIDENS}")
        }
        None => format!("{card}: the portable sm_80 kernels, which {WIDENS}"),
    }
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Chart,
}

impl Arguments {
    /// Checks that every requested file can be written, before training starts.
    fn files(&self) -> Result<Vec<(Format, ReportFile)>> {
        check_chart_name(self.chart.as_deref())?;
        self.out.iter().chain(&self.checkpoint).try_for_each(|folder| make_folder(folder))?;
        let in_folder = |name| self.out.as_ref().map(|folder| folder.join(name));
        ReportFile::open_all([
            (Format::Json, in_folder("train.json")),
            (Format::Chart, in_folder("train.svg")),
            (Format::Chart, self.chart.clone()),
        ])
    }

    fn saving(&self, precision: Precision, is_simulated: bool) -> Result<Option<Saving>> {
        let Some(folder) = &self.checkpoint else { return Ok(None) };
        let path = folder.join(precision.name()).with_extension("safetensors");
        WholeFile::new(&path)?;
        Ok(Some(Saving { path, every: self.checkpoint_every.unwrap_or(if is_simulated { 10 } else { 100 }) as usize }))
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let (device, precisions) = (global.open_device()?, &arguments.recipe);
    let is_simulated = device.description().is_simulated;
    let settings = arguments.settings.on(&device)?;
    for (index, precision) in precisions.iter().enumerate() {
        ensure!(!precisions[..index].contains(precision), "`--recipe` names {} twice", precision.name());
    }
    let (files, path) = (arguments.files()?, path(device.description(), global.portable));
    let _lock = arguments.checkpoint.as_deref().map(lock::take).transpose()?;
    let plan = |&precision| TrainingRun::new(settings, precision, arguments.saving(precision, is_simulated)?);
    let runs = precisions.iter().map(plan).collect::<Result<Vec<_>>>()?;
    runs.iter().try_for_each(|run| run.admit(&device, global.portable))?;
    console::tell(format_args!("device: {path}\n{settings}"));

    let progress = Progress::new(settings.steps * runs.len())?;
    let outcomes: Vec<Outcome> = if let Some(card) = device.description().simulated_card() {
        // A simulator uses one core, so each run gets its own simulator and thread.
        let train = |run: TrainingRun| {
            run.train(&Device::simulator_with(SimulatorOptions::of(card)), global.portable, &progress)
        };
        thread::scope(|scope| {
            let threads: Vec<_> = runs.into_iter().map(|run| scope.spawn(|| train(run))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    } else {
        runs.into_iter().map(|run| run.train(&device, global.portable, &progress)).collect::<Result<_>>()
    }?;
    drop(progress);

    let json = report::json(device.description(), &path, &settings, &outcomes);
    if global.json { console::print_json(&json) } else { report::print_all(&outcomes) }?;
    for (format, file) in &files {
        let text = match format {
            Format::Json => format!("{json:#}\n"),
            Format::Chart => chart::svg(device.description(), &outcomes)?,
        };
        file.write(&text)?;
    }
    Ok(Verdict::Passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_without_fp8_is_told_that_it_falls_back() {
        assert!(path(&DeviceDescription::a100(), false).contains("has no fp8 tensor cores: falling back"));
        assert!(path(&DeviceDescription::h200(), false).ends_with("with fp8 tensor cores"));
        assert!(path(&DeviceDescription::h200(), true).contains("the portable sm_80 kernels, which widen"));
    }
}
