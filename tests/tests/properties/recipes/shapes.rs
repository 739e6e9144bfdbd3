//! Every recipe, role, type, setting and layout against the reference.

use tilewright::recipe::{
    BlockScaling, Copies, CurrentScaling, Fp8Format, Mxfp8Scaling, Nvfp4Scaling, Quantizer, Recipe, Role, Scales,
};
use tilewright::{DType, Device, Result};

use super::fixtures::{INPUTS, ROLES, assert_matches, check, noise, recipe, upload};
use super::reference::Call;
use crate::fixtures::is_full_size;

fn every_kernel_matches(portable: bool) -> Result<()> {
    let device = Device::best()?;
    for (seed, dtype) in INPUTS.into_iter().enumerate() {
        let x = upload(&device, dtype, &noise(131 * 136, seed as u32), &[131, 136])?;
        for (index, recipe) in Recipe::ALL.into_iter().enumerate() {
            // Roles take the same paths in every type, so only the first meets them all.
            let roles = if seed == 0 { &ROLES[..] } else { &ROLES[(seed + index) % 3..][..1] };
            roles.iter().for_each(|&role| check(recipe, role, &x, Copies::Both, portable));
        }
    }
    Ok(())
}

#[test]
fn every_recipe_role_and_type_matches_the_reference() -> Result<()> {
    every_kernel_matches(false)
}

#[test]
fn the_portable_kernels_match_the_reference() -> Result<()> {
    every_kernel_matches(true)
}

#[test]
fn every_setting_matches_the_reference() -> Result<()> {
    let x = upload(&Device::best()?, DType::BF16, &noise(37 * 120, 3), &[37, 120])?;
    let settings: [(Recipe, Role); 10] = [
        (CurrentScaling::new().power_of_two(true).into(), Role::Input),
        (CurrentScaling::new().epsilon(1000.0).format(Fp8Format::E4m3).into(), Role::Gradient),
        (BlockScaling::new().power_of_two(false).epsilon(4.0).into(), Role::Input),
        (BlockScaling::new().squares(None).power_of_two(false).into(), Role::Weight),
        (BlockScaling::new().squares(Some(Role::Gradient)).format(Fp8Format::Hybrid).into(), Role::Gradient),
        (Mxfp8Scaling::new().format(Fp8Format::Hybrid).into(), Role::Gradient),
        (Nvfp4Scaling::new().hadamard(false).into(), Role::Gradient),
        (Nvfp4Scaling::new().stochastic_rounding(false).into(), Role::Gradient),
        (Nvfp4Scaling::new().square_weights(false).into(), Role::Weight),
        (Nvfp4Scaling::new().seed(0x0123_4567_89AB_CDEF).into(), Role::Gradient),
    ];
    settings.into_iter().for_each(|(recipe, role)| check(recipe, role, &x, Copies::Both, false));
    Ok(())
}

#[test]
fn empty_tiny_prime_and_batched_shapes_match_the_reference() -> Result<()> {
    let device = Device::best()?;
    let shapes: [&[usize]; 10] =
        [&[0, 0], &[0, 5], &[7, 0], &[0, 3, 4], &[1, 1], &[1, 257], &[131, 1], &[17, 33], &[3, 5, 40], &[9, 2, 3]];
    for (seed, shape) in shapes.into_iter().enumerate() {
        let x = upload(&device, INPUTS[seed % 3], &noise(shape.iter().product(), seed as u32), shape)?;
        for (index, recipe) in Recipe::ALL.into_iter().enumerate() {
            let copies = [Copies::Both, Copies::Columnwise, Copies::Both, Copies::Rowwise][(seed + index) % 4];
            check(recipe, ROLES[(seed / 3 + index) % 3], &x, copies, false);
        }
    }
    Ok(())
}

#[test]
fn any_strides_match_the_reference_and_nothing_between_is_read() -> Result<()> {
    let device = Device::best()?;
    let views: [(&[usize], &[usize], usize); 8] = [
        (&[21, 35], &[48, 1], 8),
        (&[21, 35], &[48, 1], 1),
        (&[21, 35], &[37, 1], 0),
        (&[35, 21], &[1, 40], 0),
        (&[21, 35], &[80, 2], 0),
        (&[21, 35], &[0, 1], 0),
        (&[2, 21, 35], &[0, 1, 0], 3),
        (&[2, 19, 13], &[24, 1, 56], 0),
    ];
    for (seed, (shape, strides, offset)) in views.into_iter().enumerate() {
        let (mut memory, values) = (vec![f32::NAN; 2000], noise(2000, seed as u32));
        for index in 0..shape.iter().product() {
            let digit = |axis: usize| index / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            let at = offset + (0..shape.len()).map(|axis| digit(axis) * strides[axis]).sum::<usize>();
            memory[at] = values[at];
        }
        let x = upload(&device, INPUTS[seed % 3], &memory, &[2000])?.as_strided(shape, strides, offset)?;
        for (index, recipe) in Recipe::ALL.into_iter().enumerate() {
            check(recipe, ROLES[(seed + index + 1) % 3], &x, Copies::Both, false);
        }
    }
    Ok(())
}

#[test]
fn many_bands_of_tiles_match_the_reference() -> Result<()> {
    let device = Device::best()?;
    let shape = if is_full_size(&device, "15 ragged tiles for 330") { [3, 1291, 1208] } else { [5, 259, 8] };
    let x = upload(&device, DType::BF16, &noise(shape.iter().product(), 5), &shape)?;
    std::thread::scope(|scope| {
        for (recipe, role) in Recipe::ALL.into_iter().zip([0, 2, 1, 0, 2]) {
            let x = &x;
            scope.spawn(move || check(recipe, ROLES[role], x, Copies::Both, false));
        }
    });
    Ok(())
}

#[test]
fn a_call_forgets_the_largest_magnitude_of_the_last() -> Result<()> {
    let device = Device::best()?;
    for recipe in ["current", "nvfp4"].map(recipe) {
        let quantizer = Quantizer::new(&device, recipe, Role::Gradient)?.on(&device.new_stream()?);
        let quantized = quantizer.allocate(&[20, 24], Copies::Both)?;
        for number in 0..4 {
            let values: Vec<f32> = noise(480, 6).into_iter().map(|value| value / 3f32.powi(number as i32)).collect();
            let x = upload(&device, DType::BF16, &values, &[20, 24])?;
            quantizer.quantize_into(&x, &quantized)?;
            assert_matches(Call { number, ..Call::first(recipe, Role::Gradient) }, &x, &quantized);
        }
    }
    Ok(())
}

#[test]
fn rows_are_pitched_for_the_products_and_block_scales_lie_as_in_transformer_engine() -> Result<()> {
    let quantizer = Quantizer::new(&Device::best()?, recipe("block"), Role::Input)?;
    let quantized = quantizer.allocate(&[21, 300], Copies::Both)?;
    let (rowwise, columnwise) = (quantized.rowwise().unwrap(), quantized.columnwise().unwrap());
    assert_eq!([rowwise.data().strides(), columnwise.data().strides()], [[384, 1], [32, 1]]);
    let Scales::Lines(scales) = rowwise.scales() else { panic!("{rowwise:?}") };
    assert_eq!([scales.shape(), scales.strides()], [[21, 3], [1, 24]]);
    Ok(())
}
