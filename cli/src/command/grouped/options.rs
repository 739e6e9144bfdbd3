//! The epilogue flags of `grouped`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use tilewright::{Activation, DType, Device, GroupedGemm, Tensor};

use crate::epilogue::{ScaleFlags, activations, read_f32, start};
use crate::groups::{Groups, pass};
use tilewright::recipe::Pass;

#[derive(clap::Args)]
#[command(next_help_heading = "activation(scales * A B + bias + C), where A and B are X and W, DY and W, or DY and X")]
pub struct Flags {
    #[command(flatten)]
    pub scales: ScaleFlags,
    /// Add a bias to each column: [G,N] for one per group, or [N] for one shared by all. Not in wgrad
    #[arg(long, value_name = "TENSOR")]
    bias: Option<PathBuf>,
    /// Apply this activation function
    #[arg(long, value_parser = activations())]
    activation: Option<Activation>,
    /// In wgrad, add to this existing gradient, C[G,N,K]
    #[arg(long, value_name = "TENSOR")]
    c: Option<PathBuf>,
    /// In wgrad, write the bias gradient [G,N], the sum of each group's rows of DY, to this file
    #[arg(long, value_name = "FILE")]
    pub bias_gradient: Option<PathBuf>,
    /// Add the bias gradient to this existing one, [G,N]
    #[arg(long, value_name = "TENSOR", requires_all = ["c", "bias_gradient"])]
    c_bias: Option<PathBuf>,
}

impl Flags {
    /// Refuses a flag that the pass has no use for.
    pub fn check(&self, pass: Pass) -> Result<()> {
        if pass == Pass::Wgrad {
            ensure!(self.bias.is_none(), "wgrad adds no --bias; --bias-gradient FILE writes the bias's gradient");
        } else {
            ensure!(self.c.is_none(), "--c is for wgrad, not {}", pass.name());
            ensure!(self.bias_gradient.is_none(), "--bias-gradient is for wgrad, not {}", pass.name());
        }
        Ok(())
    }

    /// Creates the output tensor, filled with `--c` or else with zeros. Masked rows keep these zeros.
    pub fn start_result(&self, groups: &Groups, dtype: DType, device: &Device) -> Result<Tensor> {
        let [.., shape] = groups.shapes();
        ensure!(self.c.is_none() || !dtype.is_fp8(), "--c needs an --out-dtype of f32, f16 or bf16, not {dtype}");
        start("--c", self.c.as_deref(), dtype, &shape, device)
    }
}

/// Reshapes the scales of operand 0 or 1 to broadcast along the reduction axis, which their file leaves out.
fn arrange(groups: &Groups, operand: usize, scales: Tensor<f32>) -> Result<Tensor<f32>> {
    let axes = groups.pass.grouped_axes(groups.is_masked)[operand];
    let is_summed_last = axes.ends_with(pass::summed(groups.pass));
    let line = axes.replace(['G', pass::summed(groups.pass)], "");
    // T spans all the groups, so scales along T have no group axis.
    let (count, len, spans_groups) = (groups.sizes.len(), groups.shape(&line)[0], line == "T");
    let (planes, between, along) = match (scales.shape(), scales.strides()) {
        _ if scales.len() == 1 => return Ok(scales),
        (shape, _) if shape == [count, 1, 1] => return Ok(scales),
        (shape, &[along]) if shape == [len] => (1, 0, along),
        (shape, &[along, _]) if spans_groups && shape == [len, 1] => (1, 0, along),
        (shape, &[between, along]) if !spans_groups && shape == [count, len] => (count, between, along),
        (shape, _) => bail!(
            "--{}-scales has shape {shape:?}, but must be [{line}] = [{len}], {}or [G, 1, 1] = [{count}, 1, 1] for one \
             to each group",
            ["row", "col"][operand],
            if spans_groups { String::new() } else { format!("[G, {line}] = [{count}, {len}], ") }
        ),
    };
    let view = scales.as_strided([planes, len, 1], [between, along, 1], 0)?;
    Ok(if is_summed_last { view } else { view.t() })
}

/// The epilogue flags, with their tensors loaded onto the device.
pub struct Options<'a> {
    flags: &'a Flags,
    scales: [Tensor<f32>; 2],
    bias: Option<Tensor<f32>>,
    pub bias_gradient: Option<Tensor<f32>>,
}

impl<'a> Options<'a> {
    pub fn load(
        flags: &'a Flags,
        groups: &Groups,
        stored_scales: &[Option<Tensor<f32>>; 2],
        device: &Device,
    ) -> Result<Self> {
        let start_sums = |_| -> Result<_> {
            Ok(start("--c-bias", flags.c_bias.as_deref(), DType::F32, &groups.shape("GN"), device)?.typed()?)
        };
        Ok(Self {
            flags,
            scales: flags.scales.load(device, stored_scales, |operand, scales| arrange(groups, operand, scales))?,
            bias: flags.bias.as_ref().map(|path| read_f32(path, device)).transpose()?,
            bias_gradient: flags.bias_gradient.as_ref().map(start_sums).transpose()?,
        })
    }

    pub fn apply(&'a self, gemm: GroupedGemm<'a>) -> GroupedGemm<'a> {
        let gemm = gemm.scales(&self.scales[0], &self.scales[1]).add_to_output(self.flags.c.is_some());
        let gemm = self.bias.as_ref().map_or(gemm, |bias| gemm.bias(bias));
        let gemm = self.bias_gradient.as_ref().map_or(gemm, |sums| gemm.bias_gradient(sums));
        self.flags.activation.map_or(gemm, |function| gemm.activation(function))
    }
}
