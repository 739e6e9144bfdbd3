//! Devices, tensors and fast GEMMs, on GPU kernels written in Rust.
//!
//! A [`Device`] is an NVIDIA GPU, or a simulator that runs the same kernels on the CPU. Its memory is seen through
//! strided [`Tensor`] views, and its work is queued on [`Stream`]s. The crate builds and starts without CUDA: the
//! driver is looked for only when a GPU is asked for. [`mod@reference`] says whether a result is right.
//!
//! ```
//! let device = tilewright::Device::best()?;
//! let matrix = device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
//! assert_eq!(matrix.t().narrow(0, 1..3)?.to_vec()?, [2.0, 5.0, 3.0, 6.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! The source is in layers, each of which uses only those before it: `formats`, `device`, `select`, `launch`, `collective`,
//! `ops`, `reference`, `tune` and `testing`.

pub mod collective;
mod device;
mod error;
mod formats;
mod inventory;
mod launch;
mod ops;
pub mod reference;
#[doc(hidden)]
pub mod rounding;
mod select;
mod settings;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod tune;

pub use tilewright_dsl::descriptor::{
    Accumulation, Arch, Compiled, GemmVariant, GroupAxis, ImageLayout, Order, ScaleBlock, Side, TileSpec, WeightFormat,
    WgradVariant,
};
pub use tilewright_dsl::{DType, Element, Float, bf16, e4m3, e5m2, f16, tf32};
pub use tilewright_sim::{
    BankConflicts, Card, Finding, FindingKind, Inexact, Inexactness, LineCounters, Site, SourceLocation, Summary,
    Traffic,
};

pub use device::{Any, Device, DeviceDescription, DeviceName, Event, Graph, SimulatorOptions, Stream, Tensor, ptx};
pub use error::{Error, Result};
pub use formats::gguf;
pub use formats::weight_blocks::WeightBlocks;
pub use inventory::{built_with, kernels};
pub use launch::{Argument, Arguments, Grid, IndirectMatrix, Launcher, TiledScales};
pub use ops::attention::FlashAttention;
pub use ops::conv::{ConvWgrad, Convolution, WgradPlan, register_wgrad};
pub use ops::gemm::{Activation, Gemm, GemmPlan, GroupedGemm, register};
pub use ops::recipe;
pub use ops::stock::{
    block_scaled_variants, gemm_variants, grouped_variants, native_variants, quantized_variants, wgrad_variants,
};
pub use ops::weights::QuantizedWeights;
pub use select::{Candidate, Excluded, Explanation, Variant};
pub use tune::{Choice, Instances, KernelTuning, Tuning};

// These serve the project's other crates, and are not a stable interface.
#[cfg(feature = "tensor-files")]
#[doc(hidden)]
pub use formats::tensor_file;
#[doc(hidden)]
pub use {
    device::{Allocator, backend::inspection, simulator_cost},
    formats::whole_file,
    ops::operator,
    select::cost::{FITTED, Rates},
    sync::lock,
    tune::timing,
};
