//! Each layer's output and gradients.

use tilewright::recipe::Recipe;
use tilewright_nn::{
    Context, Embedding, Gpt, GptShape, GroupedLinear, Layer, LayerNorm, LayerNormLinear, LayerNormMLP, Linear, Module,
    Normalization, Options, RMSNorm, Tokens, TransformerLayer, cross_entropy,
};

use crate::comparison::{Reference, assert_layer_matches, both_passes, gradients, trial, values};
use crate::fixtures::{
    SMALL_GPT, context, dense, gradient_bytes, ids, llama, matrix, noise, on_both_paths, precisions, random, scramble,
    tensor, tokens,
};
use crate::graphs::capture;
use crate::models;
use crate::tape::Matrix;

#[test]
fn linear_matches_in_every_precision_on_both_paths() {
    for (ref context, recipe) in on_both_paths(precisions()) {
        for (bias, shapes) in [(true, [&[3, 47, 136][..], &[3, 47, 72]]), (false, [&[19, 37], &[19, 21]])] {
            let options = Options::new().bias(bias);
            let [inputs, outputs] = shapes.map(|shape| shape[shape.len() - 1]);
            let layer = Linear::new(context, inputs, outputs, options).unwrap();
            assert_layer_matches(context, &layer, (options, recipe), shapes, |model, x| model.linear(x));
        }
    }
}

#[test]
fn grouped_linear_matches_in_every_precision_with_empty_groups_and_spare_rows() {
    for (ref context, recipe) in on_both_paths(precisions()) {
        let (options, sizes) = (Options::new(), [3, 0, 70, 21]);
        let (layer, on_device) =
            (GroupedLinear::new(context, 4, 48, 40, options).unwrap(), context.device().upload(&sizes, [4]).unwrap());
        let (leaves, dy, found) = trial(context, (&layer, recipe), [&[99, 48], &[99, 40]], |x, dy| {
            let (y, saved) = layer.forward(context, x, &on_device).unwrap();
            [y, layer.backward(context, saved, dy).unwrap()]
        });
        Reference { leaves, options, meaning: &|model| model.grouped(model.leaf("x"), &sizes) }
            .assert_matches(recipe, &dy, &found);
    }
}

#[test]
fn norms_match_for_any_width() {
    let context = context();
    for (shape, zero_centered) in
        [(&[300, 64][..], false), (&[2, 9, 13], true), (&[5, 1000], false), (&[2, 9001], true)]
    {
        let (options, cols) = (Options::new().zero_centered_gamma(zero_centered).eps(1e-2), shape[shape.len() - 1]);
        let layer = LayerNorm::new(&context, cols, options).unwrap();
        assert_layer_matches(&context, &layer, (options, None), [shape; 2], |model, x| model.norm(x));
        let (layer, options) =
            (RMSNorm::new(&context, cols, options).unwrap(), options.normalization(Normalization::RMSNorm));
        assert_layer_matches(&context, &layer, (options, None), [shape; 2], |model, x| model.norm(x));
    }
}

#[test]
fn a_norm_keeps_small_differences_between_large_values() {
    let context = context();
    let x = tensor(&context, &[1, 4096], |index| if index % 2 == 0 { 8192.0 } else { 8256.0 });
    let y = LayerNorm::new(&context, 4096, Options::new()).unwrap().infer(&context, &x).unwrap();
    assert_eq!(y.to_f64().unwrap(), [-1.0, 1.0].repeat(2048));
}

#[test]
fn norm_linear_matches_in_every_precision() {
    let context = context();
    for recipe in precisions() {
        for options in [Options::new(), llama().zero_centered_gamma(true)] {
            let layer = LayerNormLinear::new(&context, 140, 56, options).unwrap();
            let shapes = [&[133, 140][..], &[133, 56]];
            assert_layer_matches(&context, &layer, (options, recipe), shapes, |model, x| model.norm_linear(x));
        }
    }
}

#[test]
fn mlps_match_in_every_precision_on_both_paths() {
    for (ref context, recipe) in on_both_paths(precisions()) {
        for (options, ffn) in [(Options::new(), 136), (Options::new().bias(false), 43), (llama(), 44)] {
            let layer = LayerNormMLP::new(context, 72, ffn, options).unwrap();
            assert_layer_matches(context, &layer, (options, recipe), [&[2, 35, 72]; 2], |model, x| model.mlp(x));
        }
    }
}

