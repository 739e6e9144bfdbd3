//! One property test for each kernel, on a GPU or the simulator.

mod reference;

use tilewright::testing::{AttentionTest, FamilyTest, KernelTest};
use tilewright::{Convolution, DType, Device, FlashAttention, Gemm, GroupedGemm, bf16, f16};
use tilewright_cookbook::*;

#[test]
fn softmax_in_bf16() {
    KernelTest::of::<softmax<bf16>>().against(|(x, y)| y.set_rows(|row| reference::softmax(x.row(row)))).run();
}

#[test]
fn softmax_of_values_whose_exponentials_overflow_f32() {
    let test = KernelTest::of::<softmax<f32>>().values("x", 90.0..100.0);
    test.against(|(x, y)| y.set_rows(|row| reference::softmax(x.row(row)))).run();
}

#[test]
fn rms_norm_in_f16() {
    KernelTest::of::<rms_norm<f16>>().against(|(x, w, e, y)| y.set_rows(|r| reference::rms_norm(x.row(r), w, e))).run();
}

#[test]
fn rms_norm_backward_in_bf16() {
    KernelTest::of::<rms_norm_backward<bf16>>().against(reference::rms_norm_backward).run();
}

#[test]
fn rms_norm_weight_gradient_in_bf16() {
    let test = KernelTest::of::<rms_norm_weight_gradient<bf16>>().matrices();
    test.against(|(x, dy, rstd, dw)| reference::partial_sums(dw, x.height(), |r, c| x[[r, c]] * dy[[r, c]] * rstd[r]))
        .run();
}

#[test]
fn cross_entropy_in_f32() {
    KernelTest::of::<cross_entropy<f32>>().against(reference::cross_entropy).run();
}

#[test]
fn cross_entropy_ignores_negative_targets() {
    let test = KernelTest::of::<cross_entropy<bf16>>().values("targets", -1.0..1.0);
    test.shape("targets", |shape| shape[..shape.len() - 1].to_vec()).against(reference::cross_entropy).run();
}

#[test]
fn rotary_in_bf16() {
    KernelTest::of::<rotary<bf16>>().against(reference::rotary).run();
}

#[test]
fn transpose_in_each_size() {
    KernelTest::of::<transpose<i8>>().matrices().against(|(x, y)| y.set_each(|row, col| x[[col, row]])).run();
    KernelTest::of::<transpose<bf16>>().matrices().against(|(x, y)| y.set_each(|row, col| x[[col, row]])).run();
    KernelTest::of::<transpose<f32>>().matrices().against(|(x, y)| y.set_each(|row, col| x[[col, row]])).run();
}

#[test]
fn column_sums_in_bf16() {
    let test = KernelTest::of::<column_sums<bf16>>().matrices();
    test.against(|(x, sums)| reference::partial_sums(sums, x.height(), |row, col| x[[row, col]])).run();
}

#[test]
fn histogram_in_f32() {
    let test = KernelTest::of::<histogram<f32>>().argument("bins", Bins { start: -2.0, width: 0.25 });
    let test = test.contents("x", |x, _| x.iter_mut().take(1).for_each(|value| *value = -1e-8));
    test.shape("counts", |_| vec![16]).against(reference::histogram).run();
}

#[test]
fn swiglu() {
    FamilyTest::of::<SwiGlu>().run();
}

#[test]
fn swiglu_backward() {
    FamilyTest::of::<SwiGluBackward>().run();
}

#[test]
fn log_sum_exp_in_two_steps() {
    FamilyTest::of::<PartialLogSumExp>().run();
    let total = |row: &[f64]| row.iter().map(|value| value.exp()).sum::<f64>().ln();
    let test = KernelTest::of::<log_sum_exp>();
    test.against(move |(x, totals)| (0..x.height()).for_each(|row| totals[row] = total(x.row(row)))).run();
}

#[test]
fn fp8_output() {
    FamilyTest::of::<Fp8Output>().run();
}

