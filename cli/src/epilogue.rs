//! The epilogue flags that several commands share: scales, a tensor to add to, and an activation.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use tilewright::{Activation, DType, Device, Tensor, bf16, e4m3, e5m2, f16};

use crate::choice::one_of;
use crate::tensor_file::{TensorFile, row_major};

#[derive(clap::Args)]
pub struct ScaleFlags {
    /// The scale that multiplies the first operand, in place of any scale stored with it
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_a: Option<f32>,
    /// The scale that multiplies the second operand, in place of any scale stored with it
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
    /// For each operand, the flag that gives its scale.
    pub fn given(&self) -> [Option<&'static str>; 2] {
        [
            self.scale_a.map(|_| "--scale-a").or(self.row_scales.as_ref().map(|_| "--row-scales")),
            self.scale_b.map(|_| "--scale-b").or(self.col_scales.as_ref().map(|_| "--col-scales")),
        ]
    }

    /// Loads both operands' scales from the flags, or else from `stored`. `arrange` reshapes the scales that were read
    /// from a flag's file, for operand 0 or 1, to the axes that the library takes.
    pub fn load(
        &self,
        device: &Device,
        stored: &[Option<Tensor<f32>>; 2],
        arrange: impl Fn(usize, Tensor<f32>) -> Result<Tensor<f32>>,
    ) -> Result<[Tensor<f32>; 2]> {
        let load = |operand: usize, file: &Option<PathBuf>, value: Option<f32>| match file {
            Some(path) => arrange(operand, read_f32(path, device)?),
            None => scale_or_one(value, stored[operand].as_ref(), device),
        };
        Ok([load(0, &self.row_scales, self.scale_a)?, load(1, &self.col_scales, self.scale_b)?])
    }
}

/// A flag's scale, or else the stored one, or else 1.
pub fn scale_or_one(flag: Option<f32>, stored: Option<&Tensor<f32>>, device: &Device) -> Result<Tensor<f32>> {
    match (flag, stored) {
        (None, Some(stored)) => Ok(stored.clone()),
        _ => Ok(device.upload(&[flag.unwrap_or(1.0)], [1])?),
    }
}

pub fn activations() -> impl TypedValueParser<Value = Activation> {
    one_of([("relu", Activation::Relu), ("gelu", Activation::Gelu), ("silu", Activation::Silu)])
}

pub fn finite(text: &str) -> Result<f32, &'static str> {
    let scale =
        text.parse().ok().filter(|scale: &f32| scale.is_finite()).ok_or("a scale is a finite f32, as in 0.25")?;
    let underflows = scale == 0.0 && text.parse::<f64>() != Ok(0.0);
    if underflows { Err("it is too small for f32, and would be zero") } else { Ok(scale) }
}

pub fn read_f32(path: &Path, device: &Device) -> Result<Tensor<f32>> {
    Ok(TensorFile::open(path)?.up_to_batch()?.upload(device, DType::F32)?.typed()?)
}

/// Creates a row-major output tensor to accumulate into, filled from `path` or else with zeros.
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
    row_major(file.upload(device, dtype)?)
}
