//! `tilewright bench`.

mod chart;
mod gemm;
mod layer;
mod llama;
mod markdown;
mod progress;
mod report;
mod table;
mod wgrad;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tilewright::{Device, Variant};
use tilewright_benches::{Bench, Precision, Torch};

use self::llama::LlamaFlags;
use self::progress::Progress;
use self::report::Report;
use self::table::Table;
use crate::precision::AnySpelling;
use crate::{Global, Verdict, console, shape};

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
    /// In the grouped, block, q4, rows, cookbook and layer suites, also time PyTorch or DeepGEMM through this script: benches/torch_peer.py
    #[arg(long, value_name = "SCRIPT")]
    torch: Option<PathBuf>,
    /// In the wgrad suites, the time that cuDNN may spend compiling plans for all cases together [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    plan_seconds: Option<Duration>,
    /// The GPU time to spend on a case [default: 1; 0.12 in the grouped suite, 0.15 in models and wgrad-random, 0.5 in block, and 0.1 in quantize and rows]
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
    #[command(flatten)]
    llama: LlamaFlags,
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
    /// The cookbook's tensor-core kernels: fused epilogues, gathers, LoRA, int8, a convolution and local attention
    Cookbook,
    /// Grouped GEMMs of mixture-of-experts layers: forward, dgrad and wgrad
    Grouped,
    /// DeepSeek-V3's GEMMs in block-scaled fp8: dense, grouped and masked, forward and wgrad
    Block,
    /// The weight gradients of nine convolutions, in f16 and fp8, NHWC and CHWN
    Wgrad,
    /// The weight gradients of 50 seeded random convolutions, including awkward shapes
    WgradRandom,
    /// GEMMs with Q4_0 weights, from one token to 2048
    Q4,
    /// Quantisation and dequantisation in every recipe, against a device-to-device copy
    Quantize,
    /// The cookbook's softmax and RMSNorm, at widths from 128 to 131,072
    Rows,
    /// A transformer layer and its attention, forward and backward
    Layer,
    /// A pretrained model's prompt processing and generation, as llama-bench times them
    Llama,
    /// The host overhead of selection, planning and launching
    Host,
}

impl SuiteName {
    /// The GPU time per case, which is short in the suites of many cases: about a thousand in `models`, 500 in
    /// `grouped`, and 50 convolutions in `wgrad-random`.
    fn budget(self) -> Duration {
        match self {
            Self::Models | Self::WgradRandom => Duration::from_millis(150),
            Self::Grouped => Duration::from_millis(120),
            Self::Block => Duration::from_millis(500),
            Self::Quantize | Self::Rows => Duration::from_millis(100),
            _ => Bench::DEFAULT_BUDGET,
        }
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0 to 3600")
}

impl Arguments {
    fn precisions(&self) -> impl Iterator<Item = Precision> {
        Precision::ALL.into_iter().filter(|precision| self.dtype.is_empty() || self.dtype.contains(precision))
    }

    fn names_variants(&self) -> bool {
        self.variant.is_some() || self.all_variants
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

    /// Applies `--variant`, by keeping the cases that it suits. `kind` and `layouts` are the suite's words in errors.
    fn suiting_variant<T, V: Variant>(
        &self,
        mut cases: Vec<T>,
        variants: &[V],
        suits: fn(&T, &V) -> bool,
        [kind, layouts]: [&str; 2],
    ) -> Result<Vec<T>> {
        let Some(name) = &self.variant else { return Ok(cases) };
        let unknown = || format!("no {kind} is named `{name}`; `tilewright variants` lists them");
        let variant = variants.iter().find(|variant| variant.name() == name).with_context(unknown)?;
        cases.retain(|case| suits(case, variant));
        ensure!(!cases.is_empty(), "`{name}` has the types and {layouts} of none of these cases");
        Ok(cases)
    }
}

/// What every suite runs with.
struct Session<'a> {
    arguments: &'a Arguments,
    global: &'a Global,
    device: Device,
    /// The GPU time per case.
    budget: Duration,
}

impl Session<'_> {
    fn bench(&self) -> Bench {
        Bench::new(&self.device).budget(self.budget)
    }

    /// The GPU's ordinal. `way_out` ends the message that refuses the simulator.
    fn gpu(&self, way_out: &str) -> Result<usize> {
        let refusal = || format!("this suite needs a GPU, and the device is the simulator{way_out}");
        self.device.description().ordinal.with_context(refusal)
    }

