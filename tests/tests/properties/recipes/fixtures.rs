//! Seeded inputs, and the comparison of a result with the reference.

use tilewright::recipe::{Copies, Quantized, Quantizer, Recipe, Role, Scaled, Scales};
use tilewright::{DType, Device, Result, Tensor, bf16, f16};

use super::reference::{Bits, Call, philox};

pub const INPUTS: [DType; 3] = [DType::BF16, DType::F16, DType::F32];
pub const ROLES: [Role; 3] = [Role::Input, Role::Weight, Role::Gradient];

pub fn recipe(name: &str) -> Recipe {
    name.parse().unwrap()
}

/// Values of both signs, whose sizes change by powers of two from one stretch to the next.
pub fn noise(count: usize, seed: u32) -> Vec<f32> {
    let bits = |index: usize, stream| philox::<10>([index as u32, stream, 0, 0], [seed, 0])[0];
    let value = |index| bits(index, 0) as i32 as f32 * 2f32.powi((bits(index / 23, 1) % 12) as i32 - 38);
    (0..count).map(value).collect()
}

pub fn upload(device: &Device, dtype: DType, values: &[f32], shape: &[usize]) -> Result<Tensor> {
    let rounded = values.iter().copied();
    Ok(match dtype {
        DType::BF16 => device.upload(&rounded.map(bf16::from_f32).collect::<Vec<_>>(), shape)?.erase(),
        DType::F16 => device.upload(&rounded.map(f16::from_f32).collect::<Vec<_>>(), shape)?.erase(),
        _ => device.upload(values, shape)?.erase(),
    })
}

/// The rowwise copy of one row, from a new quantiser.
pub fn quantize_row(recipe: impl Into<Recipe>, role: Role, dtype: DType, values: &[f32]) -> Result<Scaled> {
    let device = Device::best()?;
    let x = upload(&device, dtype, values, &[1, values.len()])?;
    let quantized = Quantizer::new(&device, recipe.into(), role)?.quantize(&x, Copies::Rowwise)?;
    Ok(quantized.rowwise().unwrap().clone())
}

pub fn bits(copy: &Scaled) -> Result<Bits> {
    let singles =
        |scales: &Tensor<f32>| scales.to_vec().map(|all| all.into_iter().map(f32::to_bits).collect::<Vec<_>>());
    let bytes = |scales: &Tensor| scales.to_bytes().map(|all| all.into_iter().map(u32::from).collect());
    let (mut codes, len) = (copy.data().to_bytes()?, *copy.shape().last().unwrap());
    let (block_scales, tensor) = match copy.scales() {
        Scales::Tensor(tensor) => (Vec::new(), Some(tensor)),
        Scales::Lines(scales) | Scales::Squares(scales) => (singles(scales)?, None),
        Scales::Mx(scales) => (bytes(scales.as_any())?, None),
        Scales::Nv { blocks, tensor } => {
            let lines = codes.chunks(len.div_ceil(2).max(1));
            codes = lines.flat_map(|line| (0..len).map(|k| line[k / 2] >> (k % 2 * 4) & 15)).collect();
            (bytes(blocks.as_any())?, Some(tensor))
        }
        other => panic!("{other:?}"),
    };
    Ok(Bits { codes, block_scales, tensor_scale: tensor.map(singles).transpose()?.map(|all| all[0]) })
}

/// Asserts that each copy that was made has the reference's bits.
#[track_caller]
pub fn assert_matches(call: Call, x: &Tensor, quantized: &Quantized) {
    for (copy, x, is_columnwise) in [(quantized.rowwise(), x.clone(), false), (quantized.columnwise(), x.t(), true)] {
        let Some(copy) = copy else { continue };
        let what = format!("{:?} of the {}, columnwise: {is_columnwise}, from {x:?}", call.recipe, call.role);
        let (mut shape, last) = (x.shape().to_vec(), x.shape().len() - 1);
        let extents = [if last == 2 { shape[0] } else { 1 }, shape[last - 1], shape[last]];
        shape[last] = shape[last].next_multiple_of(if call.transforms(is_columnwise) { 16 } else { 1 });
        assert_eq!((copy.shape(), copy.is_transformed()), (shape, call.transforms(is_columnwise)), "{what}");

        let values: Vec<f32> = x.to_f64().unwrap().into_iter().map(|value| value as f32).collect();
        let (found, expected) = (bits(copy).unwrap(), call.quantize(&values, extents, x.dtype(), is_columnwise));
        assert_eq!(found.tensor_scale, expected.tensor_scale, "the tensor's scale: {what}");
        assert_same(&found.block_scales, &expected.block_scales, &format!("scales: {what}"));
        // The sign of a sum that is exactly zero depends on how the transform's negations are grouped.
        let unsigned = |codes: Vec<u8>| -> Vec<u8> {
            codes.into_iter().map(|code| if copy.is_transformed() && code == 8 { 0 } else { code }).collect()
        };
        assert_same(&unsigned(found.codes), &unsigned(expected.codes), &format!("codes: {what}"));
    }
}

#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    if let Some(index) = (0..found.len()).find(|&index| found[index] != expected[index]) {
        panic!("{:x?} for {:x?} at {index} of the {what}", found[index], expected[index]);
    }
}

/// Quantises with a new quantiser, and compares.
#[track_caller]
pub fn check(recipe: Recipe, role: Role, x: &Tensor, copies: Copies, portable: bool) {
    let quantized = Quantizer::new(x.device(), recipe, role).unwrap().portable(portable).quantize(x, copies).unwrap();
    let made = (quantized.rowwise().is_some(), quantized.columnwise().is_some());
    assert_eq!(made, (copies != Copies::Columnwise, copies != Copies::Rowwise));
    assert_matches(Call::first(recipe, role), x, &quantized);
}