#[track_caller]
fn assert_transformer_matches(context: &Context, setup: (Options, Option<Recipe>), sizes: [usize; 4]) {
    let [tokens, hidden, ffn, heads] = sizes;
    let layer = TransformerLayer::new(context, hidden, ffn, heads, setup.0).unwrap();
    assert_layer_matches(context, &layer, setup, [&[2, tokens, hidden]; 2], |model, x| model.transformer(x, 2, heads));
}

#[test]
fn a_transformer_layer_matches_in_every_precision() {
    let context = context();
    for recipe in precisions() {
        assert_transformer_matches(&context, (Options::new(), recipe), [37, 128, 96, 2]);
    }
}

#[test]
fn a_transformer_layer_matches_with_shared_heads_and_rotary_positions_on_both_paths() {
    let shared = llama().num_gqa_groups(Some(2)).kv_channels(Some(64));
    let unmasked =
        Options::new().causal(false).kv_channels(Some(128)).rotary_base(Some(500.0)).softmax_scale(Some(0.05));
    let cases = [(shared, 4, None), (unmasked, 1, None), (shared, 2, Some(Recipe::ALL[0]))];
    for (context, (options, heads, recipe)) in on_both_paths(cases) {
        assert_transformer_matches(&context, (options, recipe), [70, 40, 56, heads]);
    }
}

#[test]
fn an_embedding_sums_the_gradients_of_a_repeated_token() {
    let (context, options, ids) = (context(), Options::new(), ids(90, 7, 1));
    let (layer, tokens) = (Embedding::new(&context, 9, 21, options).unwrap(), tokens(&context, &ids, 3));
    let (y, dy) = (layer.forward(&context, &tokens).unwrap(), random(&context, &[3, 30, 21], 2));
    layer.backward(&context, &tokens, &dy).unwrap();
    let mut found = gradients(&layer);
    found.insert("y".into(), matrix(&y));
    let reference = Reference { leaves: values(&layer), options, meaning: &|model| model.embedding(&ids) };
    reference.assert_matches(None, &matrix(&dy), &found);
}

#[test]
fn cross_entropy_matches_with_huge_logits_and_ignored_targets() {
    let context = context();
    for (cols, offset) in [(5, 0.0), (1001, 0.0), (5000, 90.0)] {
        let values: Vec<f32> = (0..6 * cols).map(|index| (offset + 4.0 * noise(1, index)) as f32).collect();
        let (logits, mut targets) = (context.device().upload(&values, [2, 3, cols]).unwrap(), ids(6, cols, 2));
        targets[4] = Tokens::IGNORED;
        let loss = cross_entropy(&context, &logits, &tokens(&context, &targets, 2)).unwrap();
        let losses = matrix(&loss.losses.reshape([6, 1]).unwrap());
        assert_eq!(loss.mean().unwrap(), losses.values.iter().sum::<f64>() / 5.0);
        // The logits are `f32`, and only their gradient is rounded.
        let meaning = &|model: &models::Model| models::cross_entropy(model.leaf("logits"), &targets);
        let reference =
            Reference { leaves: [("logits".into(), matrix(&logits))].into(), options: Options::new(), meaning };
        let exact = reference.run(crate::tape::Precision::Exact, &Matrix::of(6, 1, |_, _| 0.2));
        for (found, exact, relative) in
            [(losses, &exact["y"], 0.0), (matrix(&loss.gradient), &exact["logits"], 2f64.powi(-8))]
        {
            for (found, exact) in found.values.iter().zip(&exact.values) {
                // An exponent near 100 is known to 2^-17 in `f32`.
                let floor = if relative == 0.0 { 2f64.powi(-16) } else { 2f64.powi(-22) };
                assert!((found - exact).abs() <= relative * exact.abs() + floor, "{found} for {exact}");
            }
        }
    }
}

