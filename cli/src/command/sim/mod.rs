//! `tilewright sim`.

mod argument;
mod buffers;
mod comparison;
mod launch_file;
mod report;
mod template;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tilewright::DeviceName;
use tilewright::tensor_file::has_extension;
use tilewright_sim::{Allowance, Config, FindingKind, Gpu, Module};

use self::buffers::Buffers;
use self::launch_file::LaunchFile;
use crate::tensor_file::read_text;
use crate::{Global, Verdict, heartbeat};

#[derive(clap::Args)]
pub struct Arguments {
    /// A JSON file that names the PTX, the entry, the grid and the arguments; or with --template, the PTX
    launch: PathBuf,
    /// The folder in which each buffer is saved, under its input's name
    #[arg(long, value_name = "DIR", required_unless_present = "template")]
    out: Option<PathBuf>,
    /// Print a launch file to fill in, with one item for each of the kernel's parameters
    #[arg(long, conflicts_with = "out")]
    template: bool,
    /// The kernel that --template describes, if the PTX has several
    #[arg(long, value_name = "NAME", conflicts_with = "out")]
    entry: Option<String>,
    /// Do not report this finding, as in race@kernel.py:12; may be repeated
    #[arg(long, value_name = "KIND@FILE:LINE")]
    allow: Vec<Allowance>,
    /// Run faster by skipping the search for races, missing fences and uninitialised reads
    #[arg(long)]
    no_check: bool,
    /// The scheduler's seed: 0 runs warps round-robin, and other seeds shuffle warps, blocks and copies
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The number of SMs, which decides how many blocks are resident at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=256))]
    sm_count: u32,
    /// Stop after this many warp instructions
    #[arg(long, value_name = "N", default_value_t = 2_000_000_000)]
    step_limit: u64,
}

fn read_module(path: &Path) -> Result<Module> {
    let module = read_text(path).and_then(|text| Ok(Module::parse(&text)?));
    module.with_context(|| format!("cannot read {}", path.display()))
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let Arguments { launch: ref path, no_check, seed, sm_count, step_limit, .. } = *arguments;
    let Some(out) = &arguments.out else {
        return template::print(path, &read_module(path)?, arguments.entry.as_deref()).map(|()| Verdict::Passed);
    };
    ensure!(!has_extension(path, "ptx"), "{} is no launch file; --template writes one for it", path.display());
    let file = LaunchFile::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let module = read_module(&file.ptx)?;
    ensure!(
        file.warps <= step_limit.into(),
        "the launch has {} warps, and so cannot end within {step_limit} steps; shrink it, or raise --step-limit",
        file.warps
    );

    let config = Config::default().checks(!no_check).seed(seed).sm_count(sm_count).step_limit(step_limit);
    let config = if let DeviceName::Simulated(card) = global.device_name()? { config.card(card) } else { config };
    let mut gpu = Gpu::new(config.profile(true));
    file.allowances.iter().chain(&arguments.allow).for_each(|allowance| gpu.allow(allowance.clone()));
    let entry = module.entries().iter().find(|entry| entry.name() == file.entry);
    let (mut buffers, mut parameters) = (Buffers::default(), Vec::new());
    for (at, argument) in file.arguments.iter().enumerate() {
        let size = entry.and_then(|entry| entry.param_sizes().get(at).copied());
        parameters.push(argument.encode(size, &mut buffers, &mut gpu).with_context(|| format!("`args[{at}]`"))?);
    }
    let destinations = buffers.destinations(out)?;

    let parameters: Vec<&[u8]> = parameters.iter().map(Vec::as_slice).collect();
    heartbeat::of_launch(step_limit);
    let summary = match gpu.launch(&module, &file.entry, &file.launch, &parameters) {
        Ok(summary) => summary,
        Err(finding) if finding.kind() == FindingKind::IllegalLaunch => {
            bail!("{} is not a legal launch: {}", path.display(), finding.message())
        }
        Err(finding) if finding.kind() == FindingKind::Unsupported => {
            let line = finding.ptx_line().unwrap_or(0);
            bail!("cannot run line {line} of {}: {}", file.ptx.display(), finding.message())
        }
        Err(finding) => {
            return report::finding(&finding, global.json).map(|()| Verdict::CheckFailed);
        }
    };
    let outcomes = buffers.download(&gpu, &destinations)?;
    let passed = outcomes.iter().all(|outcome| outcome.first_difference.is_none());
    if global.json { report::json(&summary, &outcomes, passed) } else { report::table(&summary, &outcomes) }?;
    Ok(if passed { Verdict::Passed } else { Verdict::CheckFailed })
}
