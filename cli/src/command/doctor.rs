//! `tilewright doctor`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tilewright::testing::verification;
use tilewright::{Accumulation, Arch, ConvWgrad, Convolution, DType, Device, DeviceDescription, Error, Gemm};
use tilewright_benches::Peer;

use crate::precision::FLOATS;
use crate::{Global, Verdict, console, tools};

#[derive(clap::Args)]
pub struct Arguments {
    /// On Ada and Blackwell, test and time the native kernels, and enable those that are right and faster
    #[arg(long)]
    verify: bool,
    /// The seconds that one kernel's verification may take
    #[arg(long, requires = "verify", value_name = "SECONDS", default_value_t = verification::USUAL_LIMIT.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    time_limit: u64,
    /// What `--verify` runs in each child process.
    #[arg(long, hide = true, conflicts_with = "verify")]
    verify_variant: Option<String>,
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    match &arguments.verify_variant {
        Some(name) => console::print(verification::check(name)?).map(|()| Verdict::Passed),
        None if arguments.verify => verify(Duration::from_secs(arguments.time_limit), global),
        None => describe_machine(global),
    }
}

fn verify(limit: Duration, global: &Global) -> Result<Verdict> {
    ensure!(!global.portable, "`--verify` tests the native kernels, which `--portable` rules out");
    let (name, program) = (global.device_name()?, std::env::current_exe()?);
    let count = verification::variants(&name.open()?).len();
    let bar = console::progress_bar(count, "{bar:30} {pos}/{len} kernels, {eta} left")?;
    let child = |variant: &str| {
        let mut command = Command::new(&program);
        command.args(["doctor", "--verify-variant", variant]);
        command
    };
    let report = verification::run(name, limit, child, |done| {
        bar.set_position(done as u64);
        anyhow::Ok(())
    })?;
    bar.finish_and_clear();
    if global.json { console::print_json(&json!(report)) } else { console::print(&report) }?;
    report.unrecorded.iter().try_for_each(|cause| Err(anyhow!("no kernel is enabled: {cause}")))?;
    Ok(if report.passed() { Verdict::Passed } else { Verdict::CheckFailed })
}

fn describe_machine(global: &Global) -> Result<Verdict> {
    let gpus: Vec<Device> = (0..).map_while(|ordinal| Device::cuda(ordinal).ok()).collect();
    let no_gpu = Device::cuda(0).err().map(|error| match error {
        Error::NoGpu { reason, .. } | Error::UnusableGpu { reason, .. } => reason,
        other => other.to_string(),
    });
    let driver = gpus.first().and_then(|gpu| gpu.description().driver_version).map(dotted);
    let (name, chosen) = (global.device_name()?, global.open_device());
    let peer = gpus.first().map(Peer::open);
    let tools = ["rustc", "ptxas", "compute-sanitizer"].map(|tool| (tool, tools::find(tool)));
    let kernels = tilewright::kernels();
    let runnable = |device: &Device| kernels.iter().filter(|kernel| device.description().runs(kernel.arch)).count();
    let [paths, wgrad_paths] = [gemm_path, wgrad_path]
        .map(|path| chosen.as_ref().map_or(Vec::new(), |device| paths(device, global.portable, path)));

    if global.json {
        let peer = peer.as_ref().and_then(|peer| peer.as_ref().ok());
        let path = |path: &Option<PathBuf>| json!(path.as_ref().map(|path| path.to_string_lossy()));
        console::print_json(&json!({
            "version": env!("CARGO_PKG_VERSION"),
            "compiler": tilewright::built_with(),
            "driver": driver,
            "gpus": gpus.iter().map(|gpu| description_json(gpu.description())).collect::<Vec<_>>(),
            "no_gpu_reason": no_gpu,
            "cublaslt": peer.map(|peer| json!({ "version": peer.version(), "path": peer.path().to_string_lossy() })),
            "tools": tools.iter().map(|(tool, found)| (tool.to_string(), path(found))).collect::<Value>(),
            "device": chosen.as_ref().ok().map(|device| description_json(device.description())),
            "paths": paths_json(&paths),
            "wgrad_paths": paths_json(&wgrad_paths),
            "kernels": kernels.len(),
            "runnable_kernels": chosen.as_ref().map_or(0, runnable),
        }))?;
    } else {
        let mut rows = Vec::new();
        let mut say = |label: &str, value: String| rows.push([label.to_owned(), value]);
        say("tilewright", env!("CARGO_PKG_VERSION").to_owned());
        say("kernels", format!("{}, compiled by {}", kernels.len(), tilewright::built_with()));
        driver.into_iter().for_each(|version| say("driver", format!("for CUDA {version}")));
        no_gpu.into_iter().for_each(|reason| say("GPU", format!("none: {reason}")));
        gpus.iter().enumerate().for_each(|(ordinal, gpu)| say(&format!("cuda:{ordinal}"), describe(gpu.description())));
        match &peer {
            Some(Ok(peer)) => say("peer", format!("cuBLASLt {} ({})", peer.version(), peer.path().display())),
            Some(Err(error)) => say("peer", format!("{error} (only `bench` uses it)")),
            None => {}
        }
        for (tool, path) in &tools {
            say(tool, path.as_ref().map_or("not found (not needed to run)".into(), |path| path.display().to_string()));
        }
        if let Ok(device) = &chosen {
            say("device", format!("{name}: {}", describe(device.description())));
            let place = if device.description().is_simulated { "on the CPU, slowly" } else { "on the GPU" };
            say("will run", format!("{} of the {} kernels, {place}", runnable(device), kernels.len()));
        }
        for &(precision, arch) in &paths {
            say(precision, describe_path(precision, arch).to_owned());
        }
        for &(precision, arch) in &wgrad_paths {
            say(&format!("{precision} wgrad"), describe_path(precision, arch).to_owned());
        }
        console::print_table(&rows)?;
    }
    chosen?;
    Ok(Verdict::Passed)
}

