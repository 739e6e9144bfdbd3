//! Times the candidates of many problems on a GPU, and fits the cost model to such timings.

mod contest;
mod fit;
mod gemm;
mod subject;
mod timings;
mod wgrad;

use anyhow::Result;
use clap::Parser;

/// Times the candidates of many problems on a GPU, and fits the cost model to such timings
#[derive(Parser)]
enum Command {
    /// Times the candidates of GEMMs, and prints a file of timings
    Gemm(gemm::Arguments),
    /// Fits the cost model to files of timings, and writes its rates into the runtime's source
    Fit(fit::Arguments),
    /// Times the candidates of convolutions' weight gradients, and prints a line of JSON for each
    Wgrad(wgrad::Arguments),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Gemm(arguments) => gemm::run(&arguments),
        Command::Fit(arguments) => fit::run(&arguments),
        Command::Wgrad(arguments) => wgrad::run(&arguments),
    }
}
