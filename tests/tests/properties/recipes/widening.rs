//! From scaled matrices to bf16.

use tilewright::recipe::{BlockScaling, Copies, Quantizer, Recipe, Scaled, Scales};
use tilewright::{DType, Device, Result, bf16, e4m3};

use super::fixtures::{ROLES, assert_same, bits, noise, upload};

#[track_caller]
fn assert_widens(scaled: &Scaled) {
    let of_tensor = f64::from(bits(scaled).unwrap().tensor_scale.map_or(1.0, f32::from_bits));
    let canonical = |value: bf16| if value.to_f32().is_nan() { u16::MAX } else { value.to_bits() };
    let rounded = |value: f64| canonical(bf16::from_f32((value / of_tensor) as f32));
    let expected: Vec<u16> = scaled.to_f64().unwrap().into_iter().map(rounded).collect();
    for portable in [false, true] {
        let wide = scaled.widen(portable).unwrap();
        assert_eq!(wide.shape(), scaled.shape());
        let found: Vec<u16> = wide.to_vec().unwrap().into_iter().map(canonical).collect();
        assert_same(&found, &expected, &format!("widening of {scaled:?}"));
    }
}

#[test]
fn every_recipes_copies_widen_to_what_they_stand_for() -> Result<()> {
    let device = Device::best()?;
    for (seed, shape) in [&[2, 37, 267][..], &[133, 21], &[0, 4], &[1, 1]].into_iter().enumerate() {
        let x = upload(&device, DType::BF16, &noise(shape.iter().product(), seed as u32), shape)?;
        for recipe in Recipe::ALL.into_iter().chain([BlockScaling::new().power_of_two(false).into()]) {
            let quantized = Quantizer::new(&device, recipe, ROLES[(seed + 2) % 3])?.quantize(&x, Copies::Both)?;
            assert_widens(quantized.rowwise().unwrap());
            assert_widens(quantized.columnwise().unwrap());
        }
    }
    Ok(())
}

#[test]
fn every_code_widens_under_every_scale() -> Result<()> {
    let (device, bytes) = (Device::best()?, (0..=u8::MAX).collect::<Vec<u8>>());
    let each_row = device.upload(&bytes, [256])?.as_strided([256, 8], [1, 0], 0)?;
    for dtype in [DType::E4M3, DType::E5M2] {
        let data = device.upload_bytes(dtype, &bytes, [256])?.as_strided([256, 256], [0, 1], 0)?;
        assert_widens(&Scaled::new(&data, Scales::Mx(each_row.clone()))?);
    }
    let data = device.upload(&bytes, [256])?.as_strided([256, 256], [0, 1], 0)?;
    let blocks = device.upload_bytes(DType::E4M3, &bytes, [256])?.typed::<e4m3>()?.as_strided([256, 32], [1, 0], 0)?;
    assert_widens(&Scaled::new(&data, Scales::Nv { blocks, tensor: device.upload(&[0.25], [1])? })?);
    Ok(())
}

#[test]
fn data_from_elsewhere_may_have_any_strides() -> Result<()> {
    let (device, bytes) = (Device::best()?, (0..150).collect::<Vec<u8>>());
    let data = device.upload_bytes(DType::E4M3, &bytes, [50, 3])?.t();
    assert_widens(&Scaled::new(&data, Scales::Mx(device.upload(&[120, 121, 122, 123, 124, 125], [3, 2])?))?);
    let blocks = device.upload(&[1.0, 2.5, 7.0].map(e4m3::from_f32), [3, 1])?;
    let scales = Scales::Nv { blocks, tensor: device.upload(&[1.0], [1])? };
    assert_widens(&Scaled::new(&device.upload(&bytes[100..121], [3, 7])?, scales)?);
    Ok(())
}