#[test]
fn a_gpt_matches_with_learnt_and_with_rotary_positions() {
    let context = context();
    for (options, recipe) in [(Options::new(), None), (llama(), None), (Options::new(), Some(Recipe::ALL[1]))] {
        let (model, ids) =
            (Gpt::new(&context, GptShape { num_layers: 2, ..SMALL_GPT }, options).unwrap(), ids(33, 13, 1));
        scramble(&model);
        model.set_recipe(&context, recipe).unwrap();
        let (logits, saved) = model.forward(&context, &tokens(&context, &ids, 3)).unwrap();
        let dy = random(&context, logits.shape(), 2);
        model.backward(&context, saved, &dy).unwrap();
        let mut found = gradients(&model);
        found.insert("y".into(), matrix(&logits));
        let reference = Reference { leaves: values(&model), options, meaning: &|model| model.gpt(&ids, 3, 2, 1) };
        reference.assert_matches(recipe, &matrix(&dy), &found);
    }
}

#[test]
fn a_second_backward_pass_adds_to_the_gradients() {
    let context = context();
    let [x, dy] = [1, 2].map(|seed| random(&context, &[1, 9, 64], seed));
    let sizes = context.device().upload(&[4, 5], [2]).unwrap();
    let layer = TransformerLayer::new(&context, 64, 32, 1, Options::new()).unwrap();
    let experts = GroupedLinear::new(&context, 2, 64, 64, Options::new()).unwrap();
    for recipe in [None, Some(Recipe::ALL[1]), Some(Recipe::ALL[2]), Some(Recipe::ALL[3])] {
        for module in [&layer as &dyn Module, &experts] {
            module.set_recipe(&context, recipe).unwrap();
            module.clear_gradients();
        }
        let [once, twice] = [(); 2].map(|()| {
            both_passes(&context, &layer, &x, &dy);
            experts.backward(&context, experts.forward(&context, &x, &sizes).unwrap().1, &dy).unwrap();
            [gradients(&layer), gradients(&experts)].into_iter().flatten().flat_map(|(_, it)| it.values)
        });
        for (once, twice) in once.zip(twice) {
            assert!((2.0 * once - twice).abs() <= once.abs() * 2f64.powi(-22), "{recipe:?}");
        }
    }
}

#[test]
fn strided_tensors_another_stream_and_a_graph_give_the_same_bits() {
    let context = context();
    let layer = TransformerLayer::new(&context, 64, 32, 1, Options::new()).unwrap();
    let odd = |seed| random(&context, &[2, 65, 9], seed).narrow(1, 1..).unwrap().t();
    let (x, dy) = (odd(1), odd(2));
    let results = |[y, dx]: &[tilewright::Tensor<tilewright::bf16>; 2]| {
        (y.to_bytes().unwrap(), dx.to_bytes().unwrap(), gradient_bytes(&layer))
    };
    let expected = results(&both_passes(&context, &layer, &dense(&x), &dense(&dy)));

    let (aside, mut captured) = (context.on(&context.device().new_stream().unwrap()), None);
    layer.clear_gradients();
    assert!(results(&both_passes(&aside, &layer, &x, &dy)) == expected);
    layer.clear_gradients();
    let graph = capture(&aside, || captured = Some(both_passes(&aside, &layer, &x, &dy)));
    (0..2).for_each(|_| graph.launch().unwrap());
    assert!(results(&captured.unwrap()) == expected);
}

#[test]
fn no_tokens_give_no_output_and_zero_gradients() {
    let context = context();
    for (recipe, shape) in precisions().into_iter().zip([[0, 5, 64], [2, 0, 64]].into_iter().cycle()) {
        let layer = TransformerLayer::new(&context, 64, 32, 1, Options::new().rotary_base(Some(9.0))).unwrap();
        let x = random(&context, &shape, 1);
        layer.set_recipe(&context, recipe).unwrap();
        assert!(both_passes(&context, &layer, &x, &x).iter().all(|result| result.shape() == shape));
        assert!(gradients(&layer).values().flat_map(|it| &it.values).all(|&value| value == 0.0), "{recipe:?}");
    }
}

#[test]
fn an_empty_tensor_may_have_a_huge_axis() {
    let context = context();
    let x = context.device().zeros([0, 1 << 62, 8]).unwrap();
    let layer = Linear::new(&context, 8, 16, Options::new()).unwrap();
    assert_eq!(layer.infer(&context, &x).unwrap().shape(), [0, 1 << 62, 16]);
}