    /// Starts PyTorch if `--torch` is given, and returns it with an empty report that names its version.
    fn start_torch(&self, ordinal: usize) -> Result<(Option<Torch>, Report)> {
        if self.arguments.torch.is_none() {
            console::tell("note: PyTorch is not timed; add `--torch benches/torch_peer.py` to time it");
        }
        let torch = self.arguments.torch.as_deref().map(|script| Torch::start(script, ordinal)).transpose()?;
        let torch_version = torch.as_ref().map(|torch| torch.version().to_owned());
        Ok((torch, Report { torch_version, ..Report::on(&self.device) }))
    }

    fn start(&self, report: Report, cases: usize, table: Table) -> Result<Progress<'_>> {
        Progress::start(report, cases, self.arguments.out.as_deref(), self.global.json, table)
    }
}

/// Yields `cases` for as long as someone reads their results.
fn until_closed<T>(cases: Vec<T>) -> impl Iterator<Item = T> {
    cases.into_iter().take_while(|_| !console::is_closed())
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    if let Some(path) = &arguments.from {
        return redraw(path, arguments.out.as_deref(), global).map(|()| Verdict::Passed);
    }
    if arguments.suite == SuiteName::Llama {
        return arguments.llama.run(global).map(|()| Verdict::Passed);
    }
    ensure!(!arguments.llama.are_given(), "a model, `--gpus` and `--split` are only for `--suite llama`");
    let device = global.open_device()?;
    let has_torch = matches!(
        arguments.suite,
        SuiteName::Grouped
            | SuiteName::Block
            | SuiteName::Q4
            | SuiteName::Rows
            | SuiteName::Cookbook
            | SuiteName::Layer
    );
    ensure!(
        has_torch || arguments.torch.is_none(),
        "PyTorch is a peer only in the suites `grouped`, `block`, `q4`, `rows`, `cookbook` and `layer`"
    );
    let is_wgrad = matches!(arguments.suite, SuiteName::Wgrad | SuiteName::WgradRandom);
    ensure!(is_wgrad || arguments.plan_seconds.is_none(), "`--plan-seconds` is only for the wgrad suites");
    let (timed, untimed) = if is_wgrad { (Precision::F16, Precision::Bf16) } else { (Precision::Bf16, Precision::F16) };
    ensure!(!arguments.dtype.contains(&untimed), "this suite has no {untimed} cases; its 16-bit type is {timed}");
    let session = Session { arguments, global, device, budget: arguments.seconds.unwrap_or(arguments.suite.budget()) };
    let (report, peer_is_right) = match arguments.suite {
        SuiteName::Large | SuiteName::Dense | SuiteName::Models => (gemm::dense(&session)?, true),
        SuiteName::Fused => gemm::fused(&session)?,
        SuiteName::Cookbook => (gemm::cookbook(&session)?, true),
        SuiteName::Grouped => (gemm::grouped(&session)?, true),
        SuiteName::Block => (gemm::block(&session)?, true),
        SuiteName::Q4 => (gemm::q4(&session)?, true),
        SuiteName::Host => (gemm::host(&session)?, true),
        SuiteName::Wgrad | SuiteName::WgradRandom => (wgrad::time(&session)?, true),
        SuiteName::Quantize => (layer::quantize(&session)?, true),
        SuiteName::Rows => (layer::rows(&session)?, true),
        SuiteName::Layer => (layer::transformer(&session)?, true),
        SuiteName::Llama => unreachable!("it has its own report"),
    };
    let all_timed = report.cases.iter().flat_map(|row| row.others.iter().chain([row])).all(|row| row.us.is_some());
    Ok(if all_timed && peer_is_right { Verdict::Passed } else { Verdict::CheckFailed })
}

fn redraw(path: &Path, folder: Option<&Path>, global: &Global) -> Result<()> {
    let mut report = Report::read(path)?;
    folder.map(|folder| progress::draw(&report, folder)).transpose()?;
    let rows = std::mem::take(&mut report.cases);
    let mut progress = Progress::start(report, rows.len(), None, global.json, Table::of(&rows))?;
    rows.into_iter().try_for_each(|row| progress.add(row))?;
    progress.finish().map(drop)
}
