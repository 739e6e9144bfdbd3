//! `FlashAttention`: the stock kernels, a family with a table and hidden keys, and mistakes.

use tilewright::testing::AttentionTest;
use tilewright::{DType, Device, FlashAttention, Result, bf16, f16};
use tilewright_kernels::attention::Attention;
use tilewright_tests::attention::{Backwards, Documents, Sloped};

use crate::fixtures::{assert_refused, error_of, filled};

#[test]
fn stock_attention_matches_its_reference_when_causal() {
    AttentionTest::of::<Attention>().argument("is_causal", true).run();
}

#[test]
fn stock_attention_matches_its_reference_with_no_mask() {
    AttentionTest::of::<Attention>().argument("is_causal", false).only(|variant| variant.head_size == 64).run();
}

#[test]
fn a_score_function_reads_a_table_and_hides_keys() {
    let test = AttentionTest::of::<Sloped>().shape("slopes", |sizes| vec![sizes[1]]);
    test.values("slopes", 0.0..2.0).values("prefix", 0.0..200.0).run();
}

#[test]
fn a_mask_reads_a_table_of_documents() {
    let test = AttentionTest::of::<Documents>().shape("starts", |sizes| vec![sizes[0], sizes[2]]);
    test.contents("starts", |starts, _| starts.set_each(|_, query| (query / 70 * 70) as f64)).run();
}

/// On a GPU the traps would spoil the context for the other tests.
#[test]
fn a_falling_mask_and_bad_offsets_stop_the_kernel() -> Result<()> {
    let stopped = |device: &Device, attention: FlashAttention<'_>| {
        error_of(attention.forward().and_then(|_| device.synchronize())).to_string()
    };
    let device = Device::simulator();
    let x = filled::<f16>(&device, [1, 5, 1, 64], 1.0);
    let error = stopped(&device, FlashAttention::new(&x, &x, &x).family::<Backwards>(()));
    assert!(error.contains("may fall from one query to the next"), "{error}");
    for (offsets, are_keys) in
        [([1, 2, 5], false), ([0, 6, 5], false), ([0, 2, 4], false), ([0, -1, 5], true), ([0, 2, 6], true)]
    {
        let device = Device::simulator();
        let (x, good, bad) =
            (filled::<bf16>(&device, [5, 1, 64], 1.0), device.upload(&[0, 2, 5], [3])?, device.upload(&offsets, [3])?);
        let (of_queries, of_keys) = if are_keys { (&good, &bad) } else { (&bad, &good) };
        let error = stopped(&device, FlashAttention::new(&x, &x, &x).sequences(of_queries, of_keys));
        assert!(error.contains("must rise"), "{offsets:?}: {error}");
    }
    Ok(())
}

#[test]
fn mistakes_are_refused_by_name() -> Result<()> {
    let device = Device::best()?;
    let of = |dtype, shape: [usize; 4]| device.random(dtype, shape, 0).unwrap();
    let (q, offsets) = (of(DType::BF16, [1, 4, 4, 64]), device.upload(&[0, 4], [2])?);
    let (odd, wide, half) =
        (of(DType::BF16, [1, 4, 3, 64]), of(DType::BF16, [1, 4, 4, 96]), of(DType::F16, [1, 4, 4, 64]));
    let plain = FlashAttention::new(&q, &q, &q);
    assert_refused!(FlashAttention::new(&q, &odd, &odd).forward(), BadArgument, "3 heads, which must divide the 4");
    assert_refused!(FlashAttention::new(&q, &q, &half).forward(), BadArgument, "v", "must be bf16");
    assert_refused!(FlashAttention::new(&wide, &wide, &wide).forward(), NoVariant, "heads of 96", "heads of 256");
    assert_refused!(plain.scale(f32::NAN).forward(), BadArgument, "positive and finite");
    assert_refused!(plain.sequences(&offsets, &offsets).forward(), BadArgument, "[tokens, heads, size]");
    assert_refused!(plain.family::<Backwards>(()).causal(true).forward(), BadArgument, "this family's mask");
    let (y, log_sums) = plain.forward()?;
    assert_refused!(plain.backward(&y, &log_sums, &odd), BadArgument, "dy");
    Ok(())
}
