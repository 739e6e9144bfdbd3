//! What every product can do to its sums: scale them, add them to a tensor, and apply a function.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tilewright::{Activation, DType, Device, Tensor, bf16, e4m3, e5m2, f16};

use crate::tensor_file::TensorFile;

#[derive(clap::Args)]
pub struct ScaleFlags {
    /// What the first operand's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_a: Option<f32>,
    /// What the second operand's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_b: Option<f32>,
    /// Scales of the first operand, one for each row of the result
    #[arg(long, value_name = "TENSOR", conflicts_with_all = ["scale_a", "recipe"])]
    row_scales: Option<PathBuf>,
    /// Scales of the second operand, one for each column of the result
    #[arg(long, value_name = "TENSOR", conflicts_with_all = ["scale_b", "recipe"])]
    col_scales: Option<PathBuf>,
}

impl ScaleFlags {
    /// The scales of both operands. `arrange` gives those in the file of operand 0 or 1 the axes that the library takes.
    pub fn load(
        &self,
        device: &Device,
        arrange: impl Fn(usize, Tensor<f32>) -> Result<Tensor<f32>>,
    ) -> Result<[Tensor<f32>; 2]> {
        let load = |operand: usize, file: &Option<PathBuf>, value: Option<f32>| {
            let Some(path) = file else { return Ok(device.upload(&[value.unwrap_or(1.0)], [1])?) };
            arrange(operand, read_f32(path, device)?)
        };
        Ok([load(0, &self.row_scales, self.scale_a)?, load(1, &self.col_scales, self.scale_b)?])
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Function {
    Relu,
    Gelu,
    Silu,
}

impl From<Function> for Activation {
    fn from(function: Function) -> Self {
        match function {
            Function::Relu => Self::Relu,
            Function::Gelu => Self::Gelu,
            Function::Silu => Self::Silu,
        }
    }
}

pub fn finite(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|scale: &f32| scale.is_finite()).ok_or("a scale is a finite f32, as in 0.25")
}

pub fn read_f32(path: &Path, device: &Device) -> Result<Tensor<f32>> {
    Ok(TensorFile::open_up_to_batch(path)?.upload(device, DType::F32)?.typed()?)
}

/// A row-major tensor to add to: the file's, or zeros.
pub fn start(flag: &str, path: Option<&Path>, dtype: DType, shape: &[usize], device: &Device) -> Result<Tensor> {
    let Some(path) = path else {
        return Ok(match dtype {
            DType::F16 => device.zeros::<f16>(shape)?.erase(),
            DType::BF16 => device.zeros::<bf16>(shape)?.erase(),
            DType::E4M3 => device.zeros::<e4m3>(shape)?.erase(),
            DType::E5M2 => device.zeros::<e5m2>(shape)?.erase(),
            _ => device.zeros::<f32>(shape)?.erase(),
        });
    };
    let file = TensorFile::open(path)?;
    ensure!(file.axes() == shape, "{flag} has shape {:?}, but the gradient that it adds to is {shape:?}", file.axes());
    let held = file.upload(device, dtype)?;
    Ok(if held.is_row_major() { held } else { device.upload_bytes(dtype, &held.to_bytes()?, shape)? })
}