/// Finds an operation's architecture for an input type, an accumulation and `--portable`; `None` if no kernel runs.
type Path = fn(&Device, DType, Accumulation, bool) -> Option<Arch>;

fn gemm_path(device: &Device, dtype: DType, accumulation: Accumulation, portable: bool) -> Option<Arch> {
    let (input, output) = (device.empty(dtype, [16, 16]).ok()?, device.empty(DType::F32, [16, 16]).ok()?);
    let plan = Gemm::new(&input, &input.t()).accumulation(accumulation).portable(portable).plan(&output);
    Some(plan.ok()?.variant().tile.arch)
}

fn wgrad_path(device: &Device, dtype: DType, accumulation: Accumulation, portable: bool) -> Option<Arch> {
    let (input, output) = (device.empty(dtype, [16; 4]).ok()?, device.empty(DType::F32, [16, 1, 1, 16]).ok()?);
    let wgrad = ConvWgrad::new(&input, &input, Convolution::new([1, 1])).accumulation(accumulation).portable(portable);
    Some(wgrad.plan(&output).ok()?.variant().tile.arch)
}

fn paths_json(paths: &[(&str, Option<Arch>)]) -> Value {
    paths.iter().map(|(precision, arch)| (*precision, json!(arch.map(Arch::name)))).collect()
}

/// The architecture that `path` finds for each input precision.
fn paths(device: &Device, portable: bool, path: Path) -> Vec<(&'static str, Option<Arch>)> {
    let path = |dtype, accumulation| path(device, dtype, accumulation, portable);
    let mut paths = FLOATS.map(|dtype| (dtype.name(), path(dtype, Accumulation::Promoted))).to_vec();
    paths.insert(1, ("tf32", path(DType::F32, Accumulation::Tf32)));
    paths
}

fn describe_path(precision: &str, arch: Option<Arch>) -> &'static str {
    match (arch, precision) {
        (None, _) => "no kernel runs here",
        (Some(Arch::Sm90a), _) => "sm_90a, by wgmma",
        (Some(Arch::Sm100a), _) => "sm_100a, by tcgen05.mma",
        (Some(Arch::Sm120a), _) => "sm_120a, by mma.sync and TMA",
        (Some(Arch::Sm89), _) => "sm_89, by mma.sync in fp8",
        (_, "f32") => "sm_80 (portable), by exact multiply-adds",
        (_, "e4m3" | "e5m2") => "sm_80 (portable), widened to f16 for mma.sync",
        _ => "sm_80 (portable), by mma.sync",
    }
}

fn dotted((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}

fn describe(description: &DeviceDescription) -> String {
    let DeviceDescription { name, sm_count, memory_bytes, .. } = description;
    let (capability, gibibytes) = (dotted(description.compute_capability), *memory_bytes as f64 / f64::from(1 << 30));
    format!("{name}, compute capability {capability}, {sm_count} SMs, {gibibytes:.1} GiB")
}

fn description_json(description: &DeviceDescription) -> Value {
    json!({
        "name": description.name,
        "compute_capability": dotted(description.compute_capability),
        "sm_count": description.sm_count,
        "l2_bytes": description.l2_bytes,
        "shared_bytes_per_block": description.shared_bytes_per_block,
        "memory_bytes": description.memory_bytes,
        "simulated": description.is_simulated,
    })
}
