//! Values worked out from Transformer Engine's rules.

use tilewright::recipe::{BlockScaling, Copies, CurrentScaling, Pass, Quantizer, Recipe, Role};
use tilewright::{Accumulation, DType, Device, Result};

use super::fixtures::{bits, quantize_row, recipe, upload};
use super::reference::philox;

#[test]
fn the_defaults_are_transformer_engines() {
    assert_eq!(Recipe::ALL.map(|recipe| recipe.to_string()), ["delayed", "current", "block", "mxfp8", "nvfp4"]);
    assert_eq!(Recipe::ALL.map(|it| recipe(it.name())), Recipe::ALL);
    let of = |role| Recipe::ALL.map(|recipe| recipe.dtype(role));
    assert_eq!(of(Role::Gradient), [DType::E5M2, DType::E5M2, DType::E4M3, DType::E4M3, DType::U8]);
    assert_eq!(of(Role::Input), [DType::E4M3, DType::E4M3, DType::E4M3, DType::E4M3, DType::U8]);
    let is_fast = |pass| Recipe::ALL.map(|recipe| recipe.accumulation(pass) == Accumulation::Fast);
    assert_eq!(Pass::ALL.map(is_fast), [[true, true, false, false, false], [false; 5], [false; 5]]);
    assert_eq!(Recipe::ALL.map(Recipe::is_emulated), [false, false, false, true, true]);
    assert!(matches!(Recipe::ALL[0], Recipe::Delayed(it) if (it.margin, it.history_len) == (0, 1024)));
}

#[test]
fn a_current_scale_takes_the_largest_magnitude_to_the_largest_code() -> Result<()> {
    let plain = CurrentScaling::new();
    for (settings, role, amax, scale) in [
        (plain, Role::Input, -3.0, 448.0 / 3.0),
        (plain, Role::Gradient, 2.0, 28_672.0),
        (plain.power_of_two(true), Role::Input, 3.0, 128.0),
        (plain.epsilon(4.0), Role::Input, 3.0, 112.0),
        (plain, Role::Input, 1e-40, f32::MAX),
        (plain, Role::Input, 0.0, 1.0),
        (plain, Role::Input, f32::INFINITY, 1.0),
        (plain.epsilon(4.0), Role::Input, f32::NAN, 1.0),
    ] {
        let found = bits(&quantize_row(settings, role, DType::F32, &[0.0, amax])?)?.tensor_scale;
        assert_eq!(found.map(f32::from_bits), Some(1.0 / scale), "{settings:?} at {amax}");
    }
    Ok(())
}

#[test]
fn a_block_scale_is_a_power_of_two_unless_asked_and_is_capped_by_the_input_type() -> Result<()> {
    let scales = |settings: BlockScaling, dtype| -> Result<Vec<f32>> {
        let values = [1.0, 3.0, 2f32.powi(-126)].map(|amax| [amax; 128]).concat();
        Ok(bits(&quantize_row(settings, Role::Input, dtype, &values)?)?
            .block_scales
            .into_iter()
            .map(f32::from_bits)
            .collect())
    };
    let exact = BlockScaling::new().power_of_two(false);
    assert_eq!(scales(BlockScaling::new(), DType::BF16)?, [256.0, 128.0, 2f32.powi(127)].map(f32::recip));
    assert_eq!(scales(exact, DType::BF16)?, [448.0, 448.0 / 3.0, f32::from_bits(0x7F7F_0000)].map(f32::recip));
    assert_eq!(scales(exact, DType::F32)?[2], f32::MAX.recip());
    Ok(())
}

#[test]
fn an_mxfp8_exponent_rounds_up() -> Result<()> {
    for (amax, exponent, element) in
        [(1.0, 119, 256.0), (1.75, 119, 448.0), (1.875, 120, 240.0), (448.0, 127, 448.0), (480.0, 128, 240.0)]
    {
        let copy = quantize_row(recipe("mxfp8"), Role::Input, DType::BF16, &[amax])?;
        assert_eq!((bits(&copy)?.block_scales, copy.data().to_f64()?), (vec![exponent], vec![element]));
        assert_eq!(copy.to_f64()?, [f64::from(amax)]);
    }
    let specials = [0.0, f32::INFINITY, f32::NAN].map(|amax| [amax; 32]).concat();
    assert_eq!(bits(&quantize_row(recipe("mxfp8"), Role::Input, DType::F32, &specials)?)?.block_scales, [0, 254, 255]);
    Ok(())
}

#[test]
fn nvfp4_scales_twice_and_packs_even_columns_low() -> Result<()> {
    let values = [&[5.0, -2.0, 1.0, 0.3][..], &[0.0; 12], &[12.0]].concat();
    let copy = quantize_row(recipe("nvfp4"), Role::Input, DType::F32, &values)?;
    let found = bits(&copy)?;
    assert_eq!((found.tensor_scale, &found.block_scales[..]), (Some(224f32.recip().to_bits()), &[0x74, 0x7E][..]));
    assert_eq!(copy.data().to_bytes()?, [0xC7, 0x12, 0, 0, 0, 0, 0, 0, 0x07]);
    assert_eq!(copy.to_f64()?[..4], [6.0, -2.0, 1.0, 0.5].map(|it| it * 192.0 * f64::from(224f32.recip())));
    Ok(())
}

#[test]
fn e2m1_ties_go_to_the_even_code_and_their_neighbours_do_not() -> Result<()> {
    // 2688 makes the tensor's scale 1, and 6 the block's.
    for (below, tie) in [0.25f32, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0].into_iter().enumerate() {
        let values = [&[tie.next_down(), tie, tie.next_up(), -tie][..], &[6.0; 12], &[2688.0]].concat();
        let (below, codes) =
            (below as u8, bits(&quantize_row(recipe("nvfp4"), Role::Input, DType::F32, &values)?)?.codes);
        assert_eq!(codes[..4], [below, below + below % 2, below + 1, below + below % 2 + 8], "{tie}");
    }
    Ok(())
}

#[test]
fn the_transform_of_the_identity_is_the_signed_hadamard_matrix() -> Result<()> {
    let device = Device::best()?;
    let identity: Vec<f32> = (0..256).map(|index| f32::from(index % 17 == 0)).collect();
    let x = upload(&device, DType::BF16, &identity, &[16, 16])?;
    let quantized = Quantizer::new(&device, recipe("nvfp4"), Role::Input)?.quantize(&x, Copies::Columnwise)?;
    let found = bits(quantized.columnwise().unwrap())?;
    assert_eq!(found.tensor_scale, Some((2688.0f32 * 4.0).recip().to_bits()), "the amax is taken after it");
    for (index, code) in found.codes.into_iter().enumerate() {
        let (i, j) = (index / 16, index % 16);
        assert_eq!(u32::from(code), 7 + ((0xD7E8 >> i) + (i & j).count_ones()) % 2 * 8, "at {i}, {j}");
    }
    Ok(())
}

/// The known answers of Random123, which the kernels meet through the reference.
#[test]
fn the_reference_generator_is_philox() {
    assert_eq!(philox::<10>([0; 4], [0; 2]), [0x6627_E8D5, 0xE169_C58D, 0xBC57_AC4C, 0x9B00_DBD8]);
    assert_eq!(philox::<10>([u32::MAX; 4], [u32::MAX; 2]), [0x408F_276D, 0x41C8_3B0E, 0xA20B_C7C6, 0x6D54_51FD]);
}
