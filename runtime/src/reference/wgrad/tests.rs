use super::WgradCheck;
use crate::device::Tensor;
use crate::ops::conv::{ConvWgrad, Convolution};
use crate::reference::Report;
use crate::reference::tests::{noise, tensor};
use crate::{Accumulation, DType, ImageLayout};

/// The gradient of NHWC tensors by scattering each pixel of x over its taps, whereas the check gathers.
fn scattered(x: &Tensor, dy: &Tensor, convolution: Convolution) -> (Vec<f64>, [usize; 4]) {
    let Convolution { stride, dilation, padding, groups, .. } = convolution;
    let shape @ [filters, height, width, channels] = convolution.gradient_shape(x.shape(), dy.shape()).unwrap();
    let (&[_, rows, cols, _], &[_, p_count, q_count, _]) = (x.shape(), dy.shape()) else { unreachable!() };
    let output = |axis: usize, input: usize, tap: usize| {
        let distance = (input + padding[axis][0]).checked_sub(tap * dilation[axis])?;
        (distance % stride[axis] == 0).then_some(distance / stride[axis]).filter(|&at| at < [p_count, q_count][axis])
    };
    let (dy, mut dw) = (dy.to_f64().unwrap(), vec![0.0; shape.iter().product()]);
    for (pixel, values) in x.to_f64().unwrap().chunks(groups * channels).enumerate() {
        for tap in 0..height * width {
            let outputs = output(0, pixel / cols % rows, tap / width).zip(output(1, pixel % cols, tap % width));
            let Some((p, q)) = outputs else { continue };
            let dy = &dy[((pixel / cols / rows * p_count + p) * q_count + q) * filters..];
            for (k, c) in (0..filters).flat_map(|k| (0..channels).map(move |c| (k, c))) {
                dw[(k * height * width + tap) * channels + c] += dy[k] * values[k / (filters / groups) * channels + c];
            }
        }
    }
    (dw, shape)
}

fn operands(dtype: DType, x_shape: [usize; 4], filters: usize, convolution: Convolution) -> (Tensor, Tensor) {
    (noise(dtype, x_shape, 1), noise(dtype, convolution.output_shape(&x_shape, filters).unwrap(), 2))
}

fn judge(wgrad: ConvWgrad<'_>, values: &[f64], shape: [usize; 4]) -> Report {
    let dw = tensor(DType::F32, values, shape);
    WgradCheck::of(&wgrad, &dw).unwrap().check(&dw).unwrap()
}

#[test]
fn a_gradient_worked_out_on_paper_is_exact() {
    let x = tensor(DType::F16, &[1.0, 2.0, 3.0, 4.0, 5.0], [1, 1, 5, 1]);
    let dy = tensor(DType::F16, &[1.0, 10.0, 100.0], [1, 1, 3, 1]);
    let convolution = Convolution::new([1, 2]).stride([1, 2]).dilation([1, 3]).uneven_padding([[0, 0], [1, 2]]);
    let wgrad = ConvWgrad::new(&x, &dy, convolution);
    assert!(judge(wgrad, &[420.0, 53.0], [1, 1, 2, 1]).passed);
    assert_eq!(judge(wgrad, &[53.0, 420.0], [1, 1, 2, 1]).failed, 2);
}

#[test]
fn one_wrong_element_is_found_and_named_in_every_layout() {
    let convolution =
        Convolution::new([3, 2]).stride([2, 1]).dilation([1, 3]).uneven_padding([[4, 0], [1, 2]]).groups(3);
    let (x, dy) = operands(DType::BF16, [2, 7, 5, 6], 9, convolution);
    let (right, shape) = scattered(&x, &dy, convolution);
    for layout in [ImageLayout::Nhwc, ImageLayout::Chwn, ImageLayout::Nchw] {
        let arrange = |list: &[usize]| layout.arrange::<usize>(list.try_into().unwrap());
        let [x, dy] = [&x, &dy].map(|it| it.as_strided(arrange(it.shape()), arrange(it.strides()), 0).unwrap());
        let (wgrad, mut values) = (ConvWgrad::new(&x, &dy, convolution.layout(layout)), right.clone());
        let report = judge(wgrad, &values, shape);
        assert!(report.passed && report.checked == 9 * 12, "{layout}: {report}");
        for wrong in [values[4 * 12 + 7] + 0.01, f64::NAN, f64::INFINITY] {
            values[4 * 12 + 7] = wrong;
            let report = judge(wgrad, &values, shape);
            assert_eq!((report.failed, report.worst.map(|worst| [worst.row, worst.col])), (1, Some([4, 7])));
        }
    }
}