#[test]
fn gathered_experts() {
    FamilyTest::of::<GatheredExperts>().run();
}

#[test]
fn scattered_experts() {
    FamilyTest::of::<ScatteredExperts>().permutation("slots").run();
}

#[test]
fn int8() {
    FamilyTest::of::<Int8Scaled>().run();
}

#[test]
fn lora_on_each_tile() {
    KernelTest::of::<lora<LoraTile>>().against(reference::lora).run();
    KernelTest::of::<lora<PortableLoraTile>>().against(reference::lora).run();
}

#[test]
fn conv_on_each_tile() {
    KernelTest::of::<conv<ManyFilters>>().against(reference::matmul).run();
    KernelTest::of::<conv<FewFilters>>().against(reference::matmul).run();
    KernelTest::of::<conv<PortableFilters>>().against(reference::matmul).run();
}

#[test]
fn local_attention() {
    AttentionTest::of::<LocalAttention>().values("window", 1.0..300.0).run();
}

#[test]
fn experts_read_tokens_in_routing_order() -> tilewright::Result<()> {
    let device = Device::best()?;
    let x = device.upload(&[1.0, 2.0, 3.0].map(bf16::from_f32), [3, 1])?;
    let w = device.upload(&[10.0, 100.0].map(bf16::from_f32), [2, 1, 1])?;
    let (sizes, tokens) = (device.upload(&[1, 3], [2])?, device.upload(&[2, 0, -1, 2], [4])?);
    let y = GroupedGemm::forward(&x, &w, &sizes).gather_x(&tokens).family::<GatheredExperts>(()).run::<f32>()?;
    assert_eq!(y.to_vec()?, [30.0, 100.0, 0.0, 300.0]);
    Ok(())
}

#[test]
fn a_padded_convolution_of_ones_counts_the_taps_inside() -> tilewright::Result<()> {
    let (device, ones) = (Device::best()?, [bf16::from_f32(1.0); 72]);
    let (x, filters) = (device.upload(&ones, [1, 3, 3, 8])?, device.upload(&ones, [1, 3, 3, 8])?);
    let convolution = Convolution::new([3, 3]).stride([2, 1]).padding([1, 1]);
    let y = device.zeros::<f32>(convolution.output_shape(x.shape(), 1)?)?;
    let (weights, pixels) = (filters.reshape([1, 72])?, y.reshape([6, 1])?);
    device.kernel::<conv<PortableFilters>>()?.run((&x.im2col(convolution)?, &weights.t(), &pixels))?;
    assert_eq!(y.to_vec()?, [32.0, 48.0, 32.0, 32.0, 48.0, 32.0]);
    Ok(())
}

#[test]
fn a_window_of_one_key_returns_the_values() -> tilewright::Result<()> {
    let device = Device::best()?;
    let [q, k, v, dy] = [1, 2, 3, 4].map(|seed| device.random(DType::F16, [2, 9, 1, 64], seed).unwrap());
    let attention = FlashAttention::new(&q, &k, &v).family::<LocalAttention>((1, 50.0f32));
    let (y, log_sums) = attention.forward()?;
    let [dq, dk, dv] = attention.backward(&y, &log_sums, &dy)?;
    assert_eq!((y.to_f64()?, dv.to_f64()?), (v.to_f64()?, dy.to_f64()?));
    assert!(dq.to_f64()?.into_iter().chain(dk.to_f64()?).all(|gradient| gradient == 0.0));
    Ok(())
}

#[test]
fn swiglu_halves_the_width() -> tilewright::Result<()> {
    let device = Device::best()?;
    let (x, weight) = (device.random(DType::BF16, [5, 64], 1)?, device.random(DType::BF16, [96, 64], 2)?);
    let y = Gemm::new(&x, &weight.t()).family::<SwiGlu>((None,)).run::<bf16>()?;
    assert_eq!(y.shape(), [5, 48]);
    Ok(())
}
