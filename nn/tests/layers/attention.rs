//! Attention alone.

use tilewright::{Tensor, bf16};
use tilewright_nn::{Attention, Context, Options};

use crate::comparison::Reference;
use crate::fixtures::{both_paths, dense, matrix, noise, on_both_paths, random, tensor};

fn results(context: &Context, layer: Attention, [q, k, v]: &[Tensor<bf16>; 3], dy: &Tensor<bf16>) -> [Tensor<bf16>; 4] {
    let (y, saved) = layer.forward(context, q, k, v).unwrap();
    let [dq, dk, dv] = layer.backward(context, saved, dy).unwrap();
    [y, dq, dk, dv]
}

fn assert_matches(context: &Context, options: Options, size: usize, inputs: &[Tensor<bf16>; 3]) {
    let (shape, dy) = (inputs[0].shape(), random(context, inputs[0].shape(), 4));
    let found = results(context, Attention::new(shape[2] / size, size, options).unwrap(), inputs, &dy);
    let named = |names: &[&str], tensors: &[Tensor<bf16>]| {
        names.iter().map(|&name| name.to_owned()).zip(tensors.iter().map(matrix)).collect()
    };
    let meaning =
        &|model: &crate::models::Model| model.attention(["q", "k", "v"].map(|name| model.leaf(name)), shape[0], size);
    let reference = Reference { leaves: named(&["q", "k", "v"], inputs), options, meaning };
    reference.assert_matches(None, &matrix(&dy), &named(&["y", "q", "k", "v"], &found));
}

/// Each case is the batch, the queries, the keys, the heads and the groups.
fn assert_cases_match(size: usize, is_causal: bool) {
    let cases = [
        [1, 3, 3, 1, 1],
        [2, 64, 64, 2, 2],
        [1, 129, 129, 2, 1],
        [2, 1, 200, 3, 1],
        [1, 70, 333, 1, 1],
        [1, 640, 640, 1, 1],
        [2, 150, 9, 2, 1],
    ];
    for (context, [batch, queries, keys, heads, groups]) in on_both_paths(cases) {
        if !is_causal || queries <= keys {
            let input = |len, heads: usize, seed| random(&context, &[batch, len, heads * size], seed);
            let inputs = [input(queries, heads, 1), input(keys, groups, 2), input(keys, groups, 3)];
            assert_matches(&context, Options::new().causal(is_causal).num_gqa_groups(Some(groups)), size, &inputs);
        }
    }
}

#[test]
fn causal_heads_of_64_match() {
    assert_cases_match(64, true);
}

#[test]
fn causal_heads_of_128_match() {
    assert_cases_match(128, true);
}

#[test]
fn unmasked_heads_of_64_match() {
    assert_cases_match(64, false);
}

#[test]
fn unmasked_heads_of_128_match() {
    assert_cases_match(128, false);
}

#[test]
fn heads_of_256_match() {
    for context in both_paths() {
        let inputs = [1, 2, 3].map(|seed| random(&context, &[1, 70, 256], seed));
        assert_matches(&context, Options::new().causal(true), 256, &inputs);
    }
}

#[test]
fn packed_sequences_give_the_bits_of_each_alone() {
    for context in both_paths() {
        let (layer, ends) = (Attention::new(2, 64, Options::new().causal(true)).unwrap(), [0, 5, 5, 140, 141]);
        let [q, k, v, dy] = [1, 2, 3, 4].map(|seed| random(&context, &[141, 128], seed));
        let offsets = context.device().upload(&ends.map(|end| end as i32), [ends.len()]).unwrap();
        let (y, saved) = layer.forward_packed(&context, [&q, &k, &v], [&offsets; 2]).unwrap();
        let [dq, dk, dv] = layer.backward(&context, saved, &dy).unwrap();
        for pair in ends.windows(2) {
            let alone = |all: &Tensor<bf16>| {
                all.narrow(0, pair[0]..pair[1]).unwrap().reshape([1, pair[1] - pair[0], 128]).unwrap()
            };
            let expected = results(&context, layer, &[&q, &k, &v].map(alone), &alone(&dy));
            assert!(
                [&y, &dq, &dk, &dv].map(|all| alone(all).to_bytes().unwrap())
                    == expected.map(|it| it.to_bytes().unwrap())
            );
        }
    }
}

#[test]
fn scores_far_from_zero_neither_overflow_nor_vanish() {
    for (context, sign) in on_both_paths([1.0, -1.0]) {
        // The first value of every head adds 200 to each score, or takes it away.
        let input = |seed, first: f64| {
            tensor(&context, &[1, 150, 64], |index| if index % 64 == 0 { first } else { noise(seed, index) })
        };
        let inputs = [input(1, 40.0), input(2, 40.0 * sign), input(3, 1.0)];
        for is_causal in [true, false] {
            assert_matches(&context, Options::new().causal(is_causal), 64, &inputs);
        }
    }
}

#[test]
fn unaligned_and_repeated_inputs_give_the_bits_of_contiguous_ones() {
    for context in both_paths() {
        let (all, layer) = (random(&context, &[2, 20, 200], 1), Attention::new(1, 64, Options::new()).unwrap());
        let repeated = all.as_strided([2, 20, 64], [0, 200, 1], 0).unwrap();
        let (views, dy) =
            ([all.narrow(2, 3..67).unwrap(), repeated, all.narrow(2, 72..136).unwrap()], all.narrow(2, 1..65).unwrap());
        let bits = |inputs, dy| results(&context, layer, inputs, dy).map(|result| result.to_bytes().unwrap());
        assert!(bits(&views, &dy) == bits(&views.each_ref().map(dense), &dense(&dy)));
    }
}
