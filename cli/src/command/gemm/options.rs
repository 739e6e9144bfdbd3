//! The epilogue flags of `gemm`: D = out-scale * activation(alpha * scales * A B + bias + beta * C).

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tilewright::{Activation, Device, Gemm, Tensor};

use crate::epilogue::{ScaleFlags, activations, finite, read_f32};

#[derive(clap::Args)]
#[command(next_help_heading = "D = out-scale * activation(alpha * scales * A B + bias + beta * C)")]
pub struct Flags {
    #[command(flatten)]
    pub scales: ScaleFlags,
    /// The factor that multiplies A B
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = finite)]
    alpha: f32,
    /// Add this bias: [N] has a value for each column, and [M,1] for each row
    #[arg(long, value_name = "TENSOR")]
    bias: Option<PathBuf>,
    /// Add beta times this C[M,N]
    #[arg(long, value_name = "TENSOR")]
    c: Option<PathBuf>,
    /// The factor that multiplies C
    #[arg(long, default_value_t = 1.0, requires = "c", allow_hyphen_values = true, value_parser = finite)]
    beta: f32,
    /// Apply this activation function
    #[arg(long, value_parser = activations())]
    activation: Option<Activation>,
    /// The factor that multiplies each result, after the activation
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    out_scale: Option<f32>,
    /// Report the largest magnitude of any result, before --out-scale
    #[arg(long)]
    amax: bool,
}

/// The epilogue flags, with their tensors loaded onto the device.
pub struct Options<'a> {
    flags: &'a Flags,
    scales: [Tensor<f32>; 2],
    bias: Option<Tensor<f32>>,
    c: Option<Tensor<f32>>,
    out_scale: Option<Tensor<f32>>,
    amax: Option<Tensor<f32>>,
}

impl<'a> Options<'a> {
    pub fn load(flags: &'a Flags, stored_scales: &[Option<Tensor<f32>>; 2], device: &Device) -> Result<Self> {
        let single = |value: f32| device.upload(&[value], [1]);
        let read = |path: &PathBuf| read_f32(path, device);
        let arrange = |operand: usize, scales: Tensor<f32>| {
            ensure!(!scales.is_empty(), "--{}-scales holds no scales", ["row", "col"][operand]);
            Ok(match *scales.shape() {
                [len] => scales.reshape(if operand == 0 { [len, 1] } else { [1, len] })?,
                // A checkpoint holds the scales of a weight's output channels as [N, 1].
                [_, 1] if operand == 1 => scales.t(),
                _ => scales,
            })
        };
        Ok(Self {
            flags,
            scales: flags.scales.load(device, stored_scales, arrange)?,
            bias: flags.bias.as_ref().map(read).transpose()?,
            c: flags.c.as_ref().map(read).transpose()?,
            out_scale: flags.out_scale.map(single).transpose()?,
            amax: flags.amax.then(|| single(0.0)).transpose()?,
        })
    }

    pub fn apply(&'a self, gemm: Gemm<'a>) -> Gemm<'a> {
        let gemm = gemm.scales(&self.scales[0], &self.scales[1]).alpha(self.flags.alpha);
        let gemm = self.bias.as_ref().map_or(gemm, |bias| gemm.bias(bias));
        let gemm = self.c.as_ref().map_or(gemm, |c| gemm.plus(self.flags.beta, c));
        let gemm = self.out_scale.as_ref().map_or(gemm, |scale| gemm.output_scale(scale));
        let gemm = self.amax.as_ref().map_or(gemm, |amax| gemm.amax(amax));
        self.flags.activation.map_or(gemm, |function| gemm.activation(function))
    }

    /// Reads back the amax that the GEMM wrote, if `--amax` was given.
    pub fn amax(&self) -> Result<Option<f32>> {
        Ok(self.amax.as_ref().map(Tensor::to_vec).transpose()?.map(|amax| amax[0]))
    }
}
