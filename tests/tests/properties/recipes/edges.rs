//! Inputs that have broken other quantisers.

use tilewright::recipe::{Copies, Quantizer, Recipe, Role};
use tilewright::{DType, Device, Result};

use super::fixtures::{INPUTS, ROLES, bits, check, noise, quantize_row, recipe, upload};

#[test]
fn a_block_of_zeros_has_a_finite_scale_and_stays_zero() -> Result<()> {
    for (recipe, role) in Recipe::ALL.into_iter().flat_map(|recipe| ROLES.map(|role| (recipe, role))) {
        for rest in [1.0, 0.0] {
            // An infinite scale, or NaN, would make NaN of a zero.
            let restored = quantize_row(recipe, role, DType::BF16, &[[0.0; 128], [rest; 128]].concat())?.to_f64()?;
            let rounded: Vec<f32> =
                restored.into_iter().map(|value| tilewright::f16::from_f32(value as f32).to_f32()).collect();
            assert_eq!(rounded, [[0.0; 128], [rest; 128]].concat(), "{recipe} of the {role}");
        }
    }
    Ok(())
}

#[test]
fn tiny_mxfp8_blocks_keep_their_values() -> Result<()> {
    let tiny = quantize_row(recipe("mxfp8"), Role::Input, DType::BF16, &[2f32.powi(-120); 32])?;
    assert_eq!((bits(&tiny)?.block_scales, tiny.data().to_f64()?), (vec![0], vec![128.0; 32]));
    assert_eq!(tiny.to_f64()?, [2f64.powi(-120); 32]);
    let larger = quantize_row(recipe("mxfp8"), Role::Input, DType::BF16, &[2.8094e-36])?;
    assert_eq!((bits(&larger)?.block_scales, larger.data().to_f64()?), (vec![1], vec![240.0]));
    Ok(())
}

#[test]
fn a_nan_in_any_position_reaches_its_blocks_scale() -> Result<()> {
    let device = Device::best()?;
    let diagonal: Vec<f32> = (0..32 * 32).map(|index| if index % 33 == 0 { f32::NAN } else { 1.0 }).collect();
    for (dtype, portable) in INPUTS.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        let x = upload(&device, dtype, &diagonal, &[32, 32])?;
        let quantizer = Quantizer::new(&device, recipe("mxfp8"), Role::Input)?.portable(portable);
        let quantized = quantizer.quantize(&x, Copies::Both)?;
        for copy in [quantized.rowwise(), quantized.columnwise()] {
            assert_eq!(bits(copy.unwrap())?.block_scales, [255; 32], "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn no_recipe_turns_nan_or_infinity_into_a_number() -> Result<()> {
    for (recipe, role) in Recipe::ALL.into_iter().flat_map(|recipe| ROLES.map(|role| (recipe, role))) {
        for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let restored =
                quantize_row(recipe, role, DType::BF16, &[&[1.0, odd][..], &[1.0; 38]].concat())?.to_f64()?;
            assert!(restored[1].is_nan() && restored[39].is_finite(), "{recipe} of the {role}: {restored:?}");
        }
    }
    Ok(())
}

#[test]
fn huge_subnormal_and_infinite_values_match_the_reference() -> Result<()> {
    let device = Device::best()?;
    for (factor, first) in [(2f32.powi(122), 0.0), (2f32.powi(-125), 0.0), (1.0, f32::NEG_INFINITY), (1.0, 1e7)] {
        let values: Vec<f32> = [first].into_iter().chain(noise(799, 9)).map(|value| value * factor).collect();
        let x = upload(&device, DType::BF16, &values, &[20, 40])?;
        Recipe::ALL.into_iter().for_each(|recipe| check(recipe, Role::Weight, &x, Copies::Both, false));
    }
    Ok(())
}

#[test]
fn fp8_is_rounded_once_and_ties_go_to_even() -> Result<()> {
    let unscaled = |role, values: [f32; 2]| quantize_row(recipe("current"), role, DType::F32, &values)?.to_f64();
    assert_eq!(unscaled(Role::Gradient, [1.125, 57_344.0])?[0], 1.0);
    assert_eq!(unscaled(Role::Input, [1.062_500_1, 448.0])?[0], 1.125);
    Ok(())
}

#[test]
fn every_16_bit_pattern_is_cast_as_the_reference_casts_it() -> Result<()> {
    let (device, patterns) = (Device::best()?, (0..=u16::MAX).flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    for dtype in [DType::F16, DType::BF16] {
        let x = device.upload_bytes(dtype, &patterns, [512, 128])?;
        // With NaN among them, the scale is 1.
        for (role, portable) in [Role::Input, Role::Gradient].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            check(recipe("delayed"), role, &x, Copies::Rowwise, portable);
        }
        check(recipe("mxfp8"), Role::Input, &x, Copies::Rowwise, false);
        check(recipe("nvfp4"), Role::Input, &x, Copies::Rowwise, false);
    }
    Ok(())
}
