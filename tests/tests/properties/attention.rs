//! `FlashAttention`: the stock kernels, a family with a table and hidden keys, and mistakes.

use std::ops::Range;

use tilewright::testing::AttentionTest;
use tilewright::{DType, Device, FlashAttention, Result, Tensor, bf16, f16};
use tilewright_kernels::attention::Attention;
use tilewright_tests::attention::{Backwards, Cached, Documents, Sloped};

use crate::fixtures::{assert_refused, error_of, filled, matrix};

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

/// The output and the gradients of packed sequences, with `poison` in these tokens of every input.
fn packed_results(size: usize, portable: bool, poisoned: Range<usize>, poison: f32) -> Result<Vec<Vec<f64>>> {
    let device = Device::best()?;
    let [q, k, v, dy] = [1, 2, 3, 4].map(|seed| {
        let value =
            |token, col| if poisoned.contains(&token) { poison } else { ((token * seed + col) % 7) as f32 / 8.0 };
        matrix::<bf16>(&device, [90, 1, size], value)
    });
    let offsets = device.upload(&[0, 13, 50, 90], [4])?;
    let attention = FlashAttention::new(&q, &k, &v).sequences(&offsets, &offsets).portable(portable);
    let (y, log_sums) = attention.forward()?;
    let gradients = attention.backward(&y, &log_sums, &dy)?;
    let others = |tensor: &Tensor| Ok([tensor.narrow(0, ..13)?.to_f64()?, tensor.narrow(0, 50..)?.to_f64()?].concat());
    gradients.iter().chain([&y]).map(others).collect()
}

#[test]
fn a_nan_in_one_packed_sequence_reaches_no_other() -> Result<()> {
    for (size, portable) in [(64, false), (256, false), (128, true)] {
        let [clean, poisoned] = [0.5, f32::NAN].map(|poison| packed_results(size, portable, 13..50, poison));
        assert!(clean? == poisoned?, "heads of {size}, portable: {portable}");
    }
    Ok(())
}

#[test]
fn a_nan_in_the_unused_ends_of_a_kv_cache_is_never_read() -> Result<()> {
    let device = Device::best()?;
    let q = filled::<f16>(&device, [1, 3, 1, 64], 1.0);
    let cache = matrix::<f16>(&device, [1, 200, 1, 64], |key, _| if (5..150).contains(&key) { 2.0 } else { f32::NAN });
    for portable in [false, true] {
        let (y, _) = FlashAttention::new(&q, &cache, &cache).family::<Cached>((5, 150)).portable(portable).forward()?;
        assert_eq!(y.to_f64()?, [2.0; 3 * 64]);
    }
    Ok(())
}
