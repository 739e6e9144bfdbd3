//! `--recipe`: operands are quantised with scales, as a training step does it.

use anyhow::{Result, ensure};
use tilewright::recipe::{Copies, Factors, Pass, Quantizer, Recipe, Role, Route, Scaled};
use tilewright::{DType, GroupAxis, Tensor};

use crate::precision::Precision;
use crate::tensor_file::row_major;

/// The recipe of `--recipe`, if given, after checking that it can quantise the operands' type.
pub fn of(precision: Precision) -> Result<Option<Recipe>> {
    let is_wide = !precision.inputs[0].is_fp8() && !precision.is_tf32();
    ensure!(is_wide || precision.recipe.is_none(), "--recipe quantises f32, f16 or bf16, not {}", precision.names()[0]);
    Ok(precision.recipe)
}

/// Quantises `tensor`, and returns the copy whose last axis is the reduction axis.
fn quantize(recipe: Recipe, tensor: &Tensor, role: Role, copies: Copies) -> Result<Scaled> {
    let quantized = Quantizer::new(tensor.device(), recipe, role)?.quantize(tensor, copies)?;
    Ok(quantized.rowwise().or(quantized.columnwise()).expect("one copy was asked for").clone())
}

/// Quantises the pass's operands (x and W, dy and W, or dy and x), which have the axis order of a linear layer.
pub fn factors(
    recipe: Recipe,
    pass: Pass,
    operands: [&Tensor; 2],
    groups: Option<GroupAxis>,
    portable: bool,
) -> Result<Factors> {
    let (roles, by_columns) = match pass {
        Pass::Fprop => ([Role::Input, Role::Weight], [false, false]),
        Pass::Dgrad => ([Role::Gradient, Role::Weight], [false, true]),
        Pass::Wgrad => ([Role::Gradient, Role::Input], [true, true]),
    };
    let copies = by_columns.map(|by_columns| if by_columns { Copies::Columnwise } else { Copies::Rowwise });
    let [a, b] = [0, 1].map(|at| quantize(recipe, operands[at], roles[at], copies[at]));
    let both = [&a?, &b?];
    let factors = Factors::new(both, Route::of(both, groups, portable), &operands[0].device().stream())?;
    Ok((0..2).filter(|&at| by_columns[at]).fold(factors, Factors::transposed))
}

/// Quantises a convolution's x or dy to fp8, and returns it with its per-tensor scale.
pub fn images(recipe: Recipe, tensor: &Tensor, role: Role) -> Result<(Tensor, Tensor<f32>)> {
    let (device, shape) = (tensor.device(), tensor.shape());
    let has_one_scale = matches!(recipe, Recipe::Delayed(_) | Recipe::Current(_));
    ensure!(
        has_one_scale,
        "a convolution has one scale for each tensor, so its --recipe is delayed or current, not {recipe}"
    );
    let dense = row_major(tensor.clone())?;
    let scaled = quantize(recipe, &dense.reshape([shape[..3].iter().product(), shape[3]])?, role, Copies::Rowwise)?;
    let Factors { operands: [data, _], scales, .. } = Factors::new([&scaled, &scaled], Route::Fp8, &device.stream())?;
    let ([scale, _], pitch) = (scales.expect("the recipe has one scale"), data.strides()[0]);
    Ok((data.as_strided(shape, [shape[1] * shape[2] * pitch, shape[2] * pitch, pitch, 1], 0)?, scale))
}

pub fn describe(recipe: Recipe, is_emulated: bool, is_checked: bool) -> String {
    let how = match recipe {
        _ if is_emulated => format!("emulated: widened exactly to {} for the tensor cores", DType::BF16),
        Recipe::Delayed(_) => "with the scales that one earlier step on the same data leaves".to_owned(),
        Recipe::Mxfp8(_) | Recipe::Nvfp4(_) => "with block scales that the tensor cores apply".to_owned(),
        _ => "in fp8".to_owned(),
    };
    format!("{recipe}, {how}{}", if is_checked { "; the check starts from the quantised operands" } else { "" })
}
