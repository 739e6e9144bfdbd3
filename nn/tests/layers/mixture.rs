//! The mixture of experts, and its sort.

use tilewright::recipe::Recipe;
use tilewright_nn::launch::experts::Routes;
use tilewright_nn::{Layer, MixtureOfExperts, Module, Options};

use crate::comparison::{assert_layer_matches, both_passes, gradients};
use crate::fixtures::{assert_refused, context, gradient_bytes, ids, on_both_paths, precisions, random, scramble};
use crate::graphs::capture;

#[test]
fn it_matches_in_every_precision_on_both_paths() {
    for (ref context, recipe) in on_both_paths(precisions()) {
        let options = Options::new();
        let layer = MixtureOfExperts::new(context, 48, 40, 4, 2, options).unwrap();
        assert_layer_matches(context, &layer, (options, recipe), [&[2, 35, 48]; 2], |model, x| model.mixture(x, 2));
    }
}

#[test]
fn it_matches_with_odd_sizes_empty_experts_and_weights_that_are_not_normalised() {
    let context = context();
    // Tokens, the hidden size, the experts' width, experts and top-k.
    for [tokens, hidden, ffn, experts, top_k] in [[3, 21, 13, 37, 3], [150, 16, 300, 2, 2], [9, 8, 8, 1, 1]] {
        let options = Options::new().norm_topk_prob(false);
        let layer = MixtureOfExperts::new(&context, hidden, ffn, experts, top_k, options).unwrap();
        for recipe in [None, Some(Recipe::ALL[1])] {
            let shape = [tokens, hidden];
            let shapes = [&shape[..]; 2];
            assert_layer_matches(&context, &layer, (options, recipe), shapes, |model, x| model.mixture(x, top_k));
        }
    }
}

#[test]
fn no_tokens_give_no_output_and_zero_gradients() {
    let context = context();
    for recipe in precisions() {
        let (layer, x) =
            (MixtureOfExperts::new(&context, 16, 8, 3, 2, Options::new()).unwrap(), random(&context, &[0, 16], 1));
        layer.set_recipe(&context, recipe).unwrap();
        assert!(both_passes(&context, &layer, &x, &x).iter().all(|result| result.shape() == [0, 16]));
        assert!(gradients(&layer).values().flat_map(|it| &it.values).all(|&value| value == 0.0), "{recipe:?}");
    }
}

#[test]
fn a_graph_routes_the_tokens_that_each_replay_finds() {
    let context = context();
    let context = context.on(&context.device().new_stream().unwrap());
    let layer = MixtureOfExperts::new(&context, 16, 16, 5, 2, Options::new()).unwrap();
    scramble(&layer);
    let [x, other, dy] = [1, 2, 3].map(|seed| random(&context, &[12, 16], seed));
    let results = |both: &[tilewright::Tensor<tilewright::bf16>; 2]| {
        (both.each_ref().map(|it| it.to_bytes().unwrap()), gradient_bytes(&layer))
    };
    let (expected, mut captured) = (results(&both_passes(&context, &layer, &other, &dy)), None);
    layer.clear_gradients();
    let graph = capture(&context, || captured = Some(both_passes(&context, &layer, &x, &dy)));
    x.write(&other.to_vec().unwrap()).unwrap();
    graph.launch().unwrap();
    assert!(results(&captured.unwrap()) == expected);
    assert!(layer.infer(&context, &other).unwrap().to_bytes().unwrap() == expected.0[0]);
}

#[test]
fn the_sort_is_stable_and_puts_the_choices_of_no_expert_last() {
    let context = context();
    for [tokens, top_k, experts] in [[1, 1, 1], [700, 3, 5], [41, 8, 300]] {
        let choices: Vec<i32> = ids(tokens * top_k, experts + 1, 1).into_iter().map(u32::cast_signed).collect();
        let weights: Vec<f32> = (0..choices.len()).map(|choice| choice as f32).collect();
        let (device, shape) = (context.device(), [tokens, top_k]);
        let (on_device, weights) = (device.upload(&choices, shape).unwrap(), device.upload(&weights, shape).unwrap());
        let routes = Routes::sort(&context, &on_device, &weights, experts).unwrap();

        let mut order: Vec<usize> = (0..choices.len()).collect();
        order.sort_by_key(|&choice| choices[choice]);
        let size = |expert| choices.iter().filter(|&&it| it == expert).count() as i32;
        assert_eq!(routes.sizes.to_vec().unwrap(), (0..experts as i32).map(size).collect::<Vec<_>>());
        let (rows, of_rows, weights) =
            (routes.rows.to_vec().unwrap(), routes.tokens.to_vec().unwrap(), routes.weights.to_vec().unwrap());
        for (row, &choice) in order.iter().enumerate() {
            assert_eq!(
                (rows[choice], of_rows[row], weights[row]),
                (row as i32, (choice / top_k) as i32, choice as f32)
            );
        }
    }
}

#[test]
fn impossible_mixtures_are_refused_with_the_cause() {
    let context = context();
    let make = |experts, top_k| MixtureOfExperts::new(&context, 8, 8, experts, top_k, Options::new());
    assert_refused(make(0, 1), "num_experts is 0, and must be from 1 to 65535");
    assert_refused(make(4, 5), "top_k is 5, and must be from 1 to 4");
    assert_refused(make(100, 61), "top_k is 61, and must be from 1 to 60");
}
