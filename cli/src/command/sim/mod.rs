//! `tilewright sim`.

mod buffers;
mod launch_file;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tilewright_sim::{Config, FindingKind, Gpu, Module};

use self::buffers::Buffers;
use self::launch_file::{Argument, LaunchFile};
use crate::tensor_file::read_text;
use crate::{Global, Verdict, heartbeat};

#[derive(clap::Args)]
pub struct Arguments {
    /// A JSON file that names the PTX, the entry, the grid and the arguments
    launch: PathBuf,
    /// The folder in which each buffer is saved, under its input's name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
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

fn parameter(argument: &Argument, buffers: &mut Buffers, gpu: &mut Gpu) -> Result<Vec<u8>> {
    match argument {
        Argument::Bytes(bytes) => Ok(bytes.clone()),
        Argument::Buffer { path, expected, map } => {
            let address = buffers.upload(gpu, path, expected.as_deref())?;
            map.as_ref().map_or(Ok(address.to_le_bytes().to_vec()), |map| map.encode(address).map(Vec::from))
        }
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let Arguments { launch: ref path, ref out, no_check, seed, sm_count, step_limit } = *arguments;
    let file = LaunchFile::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let module = read_text(&file.ptx).and_then(|text| Ok(Module::parse(&text)?));
    let module = module.with_context(|| format!("cannot read {}", file.ptx.display()))?;
    ensure!(
        file.warps <= step_limit.into(),
        "the launch has {} warps, and so cannot end within {step_limit} steps; shrink it, or raise --step-limit",
        file.warps
    );

    let config = Config::default().checks(!no_check).seed(seed).sm_count(sm_count).step_limit(step_limit);
    let mut gpu = Gpu::new(config.profile(true));
    let (mut buffers, mut parameters) = (Buffers::default(), Vec::new());
    for (at, argument) in file.arguments.iter().enumerate() {
        parameters.push(parameter(argument, &mut buffers, &mut gpu).with_context(|| format!("`args[{at}]`"))?);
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
