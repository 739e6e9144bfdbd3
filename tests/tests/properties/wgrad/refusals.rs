//! Convolutions that make no sense are typed errors, which give the numbers.

use tilewright::{
    Accumulation, ConvWgrad, Convolution, DType, Device, DeviceDescription, ImageLayout, Result, Tensor, bf16, e4m3,
    wgrad_variants,
};
use tilewright_tests::wgrad::OddWgrad;

use super::fixtures::{LAYOUTS, same_3x3};
use crate::fixtures::{assert_refused, filled};

fn run(convolution: Convolution, x: &[usize], dy: &[usize]) -> Result<Tensor<f32>> {
    let device = Device::best()?;
    ConvWgrad::new(&device.zeros::<bf16>(x)?, &device.zeros::<bf16>(dy)?, convolution).run()
}

#[test]
fn a_wrong_dy_is_told_the_shape_that_it_must_have() {
    let uneven = Convolution::new([3, 2]).stride([2, 3]).dilation([2, 1]).uneven_padding([[0, 1], [2, 0]]);
    for (layout, expected) in LAYOUTS.into_iter().zip(["[2, 4, 5, 7]", "[7, 4, 5, 2]", "[2, 7, 4, 5]"]) {
        for dy in [[3, 4, 5, 7], [2, 5, 5, 7], [2, 4, 4, 7], [2, 5, 4, 7], [2, 0, 0, 7]] {
            let (x, dy) = (layout.arrange([2, 11, 13, 3]), layout.arrange(dy));
            assert_refused!(run(uneven.layout(layout), &x, &dy), InvalidShape, expected, &format!("{dy:?}"));
        }
    }
}

#[test]
fn images_have_four_axes() {
    assert_refused!(run(same_3x3(), &[5, 5, 3], &[1, 5, 5, 4]), InvalidShape, "[5, 5, 3]");
    assert_refused!(run(same_3x3(), &[1, 5, 5, 3], &[25, 4]), InvalidShape, "[25, 4]");
}

#[test]
fn a_filter_must_fit_in_the_padded_image() {
    let run = |convolution| run(convolution, &[1, 5, 5, 3], &[1, 1, 1, 4]);
    assert_refused!(run(Convolution::new([5, 8]).padding([0, 1])), InvalidShape, "8", "7");
    assert_refused!(run(Convolution::new([3, 3]).dilation([3, 2])), InvalidShape, "7", "5");
}

#[test]
fn a_filter_a_stride_a_dilation_and_a_count_of_groups_are_at_least_1() {
    let run = |convolution| run(convolution, &[1, 5, 5, 4], &[1, 5, 5, 4]);
    assert_refused!(run(Convolution::new([0, 1])), InvalidShape, "filter");
    assert_refused!(run(same_3x3().stride([1, 0])), InvalidShape, "stride");
    assert_refused!(run(same_3x3().dilation([0, 1])), InvalidShape, "dilation");
    assert_refused!(run(same_3x3().groups(0)), InvalidShape, "groups");
}

#[test]
fn groups_must_share_channels_and_filters_evenly() {
    assert_refused!(run(same_3x3().groups(4), &[1, 5, 5, 6], &[1, 5, 5, 8]), InvalidShape, "4 groups", "6");
    assert_refused!(run(same_3x3().groups(4), &[1, 5, 5, 8], &[1, 5, 5, 9]), InvalidShape, "4 groups", "9");
}

#[test]
fn the_gradient_and_the_scales_must_have_their_shapes() -> Result<()> {
    let device = Device::best()?;
    let (x, dy) = (device.zeros::<bf16>([1, 5, 5, 4])?, device.zeros::<bf16>([1, 5, 5, 6])?);
    let (wgrad, dw) = (ConvWgrad::new(&x, &dy, same_3x3().groups(2)), filled::<f32>(&device, [6, 2, 3, 3], 5.0));
    assert_refused!(wgrad.run_into(&dw), BadArgument, "[6, 2, 3, 3]", "[6, 3, 3, 2]");
    assert_refused!(wgrad.scale_x(&dw).run::<f32>(), BadArgument, "scale of x", "single value");
    assert_refused!(wgrad.scale_dy(&dw).run::<f32>(), BadArgument, "scale of dy", "single value");
    assert_eq!(dw.to_vec()?, [5.0; 108]);
    Ok(())
}

