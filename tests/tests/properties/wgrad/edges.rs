//! Faults that other libraries have had, empty tensors, and the numerical contract.

use tilewright::reference::WgradCheck;
use tilewright::{
    ConvWgrad, Convolution, DType, Device, DeviceDescription, Float, ImageLayout, Result, Tensor, bf16, e4m3, e5m2, f16,
};

use super::fixtures::{LAYOUTS, assert_exact, same_3x3, shapes};
use crate::fixtures::{filled, integers, is_full_size, small_device};

/// Asserts that with ones for x and dy, each tap of a 3x3 filter counts the pixels that it meets.
fn assert_counts<T: Float>(device: &Device, convolution: Convolution, nhwc: [usize; 4], met: [usize; 3]) -> Result<()> {
    let [x, dy] = shapes(convolution, nhwc, nhwc[3]).map(|shape| filled::<T>(device, shape, 1.0));
    let shape = convolution.gradient_shape(x.shape(), dy.shape())?;
    let dw = filled::<f32>(device, shape, f32::NAN);
    ConvWgrad::new(&x, &dy, convolution).run_into(&dw)?;
    for (line, values) in dw.to_vec()?.chunks(shape[3]).enumerate() {
        let expected = (nhwc[0] * met[line / 3 % 3] * met[line % 3]) as f32;
        assert!(values.iter().all(|&value| value == expected), "{convolution}, line {line}: {values:?}");
    }
    Ok(())
}

#[test]
fn a_resnet_layer_of_ones_counts_its_pixels() -> Result<()> {
    let device = small_device()?;
    let is_full = is_full_size(&device, "a batch of 1, not 64, at 56x56x64, and only NHWC");
    let nhwc = [if is_full { 64 } else { 1 }, 56, 56, 64];
    for layout in &LAYOUTS[..if is_full { 3 } else { 1 }] {
        assert_counts::<e4m3>(&device, same_3x3().layout(*layout), nhwc, [55, 56, 55])?;
        assert_counts::<f16>(&device, same_3x3().layout(*layout), nhwc, [55, 56, 55])?;
    }
    Ok(())
}

#[test]
fn a_strided_layer_in_32_groups_counts_its_pixels() -> Result<()> {
    let device = small_device()?;
    let images = if is_full_size(&device, "a batch of 1, not 100, at 14x14x2048") { 100 } else { 1 };
    assert_counts::<f16>(&device, same_3x3().stride([2, 2]).groups(32), [images, 14, 14, 2048], [6, 7, 7])
}

#[test]
fn the_model_sees_no_cliff_in_fp8_or_in_groups() -> Result<()> {
    let us = |dtype, convolution: Convolution, nhwc: [usize; 4]| -> Result<f64> {
        let [x, dy] = shapes(convolution, nhwc, nhwc[3]).map(|shape| Tensor::placeholder(dtype, shape).unwrap());
        let dw = Tensor::placeholder(DType::F32, convolution.gradient_shape(x.shape(), dy.shape())?)?;
        Ok(ConvWgrad::new(&x, &dy, convolution).explain_for(&dw, &DeviceDescription::h100())?.candidates[0].modelled_us)
    };
    for layout in LAYOUTS {
        let [narrow, wide] =
            [DType::E4M3, DType::F16].map(|dtype| us(dtype, same_3x3().layout(layout), [64, 56, 56, 64]));
        assert!(narrow? <= wide?, "{layout}");
    }
    let [grouped, dense] =
        [32, 1].map(|groups| us(DType::F16, same_3x3().stride([2, 2]).groups(groups), [100, 14, 14, 2048]));
    assert!(grouped? < dense? / 4.0);
    Ok(())
}

#[test]
fn a_split_sum_starts_from_zero_each_time() -> Result<()> {
    let device = Device::best()?;
    let (x, dw) = (filled::<f16>(&device, [4, 8, 8, 16], 1.0), filled::<f32>(&device, [16, 1, 1, 16], f32::NAN));
    for parts in [2, 4] {
        let wgrad = ConvWgrad::new(&x, &x, Convolution::new([1, 1])).split(parts);
        let plan = wgrad.plan(&dw)?;
        assert!((2..=parts).contains(&plan.split()), "{} parts", plan.split());
        for _ in 0..2 {
            wgrad.launch(&plan, &dw)?;
            assert_eq!(dw.to_vec()?, [256.0; 256]);
        }
    }
    Ok(())
}

