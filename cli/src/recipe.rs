//! `--recipe`: operands are quantised with scales, as a training step does it.

use anyhow::{Result, ensure};
use tilewright::recipe::{Copies, Factors, Pass, Quantizer, Recipe, Role, Scaled};
use tilewright::{Accumulation, DType, Tensor};

use crate::precision::Precision;

/// A recipe, in one pass of a linear layer.
#[derive(Clone, Copy)]
pub struct Quantizing {
    pub recipe: Recipe,
    pub pass: Pass,
    pub accumulation: Accumulation,
}

impl Quantizing {
    /// `None` without `--recipe`.
    pub fn of(precision: Precision, pass: Pass) -> Result<Option<Self>> {
        let Some(recipe) = precision.recipe else { return Ok(None) };
        let held = precision.inputs[0];
        ensure!(
            !held.is_fp8() && !precision.is_tf32(),
            "--recipe quantises f32, f16 or bf16, not {}",
            precision.names()[0]
        );
        Ok(Some(Self { recipe, pass, accumulation: recipe.accumulation(pass) }))
    }

    /// Quantises `tensor`, and returns the copy whose last axis is the reduction axis.
    fn quantize(&self, tensor: &Tensor, role: Role, copies: Copies) -> Result<Scaled> {
        let quantized = Quantizer::new(tensor.device(), self.recipe, role)?.quantize(tensor, copies)?;
        Ok(quantized.rowwise().or(quantized.columnwise()).expect("one copy was asked for").clone())
    }

    /// Quantises the pass's operands (x and W, dy and W, or dy and x), which have the axis order of a linear layer.
    pub fn factors(&self, operands: [&Tensor; 2]) -> Result<Factors> {
        let (roles, by_columns) = match self.pass {
            Pass::Fprop => ([Role::Input, Role::Weight], [false, false]),
            Pass::Dgrad => ([Role::Gradient, Role::Weight], [false, true]),
            Pass::Wgrad => ([Role::Gradient, Role::Input], [true, true]),
        };
        let copies = by_columns.map(|by_columns| if by_columns { Copies::Columnwise } else { Copies::Rowwise });
        let [a, b] = [0, 1].map(|at| self.quantize(operands[at], roles[at], copies[at]));
        let factors = Factors::new([&a?, &b?], &operands[0].device().stream())?;
        Ok((0..2).filter(|&at| by_columns[at]).fold(factors, Factors::transposed))
    }

    /// Quantises a convolution's x or dy to fp8, and returns it with its per-tensor scale.
    pub fn images(&self, tensor: &Tensor, role: Role) -> Result<(Tensor, Tensor<f32>)> {
        let (device, recipe, shape) = (tensor.device(), self.recipe, tensor.shape());
        let has_one_scale = matches!(recipe, Recipe::Delayed(_) | Recipe::Current(_));
        ensure!(
            has_one_scale,
            "a convolution has one scale for each tensor, so its --recipe is delayed or current, not {recipe}"
        );
        let dense = if tensor.is_row_major() {
            tensor.clone()
        } else {
            device.upload_bytes(tensor.dtype(), &tensor.to_bytes()?, shape)?
        };
        let scaled = self.quantize(&dense.reshape([shape[..3].iter().product(), shape[3]])?, role, Copies::Rowwise)?;
        let Factors { operands: [data, _], scales, .. } = Factors::new([&scaled, &scaled], &device.stream())?;
        let ([scale, _], pitch) = (scales.expect("the recipe has one scale"), data.strides()[0]);
        Ok((data.as_strided(shape, [shape[1] * shape[2] * pitch, shape[2] * pitch, pitch, 1], 0)?, scale))
    }
}

pub fn describe(recipe: Recipe, is_checked: bool) -> String {
    let how = match recipe {
        _ if recipe.is_emulated() => format!("emulated: widened exactly to {} for the tensor cores", DType::BF16),
        Recipe::Delayed(_) => "with the scales that one earlier step on the same data leaves".to_owned(),
        _ => "in fp8".to_owned(),
    };
    format!("{recipe}, {how}{}", if is_checked { "; the check starts from the quantised operands" } else { "" })
}