#[test]
fn types_must_be_those_of_a_variant() -> Result<()> {
    let device = Device::best()?;
    let [single, half, brain, bytes] =
        [DType::F32, DType::F16, DType::BF16, DType::U8].map(|dtype| device.empty(dtype, [1, 4, 4, 8]).unwrap());
    let wgrad = |x, dy| ConvWgrad::new(x, dy, same_3x3());
    assert_refused!(wgrad(&single, &half).run::<f32>(), NoVariant, "f32 x f16");
    assert_refused!(wgrad(&half, &brain).run::<f32>(), NoVariant, "f16 x bf16");
    assert_refused!(wgrad(&bytes, &bytes).run::<f32>(), NoVariant, "u8 x u8");
    assert_refused!(wgrad(&half, &half).run::<u8>(), BadArgument, "dW holds u8");
    assert_refused!(wgrad(&half, &half).run::<e4m3>(), BadArgument, "dW holds e4m3");
    assert_refused!(wgrad(&half, &half).family::<OddWgrad>().run::<f32>(), NoVariant, "OddWgrad");
    Ok(())
}

#[test]
fn a_named_variant_must_exist_and_fit() -> Result<()> {
    let device = Device::best()?;
    let fast = wgrad_variants().iter().find(|variant| variant.accumulation == Accumulation::Fast).unwrap();
    let [x, dy, wide] = [fast.inputs.0, fast.inputs.1, DType::BF16].map(|it| device.empty(it, [1, 4, 4, 16]).unwrap());
    let run = |x, dy, name| ConvWgrad::new(x, dy, same_3x3()).variant(name).run::<f32>();
    assert_refused!(run(&x, &dy, "quick"), NoVariant, "no variant named `quick`");
    assert_refused!(run(&x, &dy, fast.name), NoVariant, "fast accumulation");
    assert_refused!(run(&wide, &wide, fast.name), NoVariant, fast.name, "bf16 x bf16");
    Ok(())
}

#[test]
fn the_gradient_must_have_memory_of_its_own() -> Result<()> {
    let (device, shape) = (Device::best()?, [8, 1, 1, 8]);
    let ([x, dy], dw) = ([device.zeros::<bf16>(shape)?, device.zeros::<bf16>(shape)?], device.zeros::<f32>(shape)?);
    let (wgrad, corner) = (ConvWgrad::new(&x, &dy, Convolution::new([1, 1])), dw.narrow(0, 7..)?.narrow(3, 7..)?);
    assert_refused!(wgrad.run_into(&x), Overlap, "dW is written", "overlap x");
    assert_refused!(wgrad.run_into(&dy), Overlap, "dW is written", "overlap dy");
    assert_refused!(wgrad.scale_dy(&corner).run_into(&dw), Overlap, "the scale of dy");
    assert_refused!(wgrad.run_into(&dw.as_strided(shape, [4, 8, 8, 1], 0)?), BadArgument, "share an address");
    assert_refused!(wgrad.launch(&wgrad.plan(&device.zeros::<bf16>(shape)?)?, &x), Overlap, "overlap x");
    Ok(())
}

