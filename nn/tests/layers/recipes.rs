//! What holds under every recipe: scales are never stale, experts are apart, and an infinite gradient stays non-finite.

use tilewright::recipe::Recipe;
use tilewright::{Tensor, bf16};
use tilewright_nn::{Checkpoint, Context, GroupedLinear, Layer, Linear, Module, Options};

use crate::comparison::both_passes;
use crate::fixtures::{context, gradient_bytes, noise, on_both_paths, random, scramble, tensor, weight};

const WIDTH: usize = 32;

fn linear(context: &Context, recipe: Recipe) -> Linear {
    let layer = Linear::new(context, WIDTH, WIDTH, Options::new().bias(false)).unwrap();
    scramble(&layer);
    layer.set_recipe(context, Some(recipe)).unwrap();
    layer
}

/// The bytes of y, dx and dW, for inputs and gradients of about this size.
fn step(context: &Context, layer: &Linear, size: f64) -> Vec<Vec<u8>> {
    let [x, dy] = [1, 2].map(|seed| tensor(context, &[16, WIDTH], |at| size * noise(seed, at)));
    layer.clear_gradients();
    let passes = both_passes(context, layer, &x, &dy).map(|it| it.to_bytes().unwrap());
    layer.update_scales(context).unwrap();
    [passes.to_vec(), gradient_bytes(layer)].concat()
}

#[test]
fn the_first_delayed_step_has_the_bits_of_current_scaling_also_after_weights_are_loaded() {
    let context = context();
    let (delayed, current) = (linear(&context, Recipe::ALL[0]), linear(&context, Recipe::ALL[1]));
    let agree = |size| step(&context, &delayed, size) == step(&context, &current, size);
    assert!(agree(1e-9));
    assert!(!agree(1e-6), "the second step is scaled by the first");
    scramble(&delayed);
    assert!(agree(1e-3));
    Checkpoint::of(&current, None).unwrap().restore_weights(&delayed).unwrap();
    assert!(agree(1.0));
    for layer in [&delayed, &current] {
        weight(layer).value().write(&[bf16::from_f32(100.0); WIDTH * WIDTH]).unwrap();
    }
    assert!(agree(1.0), "a weight's scale is its own");
}

#[test]
fn inference_between_steps_changes_nothing() {
    let context = context();
    for recipe in Recipe::ALL {
        let [plain, interrupted] = [(); 2].map(|()| linear(&context, recipe));
        for _ in 0..3 {
            interrupted.infer(&context, &tensor(&context, &[4, WIDTH], |at| 1e4 * noise(3, at))).unwrap();
            assert!(step(&context, &plain, 1.0) == step(&context, &interrupted, 1.0), "{recipe}");
        }
    }
}

#[test]
fn an_infinite_gradient_stays_non_finite() {
    for (ref context, recipe) in on_both_paths(Recipe::ALL) {
        let layer = linear(context, recipe);
        step(context, &layer, 1.0);
        layer.clear_gradients();
        let dy = tensor(context, &[16, WIDTH], |at| if at == 40 { f64::INFINITY } else { 1.0 });
        let [_, dx] = both_passes(context, &layer, &random(context, &[16, WIDTH], 1), &dy);
        for values in [dx.to_f64(), weight(&layer).gradient().unwrap().to_f64()] {
            assert!(values.unwrap().iter().any(|value| !value.is_finite()), "{recipe}");
        }
    }
}

#[test]
fn an_expert_gives_the_same_bits_whatever_its_neighbours_and_the_spare_rows_hold() {
    const SIZES: [i32; 4] = [5, 0, 140, 3];
    const OWN: std::ops::Range<usize> = 5..145;
    for (ref context, recipe) in on_both_paths(Recipe::ALL) {
        let sizes = context.device().upload(&SIZES, [4]).unwrap();
        let run = |others: f64| {
            let layer = GroupedLinear::new(context, 4, WIDTH, WIDTH, Options::new().bias(false)).unwrap();
            let values = |seed, own: std::ops::Range<usize>| {
                move |at| noise(seed, at) * if own.contains(&(at / WIDTH)) { 1.0 } else { others }
            };
            let weights = tensor(context, &[4, WIDTH, WIDTH], values(1, 2 * WIDTH..3 * WIDTH));
            weight(&layer).load(&weights.to_vec().unwrap()).unwrap();
            layer.set_recipe(context, Some(recipe)).unwrap();
            let [x, dy] = [2, 3].map(|seed| tensor(context, &[160, WIDTH], values(seed, OWN)));
            [(); 2].map(|()| {
                let (y, saved) = layer.forward(context, &x, &sizes).unwrap();
                let dx = layer.backward(context, saved, &dy).unwrap();
                layer.update_scales(context).unwrap();
                let dw = weight(&layer).take_gradient().unwrap();
                assert!(dw.narrow(0, 1..2).unwrap().to_f64().unwrap().iter().all(|&it| it == 0.0), "{recipe}: empty");
                let own = |rows: &Tensor<bf16>| rows.narrow(0, OWN).unwrap().to_bytes().unwrap();
                [own(&y), own(&dx), dw.narrow(0, 2..3).unwrap().to_bytes().unwrap()]
            })
        };
        let usual = run(1.0);
        for others in [2f64.powi(20), f64::NAN] {
            assert!(run(others) == usual, "{recipe} beside {others}");
        }
    }
}
