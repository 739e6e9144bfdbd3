//! GPUs and the links between them: their data sheets' rates, and the shares of those that a server reaches.

use anyhow::{Result, bail};

/// The achieved fractions of memory bandwidth, int8 tensor-core rate and PCIe bandwidth, the time of a layer's small
/// kernels, and PCIe's latency. All are fitted to llama.cpp's layer and row splits of an 8B and a 70B model in Q4_0, on
/// two RTX 3090s.
const MEMORY_SHARE: f64 = 0.967;
const INTEGER_SHARE: f64 = 0.355;
const PCIE_SHARE: f64 = 0.355;
const LAYER_SECONDS: f64 = 37.6e-6;
const PCIE_HOP_SECONDS: f64 = 24e-6;
/// Assumed, not fitted: the achieved fractions of 16-bit tensor-core rate and NVLink bandwidth, and NVLink's latency.
const HALF_SHARE: f64 = 0.75;
const NVLINK_SHARE: f64 = 0.7;
const NVLINK_HOP_SECONDS: f64 = 5e-6;

/// Our own runner's shares of the memory bandwidth and, with quantised weights, of the 16-bit rate, and the fixed time of a
/// layer's ten kernels. They are fitted to an 8B Llama in Q4_0 and Q4_K, on one H100.
const OWN_MEMORY_SHARE: f64 = 0.95;
const OWN_QUANTIZED_SHARE: f64 = 0.65;
const OWN_LAYER_SECONDS: f64 = 38e-6;

/// The program that runs the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    /// llama.cpp, or for the tensor split, ik_llama.cpp.
    LlamaCpp,
    /// `tilewright generate`.
    Tilewright,
}

/// A kind of GPU, by its data sheet.
#[derive(Clone, Copy)]
pub struct Gpu {
    /// Its name, such as `RTX 3090`.
    pub name: &'static str,
    memory_gib: f64,
    /// Memory bandwidth in GB/s.
    memory_rate: f64,
    /// Dense TOP/s with 8-bit integers, and with 16-bit floats and f32 accumulation.
    tensor_rates: [f64; 2],
    /// PCIe bandwidth in GB/s in one direction. `nvlink_rate` has the same unit.
    pcie_rate: f64,
    nvlink_rate: f64,
    /// The most GPUs that NVLink joins.
    nvlink_gpus: usize,
}

impl Gpu {
    /// The GPUs that the planner knows.
    #[rustfmt::skip]
    pub const ALL: [Self; 5] = [
        Self { name: "RTX 3090", memory_gib: 24.0, memory_rate: 936.0, tensor_rates: [284.0, 71.0], pcie_rate: 31.5, nvlink_rate: 56.0, nvlink_gpus: 2 },
        Self { name: "RTX 4090", memory_gib: 24.0, memory_rate: 1008.0, tensor_rates: [660.0, 165.0], pcie_rate: 31.5, nvlink_rate: 0.0, nvlink_gpus: 0 },
        Self { name: "A100", memory_gib: 80.0, memory_rate: 2039.0, tensor_rates: [624.0, 312.0], pcie_rate: 31.5, nvlink_rate: 300.0, nvlink_gpus: usize::MAX },
        Self { name: "H100", memory_gib: 80.0, memory_rate: 3350.0, tensor_rates: [1979.0, 989.0], pcie_rate: 63.0, nvlink_rate: 450.0, nvlink_gpus: usize::MAX },
        Self { name: "H200", memory_gib: 140.0, memory_rate: 4800.0, tensor_rates: [1979.0, 989.0], pcie_rate: 63.0, nvlink_rate: 450.0, nvlink_gpus: usize::MAX },
    ];
}

/// The interconnect between the GPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// 16 lanes of the card's generation.
    Pcie,
    /// NVLink.
    Nvlink,
}

/// A server of identical GPUs. Its rates are per second, and are those reached in practice.
pub struct Machine {
    /// The GPU's name.
    pub gpu: &'static str,
    /// The link's name.
    pub link: &'static str,
    /// The number of GPUs.
    pub gpus: usize,
    /// Each GPU's memory.
    pub memory_bytes: f64,
    /// The program whose efficiency the rates describe.
    pub runner: Runner,
    /// The time of a layer's launches and small kernels.
    pub(super) layer_seconds: f64,
    pub(super) memory_rate: f64,
    /// Operations a second with quantised weights.
    pub(super) quantized_rate: f64,
    /// Operations a second with 16-bit values.
    pub(super) half_rate: f64,
    pub(super) link_rate: f64,
    pub(super) hop_seconds: f64,
}

impl Machine {
    /// `link_rate`, in GB/s, and `memory_gib` replace the data sheet's figures.
    pub fn new(
        runner: Runner,
        gpu: Gpu,
        gpus: usize,
        link: Link,
        link_rate: Option<f64>,
        memory_gib: Option<f64>,
    ) -> Result<Self> {
        let (link, nominal, share, hop_seconds) = match link {
            Link::Pcie => ("PCIe", gpu.pcie_rate, PCIE_SHARE, PCIE_HOP_SECONDS),
            Link::Nvlink if gpu.nvlink_gpus == 0 => bail!("an {} has no NVLink; use `--link pcie`", gpu.name),
            Link::Nvlink if gpus > gpu.nvlink_gpus => {
                bail!("NVLink joins only two of the {}, not {gpus}; use `--link pcie`", gpu.name)
            }
            Link::Nvlink => ("NVLink", gpu.nvlink_rate, NVLINK_SHARE, NVLINK_HOP_SECONDS),
        };
        let (memory_share, quantized_rate, layer_seconds) = match runner {
            Runner::LlamaCpp => (MEMORY_SHARE, gpu.tensor_rates[0] * INTEGER_SHARE, LAYER_SECONDS),
            Runner::Tilewright => (OWN_MEMORY_SHARE, gpu.tensor_rates[1] * OWN_QUANTIZED_SHARE, OWN_LAYER_SECONDS),
        };
        Ok(Self {
            runner,
            layer_seconds,
            gpu: gpu.name,
            link,
            gpus,
            memory_bytes: memory_gib.unwrap_or(gpu.memory_gib) * f64::from(1 << 30),
            memory_rate: 1e9 * gpu.memory_rate * memory_share,
            quantized_rate: 1e12 * quantized_rate,
            half_rate: 1e12 * gpu.tensor_rates[1] * HALF_SHARE,
            link_rate: 1e9 * link_rate.unwrap_or(nominal) * share,
            hop_seconds,
        })
    }
}
