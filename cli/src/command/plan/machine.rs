//! The flags that describe a server.

use anyhow::Result;
use clap::builder::{PossibleValue, TypedValueParser};
use tilewright_models::planner::{Gpu, Link, Machine, Runner};

use crate::choice::one_of;

#[derive(clap::Args)]
#[command(next_help_heading = "The machine")]
pub struct MachineFlags {
    /// The number of GPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    gpus: u16,
    /// The program that runs the model
    #[arg(long, default_value = "llama.cpp", ignore_case = true)]
    #[arg(value_parser = one_of([("llama.cpp", Runner::LlamaCpp), ("tilewright", Runner::Tilewright)]))]
    runner: Runner,
    /// The GPU model
    #[arg(long, default_value = "rtx3090", ignore_case = true, value_parser = gpu_names())]
    gpu: Gpu,
    /// The interconnect. PCIe has 16 lanes of the card's generation
    #[arg(long, default_value = "pcie", ignore_case = true)]
    #[arg(value_parser = one_of([("pcie", Link::Pcie), ("nvlink", Link::Nvlink)]))]
    link: Link,
    /// Override the interconnect's nominal one-way rate, as in 7.9 for PCIe 4.0 x4
    #[arg(long, value_name = "GB/S", value_parser = rate)]
    link_rate: Option<f64>,
    /// Override the size of each GPU's memory
    #[arg(long, value_name = "GIB", value_parser = rate)]
    memory: Option<f64>,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.01..=1e6).contains(number)).ok_or("give a number from 0.01 to 1000000")
}

fn gpu_names() -> impl TypedValueParser<Value = Gpu> {
    one_of(Gpu::ALL.map(|gpu| {
        let name = PossibleValue::new(gpu.name.to_lowercase().replace(' ', ""));
        (name.aliases(gpu.name.strip_prefix("RTX ")), gpu)
    }))
}

impl MachineFlags {
    pub fn machine(&self) -> Result<Machine> {
        Machine::new(self.runner, self.gpu, self.gpus.into(), self.link, self.link_rate, self.memory)
    }
}
