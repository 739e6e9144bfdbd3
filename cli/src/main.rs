//! The `tilewright` command: files and flags in, tables out.
//!
//! It computes GEMMs and weight gradients from `.npy`, `.safetensors` and `.gguf` files, lists and prints the stock kernels, times
//! them beside their peers, simulates PTX from any compiler, and says what a machine will run. Every number in its
//! output comes from the `tilewright`, `tilewright-nn` and `tilewright-sim` crates.

#![cfg_attr(not(feature = "full"), expect(dead_code, reason = "the other commands share these modules"))]

mod choice;
mod command;
mod console;
mod convolution;
#[cfg(feature = "full")]
mod decoder_flags;
mod epilogue;
mod estimate;
mod gemm_flags;
mod groups;
mod heartbeat;
mod memory_cost;
#[cfg(feature = "full")]
mod model_flags;
mod outcome;
mod precision;
mod ranking;
mod recipe;
mod report_file;
mod shape;
mod tensor_file;
mod tools;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tilewright::{Device, DeviceName};

#[cfg(feature = "full")]
use crate::command::{bench, doctor, generate, grouped, inspect, plan, profile, train, wgrad};
use crate::command::{explain, gemm, new, ptx, sim, tune, variants};

/// What the help, and an error about a missing kernel, add in a build without the default features.
const BUILD_NOTE: &str = cfg_select! {
    feature = "full" => "",
    _ => "\nThis build has only the dense GEMM. For the other kernels and commands, build without --no-default-features.",
};

/// Tensor-core kernels written in Rust, on a GPU or simulated on the CPU.
#[derive(Parser)]
#[command(name = "tilewright", version)]
#[command(after_help = format!("Exit status: 0, 1 for a failed check, 2 for bad input.{BUILD_NOTE}"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// auto, cuda, cuda:N, sim, or sim:CARD with a100, rtx4090, h100, b200 or rtx5090 [default: TILEWRIGHT_DEVICE, or auto]
    #[arg(long, global = true)]
    device: Option<DeviceName>,
    /// Write one JSON object to standard output
    #[arg(long, global = true)]
    json: bool,
    /// Use only the sm_80 kernels, which every GPU from Ampere on runs
    #[arg(long, global = true)]
    portable: bool,
}

impl Global {
    fn device_name(&self) -> tilewright::Result<DeviceName> {
        self.device.map_or_else(DeviceName::from_env, Ok)
    }

    fn open_device(&self) -> tilewright::Result<Device> {
        let device = self.device_name()?.open()?;
        if device.description().is_simulated {
            heartbeat::of_device(device.clone());
        }
        Ok(device)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Say which GPU, driver, compiler and libraries are found, and what will run
    #[cfg(feature = "full")]
    Doctor(doctor::Arguments),
    /// Compute D[M,N] = A[M,K] B[K,N]
    Gemm(gemm::Arguments),
    /// Compute a grouped GEMM: one GEMM for each group of rows, as in a mixture of experts
    #[cfg(feature = "full")]
    Grouped(grouped::Arguments),
    /// Compute the gradient of a convolution's weights, DW[K,R,S,C/groups]
    #[cfg(feature = "full")]
    Wgrad(wgrad::Arguments),
    /// List the variants with their resources
    Variants(variants::Arguments),
    /// Print the PTX of a kernel
    Ptx(ptx::Arguments),
    /// Show a kernel's registers and, by source line, its instructions, memory sectors and bank conflicts
    #[cfg(feature = "full")]
    Inspect(inspect::Arguments),
    /// Rank the candidate kernels for a GEMM or a weight gradient, with reasons
    Explain(explain::Arguments),
    /// Time the likely candidates for a GEMM or a weight gradient, and remember the fastest
    Tune(gemm_flags::GemmFlags),
    /// Time a benchmark suite against cuBLASLt, cuDNN or PyTorch
    #[cfg(feature = "full")]
    Bench(bench::Arguments),
    /// List a model's GEMMs, time them in each precision, and say which to train in
    #[cfg(feature = "full")]
    Profile(profile::Arguments),
    /// Train a small GPT in bf16 and fp8, and compare the runs
    #[cfg(feature = "full")]
    Train(train::Arguments),
    /// Continue a prompt with a pretrained model, from a GGUF file or a Hugging Face folder
    #[cfg(feature = "full")]
    Generate(generate::Arguments),
    /// Predict the memory and the speed of a model split over several GPUs, and recommend a split
    #[cfg(feature = "full")]
    Plan(plan::Arguments),
    /// Run any PTX on the simulator, and check it
    Sim(sim::Arguments),
    /// Make a crate for your own kernels, with their tests and benchmarks
    New(new::Arguments),
}

/// How a command ended, if its input was good.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    CheckFailed,
}

fn main() -> ExitCode {
    let Arguments { command, global } = Arguments::parse();
    let outcome = match command {
        #[cfg(feature = "full")]
        Command::Doctor(arguments) => doctor::run(&arguments, &global),
        Command::Gemm(arguments) => gemm::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Grouped(arguments) => grouped::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Wgrad(arguments) => wgrad::run(&arguments, &global),
        Command::Variants(arguments) => variants::run(&arguments, &global),
        Command::Ptx(arguments) => ptx::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Inspect(arguments) => inspect::run(&arguments, &global),
        Command::Explain(arguments) => explain::run(&arguments, &global),
        Command::Tune(product) => tune::run(&product, &global),
        #[cfg(feature = "full")]
        Command::Bench(arguments) => bench::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Profile(arguments) => profile::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Train(arguments) => train::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Generate(arguments) => generate::run(&arguments, &global),
        #[cfg(feature = "full")]
        Command::Plan(arguments) => plan::run(&arguments, &global),
        Command::New(arguments) => new::run(&arguments, &global),
        Command::Sim(arguments) => sim::run(&arguments, &global),
    };
    match outcome {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::CheckFailed) => ExitCode::from(1),
        Err(error) => {
            let message = format!("{error:#}");
            let note = if message.contains("cargo feature") { BUILD_NOTE } else { "" };
            console::tell(format_args!("error: {message}{note}"));
            ExitCode::from(2)
        }
    }
}
