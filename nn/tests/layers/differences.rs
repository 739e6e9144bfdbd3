//! The reference's gradients against finite differences, and the judge against wrong results.

use tilewright_nn::{Gpt, GroupedLinear, LayerNormMLP, Options};

use crate::comparison::{Reference, both_passes, trial, values};
use crate::fixtures::{SMALL_GPT, context, ids, llama, noise, scramble};
use crate::models::cross_entropy;
use crate::tape::{Matrix, Precision, dot};

const STEP: f64 = 1e-6;

/// Moves each leaf in turn along a random direction.
fn assert_slopes_match(mut reference: Reference, dy: &Matrix) {
    let gradients = reference.run(Precision::Exact, dy);
    for (name, start) in reference.leaves.clone() {
        let direction = Matrix::of(start.rows, start.cols, |i, j| noise(7, i * start.cols + j));
        let mut loss = |step: f64| {
            let moved = Matrix::of(start.rows, start.cols, |i, j| start.at(i, j) + step * direction.at(i, j));
            reference.leaves.insert(name.clone(), moved);
            dot(&reference.run(Precision::Exact, dy)["y"].values, &dy.values)
        };
        let slope = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
        let expected = dot(&gradients[&name].values, &direction.values);
        let allowed = 1e-6 * (1.0 + expected.abs());
        assert!(expected != 0.0 && (slope - expected).abs() <= allowed, "{name}: {slope} and {expected}");
        reference.leaves.insert(name, start);
    }
}

#[test]
fn the_reference_of_a_whole_model_matches_finite_differences() {
    let llama = llama().rotary_base(Some(100.0)).kv_channels(Some(64)).num_gqa_groups(Some(1));
    let llama = llama.zero_centered_gamma(true).causal(false);
    for (options, heads) in [(Options::new(), 1), (llama, 2)] {
        let shape = tilewright_nn::GptShape { num_attention_heads: heads, ..SMALL_GPT };
        let model = Gpt::new(&context(), shape, options.init_std(0.0)).unwrap();
        scramble(&model);
        let (tokens, targets) = (ids(6, 13, 1), ids(6, 13, 2));
        let meaning = &|model: &crate::models::Model| cross_entropy(&model.gpt(&tokens, 2, 1, heads), &targets);
        let reference = Reference { leaves: values(&model), options, meaning };
        assert_slopes_match(reference, &Matrix::of(6, 1, |i, _| noise(3, i)));
    }
}

#[test]
fn the_reference_of_groups_matches_finite_differences() {
    let (options, layer) = (Options::new(), GroupedLinear::new(&context(), 3, 4, 5, Options::new()).unwrap());
    let mut leaves = values(&layer);
    leaves.insert("x".into(), Matrix::of(6, 4, |i, j| noise(1, 4 * i + j)));
    let reference = Reference { leaves, options, meaning: &|model| model.grouped(model.leaf("x"), &[2, 0, 3]) };
    assert_slopes_match(reference, &Matrix::of(6, 5, |i, j| noise(2, 5 * i + j)));
}

#[test]
fn the_judge_sees_a_result_that_is_off_by_a_fiftieth_or_in_one_value() {
    let (context, options) = (context(), Options::new());
    let layer = LayerNormMLP::new(&context, 32, 48, options).unwrap();
    let (leaves, dy, found) =
        trial(&context, (&layer, None), [&[20, 32]; 2], |x, dy| both_passes(&context, &layer, x, dy));
    let reference = Reference { leaves, options, meaning: &|model| model.mlp(model.leaf("x")).stored() };
    reference.assert_matches(None, &dy, &found);
    let spoilers: [fn(&mut [f64]); 3] =
        [|all| all.iter_mut().for_each(|value| *value *= 1.02), |all| all[3] += 0.5, |all| all[3] = f64::NAN];
    for (name, spoil) in found.keys().flat_map(|name| spoilers.map(|spoil| (name, spoil))) {
        let mut spoilt = found.clone();
        spoil(&mut spoilt.get_mut(name).unwrap().values);
        assert_eq!(reference.faults(None, &dy, &spoilt).len(), 1, "{name}");
    }
}
