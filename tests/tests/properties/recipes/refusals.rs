//! Bad settings and arguments.

use tilewright::recipe::{
    BlockScaling, Copies, CurrentScaling, DelayedScaling, Quantizer, Recipe, Role, Scaled, Scales,
};
use tilewright::{Device, Result, bf16, e4m3};

use super::fixtures::recipe;
use crate::fixtures::assert_refused;

#[test]
fn a_bad_name_or_setting_is_named() -> Result<()> {
    let device = Device::best()?;
    let new = |recipe: Recipe| Quantizer::new(&device, recipe, Role::Input);
    assert_refused!("fp8".parse::<Recipe>(), UnknownRecipe, "`fp8`", "mxfp8");
    assert_refused!(new(DelayedScaling::new().history_len(0).into()), BadRecipe, "delayed", "history_len is 0");
    assert_refused!(new(DelayedScaling::new().margin(200).into()), BadRecipe, "margin is 200");
    assert_refused!(new(CurrentScaling::new().epsilon(-1.0).into()), BadRecipe, "current", "epsilon is -1");
    assert_refused!(new(BlockScaling::new().epsilon(f32::NAN).into()), BadRecipe, "epsilon is NaN");
    Ok(())
}

#[test]
fn a_tensor_that_does_not_suit_the_result_is_refused() -> Result<()> {
    let device = Device::best()?;
    let (quantizer, x) = (Quantizer::new(&device, recipe("block"), Role::Input)?, device.zeros::<bf16>([4, 1])?);
    let quantized = quantizer.allocate(&[4, 1], Copies::Both)?;
    assert_refused!(quantizer.allocate(&[4], Copies::Both), InvalidShape, "[R, C] or [G, R, C]", "[4]");
    assert_refused!(quantizer.allocate(&[1 << 31, 0], Copies::Both), TooLarge, "along an axis");
    assert_refused!(quantizer.allocate(&[1 << 30; 3], Copies::Both), OutOfMemory);
    assert_refused!(quantizer.quantize_into(&x.t(), &quantized), BadArgument, "[1, 4]", "[4, 1]");
    assert_refused!(quantizer.quantize_into(&device.zeros::<i32>([4, 1])?, &quantized), BadArgument, "i32", "bf16");
    let of_weights = Quantizer::new(&device, recipe("block"), Role::Weight)?;
    assert_refused!(of_weights.quantize_into(&x, &quantized), BadArgument, "block recipe's weight");
    let Scales::Lines(scales) = quantized.rowwise().unwrap().scales() else { panic!("{quantized:?}") };
    assert_refused!(quantizer.quantize_into(scales, &quantized), Overlap, "x");
    let (other, elsewhere) = (Device::simulator(), Quantizer::new(&Device::simulator(), recipe("block"), Role::Input)?);
    assert_refused!(elsewhere.quantize(&other.zeros::<bf16>([900, 900])?.narrow(0, 899..)?, Copies::Both), WrongDevice);
    Ok(())
}

#[test]
fn scales_that_do_not_suit_the_data_are_refused() -> Result<()> {
    let device = Device::best()?;
    let (data, scales) = (device.zeros::<e4m3>([3, 130])?, device.zeros::<f32>([3, 1])?);
    assert_refused!(Scaled::new(&data, Scales::Lines(scales.clone())), InvalidShape, "1x128", "[3, 2]", "[3, 1]");
    assert_refused!(Scaled::new(&data, Scales::Squares(scales.clone())), InvalidShape, "128x128", "[1, 2]");
    assert_refused!(Scaled::new(&data, Scales::Tensor(scales.clone())), InvalidShape, "one value");
    assert_refused!(Scaled::new(&scales, Scales::Lines(scales.clone())), WrongDType, "f32");
    assert_refused!(Scaled::new(&data.reshape([390])?, Scales::Lines(scales)), InvalidShape, "[390]");
    assert_refused!(Scaled::new(&data, Scales::Tensor(Device::simulator().zeros([1])?)), WrongDevice, "a scale");
    Ok(())
}
