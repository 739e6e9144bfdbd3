//! AdamW, and the count of memory.

use tilewright::{Device, bf16};
use tilewright_nn::{AdamW, Context, Linear, Options};

use crate::comparison::both_passes;
use crate::fixtures::{context, random, weight};

#[test]
fn weights_follow_the_rule_in_f64_even_by_steps_too_small_for_bf16() {
    let context = context();
    let (layer, mut optimizer) =
        (Linear::new(&context, 9, 31, Options::new().bias(false).init_std(1.0)).unwrap(), AdamW::new(4e-4));
    (optimizer.betas, optimizer.weight_decay, optimizer.eps) = ([0.75, 0.5], 2.0, 0.125);
    let weight = weight(&layer);
    let start = weight.value().to_f64().unwrap();
    let mut states: Vec<[f64; 3]> = start.iter().map(|&weight| [weight, 0.0, 0.0]).collect();
    for step in 1..=20 {
        both_passes(&context, &layer, &random(&context, &[4, 9], step as u64 % 2), &random(&context, &[4, 31], 5));
        for ([weight, first, second], slope) in states.iter_mut().zip(weight.gradient().unwrap().to_f64().unwrap()) {
            (*first, *second) = (0.75 * *first + 0.25 * slope, 0.5 * *second + 0.5 * slope * slope);
            let (mean, square) = (*first / (1.0 - 0.75f64.powi(step)), *second / (1.0 - 0.5f64.powi(step)));
            *weight -= 4e-4 * (2.0 * *weight + mean / (square.sqrt() + 0.125));
        }
        optimizer.step(&context, &layer).unwrap();
        assert!(weight.gradient().is_none());
    }
    let found = weight.value().to_f64().unwrap();
    for (found, [exact, ..]) in found.iter().zip(&states) {
        // 20 steps in `f32` may cross the middle between two values of bf16.
        let nearest =
            [-1.0, 1.0].map(|side| f64::from(bf16::from_f32((exact + side * 2f64.powi(-18)) as f32).to_f32()));
        assert!((nearest[0]..=nearest[1]).contains(found), "{found} for {exact}");
    }
    assert!(found.iter().zip(start).any(|(found, start)| start.abs() > 1.0 && *found != start));
}

#[test]
fn weights_that_are_written_replace_their_masters() {
    let context = context();
    let (layer, mut optimizer) = (Linear::new(&context, 2, 1, Options::new()).unwrap(), AdamW::new(1e-6));
    for values in [[1.0, -2.0], [64.0, 0.5]] {
        weight(&layer).value().write(&values.map(bf16::from_f32)).unwrap();
        both_passes(&context, &layer, &random(&context, &[1, 2], 1), &random(&context, &[1, 1], 2));
        optimizer.step(&context, &layer).unwrap();
        assert_eq!(weight(&layer).value().to_vec().unwrap(), values.map(bf16::from_f32));
    }
}

#[test]
fn first_weights_depend_on_the_seed_and_the_order_alone() {
    let weights = |seed| {
        let context = context().seed(seed);
        [(); 2].map(|()| weight(&Linear::new(&context, 64, 64, Options::new()).unwrap()).value().to_f64().unwrap())
    };
    let [first, second] = weights(1);
    assert!(weights(1)[0] == first && second != first && !weights(2).contains(&first) && !weights(2).contains(&second));
    let deviation = (first.iter().map(|value| value * value).sum::<f64>() / 4096.0).sqrt();
    assert!((deviation / 0.023 - 1.0).abs() < 4.0 / (2.0 * 4096f64).sqrt(), "{deviation}");
}

#[test]
fn a_device_counts_its_tensors_and_their_peak() {
    let device = Device::simulator();
    let layer = Linear::new(&Context::new(&device).unwrap(), 10, 30, Options::new()).unwrap();
    // The first weights are drawn in `f32`.
    assert_eq!([device.held_bytes(), device.take_peak_bytes(), device.take_peak_bytes()], [660, 1800, 660]);
    drop(layer);
    assert_eq!(device.held_bytes(), 0);
}