#[test]
fn a_plan_serves_only_the_problem_that_it_was_made_for() -> Result<()> {
    let device = Device::best()?;
    let (wide, dw) = (device.zeros::<e4m3>([16, 4, 4, 32])?, filled::<f32>(&device, [16, 3, 3, 16], 5.0));
    let (x, shifted, dy) = (wide.narrow(3, ..16)?, wide.narrow(3, 1..17)?, wide.narrow(3, 16..)?);
    let wgrad = ConvWgrad::new(&x, &dy, same_3x3());
    let plan = wgrad.plan(&dw)?;
    assert_refused!(ConvWgrad::new(&x.narrow(0, 1..)?, &dy.narrow(0, 1..)?, same_3x3()).launch(&plan, &dw), WrongPlan);
    assert_refused!(ConvWgrad::new(&shifted, &dy, same_3x3()).launch(&plan, &dw), WrongPlan);
    // These have the same shapes as the plan's.
    let lopsided = same_3x3().uneven_padding([[2, 0], [1, 1]]);
    for other in [lopsided, same_3x3().dilation([2, 2]).padding([2, 2]), same_3x3().layout(ImageLayout::Chwn)] {
        assert_refused!(ConvWgrad::new(&x, &dy, other).launch(&plan, &dw), WrongPlan);
    }
    assert_refused!(wgrad.launch(&plan, &device.zeros::<bf16>([16, 3, 3, 16])?), WrongPlan);
    assert_refused!(wgrad.family::<OddWgrad>().launch(&plan, &dw), WrongPlan);
    assert_refused!(wgrad.launch(&wgrad.accumulation(Accumulation::Fast).plan(&dw)?, &dw), WrongPlan);
    assert_eq!(dw.to_vec()?, [5.0; 2304]);
    Ok(())
}

#[test]
fn everything_must_be_on_one_device() -> Result<()> {
    let (device, other, shape) = (Device::best()?, Device::simulator(), [8, 1, 1, 8]);
    let (here, there) = (device.zeros::<bf16>(shape)?, other.zeros::<bf16>(shape)?);
    let (dw, wgrad) = (device.zeros::<f32>(shape)?, |x, dy| ConvWgrad::new(x, dy, Convolution::new([1, 1])));
    let (foreign_dw, foreign_scale) = (other.zeros::<f32>(shape)?, other.zeros::<f32>([1])?);
    assert_refused!(wgrad(&here, &there).run_into(&dw), WrongDevice);
    assert_refused!(wgrad(&here, &here).run_into(&foreign_dw), WrongDevice);
    assert_refused!(wgrad(&here, &here).scale_x(&foreign_scale).run_into(&dw), WrongDevice);
    assert_refused!(wgrad(&here, &here).on(&other.stream()).run_into(&dw), WrongDevice);
    assert_refused!(wgrad(&here, &here).launch(&wgrad(&there, &there).plan(&foreign_dw)?, &dw), WrongDevice, "plan");
    Ok(())
}

#[test]
fn sizes_beyond_the_limits_are_refused_before_any_work() -> Result<()> {
    let (value, pointwise) = (Device::simulator().zeros::<bf16>([1])?, Convolution::new([1, 1]));
    let run = |nhwc @ [n, h, w, _]: [usize; 4], filters| {
        let [x, dy] = [nhwc, [n, h, w, filters]].map(|shape| value.as_strided(shape, [0; 4], 0).unwrap());
        ConvWgrad::new(&x, &dy, pointwise).run::<f32>()
    };
    assert_refused!(run([1 << 32, 1, 1, 1], 1), TooLarge, "4294967296");
    assert_refused!(run([1, 1, 1 << 32, 1], 1), TooLarge, "4294967296");
    assert_refused!(run([1, 1, 1, 1 << 24], 1 << 24), OutOfMemory);
    Ok(())
}

#[test]
fn numbers_that_would_overflow_are_errors() {
    let explain = |convolution: Convolution| {
        let x = Tensor::placeholder(DType::BF16, [2, 9, 9, 16])?;
        let dy = Tensor::placeholder(DType::BF16, convolution.output_shape(x.shape(), 16)?)?;
        let dw = Tensor::placeholder(DType::F32, convolution.gradient_shape(x.shape(), dy.shape())?)?;
        ConvWgrad::new(&x, &dy, convolution).explain_for(&dw, &DeviceDescription::h100())
    };
    for huge in [1 << 32, 1 << 63, usize::MAX].map(|size| [size; 2]) {
        for convolution in [
            Convolution::new(huge),
            Convolution::new(huge).padding(huge),
            same_3x3().padding(huge),
            same_3x3().dilation(huge),
            same_3x3().dilation(huge).padding(huge),
            same_3x3().stride(huge).padding(huge),
            same_3x3().groups(huge[0]),
        ] {
            assert!(explain(convolution).is_err(), "{convolution}");
        }
    }
}