#[test]
fn an_empty_batch_gives_zeros_or_leaves_what_it_adds_to() -> Result<()> {
    let device = small_device()?;
    for convolution in LAYOUTS.map(|layout| same_3x3().layout(layout)) {
        let [x, dy] = shapes(convolution, [0, 5, 5, 3], 7).map(|shape| filled::<bf16>(&device, shape, 1.0));
        for (before, accumulates, after) in [(f32::NAN, false, 0.0), (2.5, true, 2.5)] {
            let dw = filled::<bf16>(&device, [7, 3, 3, 3], before);
            ConvWgrad::new(&x, &dy, convolution).add_to_output(accumulates).run_into(&dw)?;
            assert_eq!(dw.to_f64()?, [after; 189]);
        }
    }
    Ok(())
}

#[test]
fn no_channels_or_no_filters_give_an_empty_gradient() -> Result<()> {
    let device = small_device()?;
    for (channels, filters) in [(0, 4), (4, 0), (0, 0)] {
        let [x, dy] = shapes(same_3x3(), [2, 5, 5, channels], filters).map(|shape| filled::<f16>(&device, shape, 1.0));
        assert_eq!(ConvWgrad::new(&x, &dy, same_3x3()).run::<f32>()?.shape(), [filters, 3, 3, channels]);
    }
    Ok(())
}

#[test]
fn an_image_that_is_all_padding_gives_zeros() -> Result<()> {
    let (device, convolution) = (small_device()?, Convolution::new([3, 3]).padding([2, 2]));
    let [x, dy] = shapes(convolution, [2, 0, 4, 16], 16).map(|shape| filled::<f16>(&device, shape, 1.0));
    let dw = filled::<f32>(&device, [16, 3, 3, 16], f32::NAN);
    ConvWgrad::new(&x, &dy, convolution).run_into(&dw)?;
    assert_eq!(dw.to_vec()?, [0.0; 2304]);
    Ok(())
}

#[test]
fn x_may_be_dy_and_an_8_bit_pair_may_be_mixed_either_way() -> Result<()> {
    let (device, shape) = (small_device()?, [2, 5, 6, 16]);
    let (narrow, wide) = (integers::<e4m3>(&device, shape, 0).erase(), integers::<e5m2>(&device, shape, 1).erase());
    for (x, dy) in [(&narrow, &narrow), (&narrow, &wide), (&wide, &narrow), (&wide, &wide)] {
        for wgrad in [false, true].map(|portable| ConvWgrad::new(x, dy, same_3x3()).portable(portable)) {
            assert_exact(wgrad, &wgrad.run::<f32>()?);
        }
    }
    Ok(())
}

/// With ones elsewhere, `poison` is in the last pixel of x's first channel. Only the last tap of the filter covers it.
fn assert_confined<T: Float>(device: &Device, convolution: Convolution, portable: bool, poison: f32) -> Result<()> {
    let (nhwc @ [images, side, _, channels], filters) = ([3, 13, 13, 4], 5);
    let [x_shape, dy_shape] = shapes(convolution, nhwc, filters);
    let (x, dy) = (filled::<T>(device, x_shape, 1.0), filled::<T>(device, dy_shape, 1.0));
    let at = convolution.layout.arrange([images - 1, side - 1, side - 1, 0]);
    let offset = at.iter().zip(x.strides()).map(|(index, stride)| index * stride).sum();
    x.as_strided([1], [1], offset)?.write(&[T::from_f32(poison)])?;
    let dw = filled::<f32>(device, [filters, 3, 3, channels], 7.0);
    ConvWgrad::new(&x, &dy, convolution).portable(portable).add_to_output(true).run_into(&dw)?;
    for (index, found) in dw.to_vec()?.into_iter().enumerate() {
        let is_covered = index % (9 * channels) == 8 * channels;
        let expected = if is_covered { poison } else { 7.0 + (dy.len() / filters) as f32 };
        assert!(found == expected || found.is_nan() && expected.is_nan(), "{convolution}: {found} at {index}");
    }
    Ok(())
}

