//! The flags that say what happens to the sums: D = out-scale * activation(alpha * scales * A B + bias + beta * C).

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tilewright::{Activation, DType, Device, Gemm, Tensor};

use crate::tensor_file::Matrix;

#[derive(clap::Args)]
#[command(next_help_heading = "D = out-scale * activation(alpha * scales * A B + bias + beta * C)")]
pub struct Flags {
    /// What A's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_a: Option<f32>,
    /// What B's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_b: Option<f32>,
    /// A scale for each row of A, as [M] or [M,1]
    #[arg(long, value_name = "TENSOR", conflicts_with = "scale_a")]
    row_scales: Option<PathBuf>,
    /// A scale for each column of B, as [N] or [1,N]
    #[arg(long, value_name = "TENSOR", conflicts_with = "scale_b")]
    col_scales: Option<PathBuf>,
    /// What each sum is multiplied by
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = finite)]
    alpha: f32,
    /// Add this: [N] has a value for each column, and [M,1] for each row
    #[arg(long, value_name = "TENSOR")]
    bias: Option<PathBuf>,
    /// Add beta times this C[M,N]
    #[arg(long, value_name = "TENSOR")]
    c: Option<PathBuf>,
    /// What C is multiplied by
    #[arg(long, default_value_t = 1.0, requires = "c", allow_hyphen_values = true, value_parser = finite)]
    beta: f32,
    /// Apply this function
    #[arg(long)]
    activation: Option<Function>,
    /// What each result is multiplied by, last of all
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    out_scale: Option<f32>,
    /// Report the largest magnitude of any result, before --out-scale
    #[arg(long)]
    amax: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Function {
    Relu,
    Gelu,
    Silu,
}

fn finite(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|scale: &f32| scale.is_finite()).ok_or("a scale is a finite f32, as in 0.25")
}

/// The flags, with their tensors on the device.
pub struct Options<'a> {
    flags: &'a Flags,
    scales: [Tensor<f32>; 2],
    bias: Option<Tensor<f32>>,
    c: Option<Tensor<f32>>,
    out_scale: Option<Tensor<f32>>,
    amax: Option<Tensor<f32>>,
}

impl<'a> Options<'a> {
    pub fn load(flags: &'a Flags, device: &Device) -> Result<Self> {
        let single = |value: f32| device.upload(&[value], [1]);
        let read = |path: &PathBuf| -> Result<_> { Ok(Matrix::open_any(path)?.upload(device, DType::F32)?.typed()?) };
        let scale = |file: &Option<PathBuf>, value: Option<f32>, is_by_rows: bool| -> Result<Tensor<f32>> {
            let Some(path) = file else { return Ok(single(value.unwrap_or(1.0))?) };
            let scales = read(path)?;
            ensure!(!scales.is_empty(), "{} holds no scales", path.display());
            Ok(match *scales.shape() {
                [len] => scales.reshape(if is_by_rows { [len, 1] } else { [1, len] })?,
                _ => scales,
            })
        };
        Ok(Self {
            flags,
            scales: [scale(&flags.row_scales, flags.scale_a, true)?, scale(&flags.col_scales, flags.scale_b, false)?],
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
        match self.flags.activation {
            Some(Function::Relu) => gemm.activation(Activation::Relu),
            Some(Function::Gelu) => gemm.activation(Activation::Gelu),
            Some(Function::Silu) => gemm.activation(Activation::Silu),
            None => gemm,
        }
    }

    /// What the product has left in the amax, if that was asked for.
    pub fn amax(&self) -> Result<Option<f32>> {
        Ok(self.amax.as_ref().map(Tensor::to_vec).transpose()?.map(|amax| amax[0]))
    }
}