#[test]
fn threads_and_blocks_leave_out_no_pixel() {
    let convolution = Convolution::new([3, 3]).padding([1, 1]);
    let (x, dy) = operands(DType::E4M3, [3, 41, 43, 9], 11, convolution);
    let (values, shape) = scattered(&x, &dy, convolution);
    let dw = tensor(DType::F32, &values, shape);
    let report = WgradCheck::of(&ConvWgrad::new(&x, &dy, convolution), &dw).unwrap().exact().check(&dw).unwrap();
    assert!(report.passed && report.checked == dw.len(), "{report}");
}

#[test]
fn a_sample_includes_the_corners_of_the_first_and_last_groups() {
    let convolution = Convolution::new([5, 5]).groups(6);
    let (x, dy) = operands(DType::F16, [1, 6, 6, 6 * 7], 6 * 9, convolution);
    let (values, shape) = scattered(&x, &dy, convolution);
    let dw = tensor(DType::F32, &values, shape);
    let check = WgradCheck::of(&ConvWgrad::new(&x, &dy, convolution), &dw).unwrap().budget(0);
    let report = check.check(&dw).unwrap();
    assert_eq!((report.passed, report.checked, report.total), (true, 1024, dw.len()));
    for (k, tap, c) in [(0, 0, 0), (8, 4, 6), (9, 20, 0), (44, 24, 0), (45, 0, 6), (53, 24, 6)] {
        let mut values = values.clone();
        values[(k * 25 + tap) * 7 + c] += 0.01;
        assert_eq!(check.check(&tensor(DType::F32, &values, shape)).unwrap().failed, 1, "{k} {tap} {c}");
    }
}

#[test]
fn scales_come_before_the_gradient_that_is_added_to() {
    let (x, scale) = (tensor(DType::BF16, &[3.0], [1; 4]), tensor(DType::F32, &[2.0], [1]).typed().unwrap());
    let wgrad = ConvWgrad::new(&x, &x, Convolution::new([1, 1])).scale_x(&scale).scale_dy(&scale).add_to_output(true);
    let check = WgradCheck::of(&wgrad, &tensor(DType::F32, &[100.0], [1; 4])).unwrap();
    let accepts = |found| check.check(&tensor(DType::F32, &[found], [1; 4])).unwrap().passed;
    assert_eq!([136.0, 36.0, 118.0, 436.0].map(accepts), [true, false, false, false]);
    assert!(check.check(&tensor(DType::F32, &[136.0], [1; 3])).is_err());
}

#[test]
fn the_rms_limit_notices_a_dropped_row() {
    let convolution = Convolution::new([1, 1]);
    let (x, dy) = operands(DType::E4M3, [1, 2048, 2, 16], 16, convolution);
    let result = |rows: usize| {
        let (values, shape) = scattered(&x.narrow(1, ..rows).unwrap(), &dy.narrow(1, ..rows).unwrap(), convolution);
        tensor(DType::F32, &values, shape)
    };
    let check = WgradCheck::of(&ConvWgrad::new(&x, &dy, convolution), &result(1)).unwrap().zero_mean();
    assert!(check.check(&result(2048)).unwrap().passed);
    let report = check.check(&result(2047)).unwrap();
    assert!(!report.passed && report.failed == 0, "{report}");
}

#[test]
fn a_plan_of_short_parts_narrows_a_fast_sums_bound() {
    let x = tensor(DType::E4M3, &[1.0; 4096], [1, 64, 64, 1]);
    let wgrad = ConvWgrad::new(&x, &x, Convolution::new([1, 1])).accumulation(Accumulation::Fast);
    let dw = tensor(DType::F32, &[3600.0], [1; 4]);
    let check = WgradCheck::of(&wgrad, &dw).unwrap();
    assert!(check.check(&dw).unwrap().passed);
    assert!(!WgradCheck { parts: [8, 512], ..check }.check(&dw).unwrap().passed);
}

#[test]
fn a_nan_is_excused_only_in_a_channel_that_is_not_finite() {
    let x = tensor(DType::F16, &[1.0, 2.0, f64::INFINITY, 3.0], [1, 1, 2, 2]);
    let dy = tensor(DType::F16, &[1.0], [1; 4]);
    let accepts =
        |values: [f64; 4]| judge(ConvWgrad::new(&x, &dy, Convolution::new([1, 2])), &values, [1, 1, 2, 2]).passed;
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    assert!(accepts([1.0, 2.0, infinity, 3.0]) && accepts([nan, 2.0, nan, 3.0]));
    assert!(!accepts([1.0, nan, infinity, 3.0]) && !accepts([1.0, 2.0, 0.0, 3.0]));
}

#[test]
fn an_empty_batch_has_a_gradient_of_zeros() {
    let x = tensor(DType::F16, &[], [0, 3, 3, 1]);
    let wgrad = ConvWgrad::new(&x, &x, Convolution::new([1, 1]));
    assert!(judge(wgrad, &[0.0], [1; 4]).passed && !judge(wgrad, &[1e-30], [1; 4]).passed);
}