#[test]
fn a_nan_or_an_infinity_in_x_reaches_only_the_taps_that_cover_it() -> Result<()> {
    let device = small_device()?;
    for layout in LAYOUTS {
        let convolution = Convolution::new([3, 3]).layout(layout);
        assert_confined::<f16>(&device, convolution, false, f32::INFINITY)?;
        assert_confined::<bf16>(&device, convolution.stride([2, 2]), false, f32::NEG_INFINITY)?;
        assert_confined::<e4m3>(&device, convolution.dilation([2, 1]), false, f32::NAN)?;
        assert_confined::<e5m2>(&device, convolution, true, f32::NAN)?;
        assert_confined::<f32>(&device, convolution, true, f32::NAN)?;
    }
    Ok(())
}

#[test]
fn f32_keeps_all_of_its_bits_unless_tf32_is_asked_for() -> Result<()> {
    let device = small_device()?;
    let (x, dy) = (filled::<f32>(&device, [1, 1, 1, 4], 2049.0), filled::<f32>(&device, [1, 1, 1, 4], 1.0));
    assert_eq!(ConvWgrad::new(&x, &dy, Convolution::new([1, 1])).run::<f32>()?.to_vec()?, [2049.0; 16]);
    Ok(())
}

/// Normal e4m3 values without their signs, so that every cut of a sum errs the same way.
fn one_signed(device: &Device, shape: [usize; 4]) -> Result<Tensor> {
    let count = shape.iter().product::<usize>();
    // The simulator is slow to draw them, so a prime number of them repeats.
    let drawn = device.random(DType::E4M3, [count.min(16_381)], count as u64)?.to_bytes()?;
    let bytes: Vec<_> = drawn.iter().cycle().take(count).map(|byte| byte & 0x7F).collect();
    device.upload_bytes(DType::E4M3, &bytes, shape)
}

#[test]
fn promoted_sums_of_one_sign_stay_within_a_thousandth_however_long() -> Result<()> {
    let device = small_device()?;
    let longest = if is_full_size(&device, "a sum of 6,272 pixels, not 200,704") { 56 } else { 7 };
    let images = if longest == 56 { 64 } else { 128 };
    for (layout, side) in [(ImageLayout::Nhwc, 2), (ImageLayout::Nhwc, longest), (ImageLayout::Chwn, longest)] {
        let convolution = same_3x3().layout(layout);
        let [x, dy] = shapes(convolution, [images, side, side, 16], 32).map(|shape| one_signed(&device, shape));
        let (x, dy) = (x?, dy?);
        // One part is the longest sum that a block can be given.
        let wgrad = ConvWgrad::new(&x, &dy, convolution).split(1);
        let dw = wgrad.run::<f32>()?;
        let report = WgradCheck::of(&wgrad, &dw)?.check(&dw)?;
        assert!(report.passed && report.rms_relative_error <= 1e-3, "{convolution} at {side}x{side}: {report}");
    }
    Ok(())
}

#[test]
fn images_beyond_2_to_the_31_elements_are_all_read() -> Result<()> {
    let device = small_device()?;
    let apart = if is_full_size(&device, "images 2^16 elements apart, not 2^31") { 1 << 31 } else { 1 << 16 };
    let (shape, memory) = ([3, 4, 4, 16], device.zeros::<e4m3>([2 * apart + 300])?);
    // An odd offset makes it go through a copy.
    for offset in [0, 1] {
        let x = memory.as_strided(shape, [apart, 64, 16, 1], offset)?;
        x.write(&integers::<e4m3>(&device, shape, offset).to_vec()?)?;
        let (dw, dense) = (ConvWgrad::new(&x, &x, same_3x3()).run::<f32>()?, integers::<e4m3>(&device, shape, offset));
        assert_exact(ConvWgrad::new(&dense, &dense, same_3x3()), &dw);
    }
    Ok(())
}
