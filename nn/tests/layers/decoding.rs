//! A decoder's attention over its KV cache.

use tilewright_nn::launch::decoding::{CachedAttention, Position, Rotation};

use crate::fixtures::{noise, on_both_paths, random, tensor};

/// The weights are rounded to bf16 in the sum and in its divisor, and so is the result. The rest is `f32` arithmetic.
const RELATIVE_BOUND: f64 = 3.01 / 256.0;

#[test]
fn split_attention_matches_at_any_length_and_reads_no_other_key() {
    // The head size, heads, KV heads, cached tokens, new tokens and window.
    let cases = [
        (64, 1, 1, 0, 1, None),
        (128, 8, 2, 15, 2, None),
        (64, 18, 2, 530, 1, None),
        (256, 3, 1, 200, 1, None),
        (128, 7, 1, 300, 3, Some(77)),
    ];
    for (ref context, (size, heads, kv_heads, cached, tokens, window)) in on_both_paths(cases) {
        let (device, capacity) = (context.device(), cached + tokens + 5);
        let first_key = |token: usize| (cached + token + 1).saturating_sub(window.unwrap_or(usize::MAX));
        let cache = tensor(context, &[2, capacity, kv_heads, size], |index| {
            let is_read = (first_key(0)..cached).contains(&(index / (kv_heads * size) % capacity));
            if is_read { 2.0 * noise(1, index) } else { f64::NAN }
        });
        let (rates, rotation) =
            (device.zeros([size / 2]).unwrap(), Rotation { is_interleaved: false, magnitude: 1.0, epsilon: 0.0 });
        let attention = CachedAttention { heads, size, cache, window, rates, rotation, gains: None };
        let projected = random(context, &[tokens, (heads + 2 * kv_heads) * size], 2);
        let position = Position { on_device: &device.upload(&[cached as u32], [1]).unwrap(), on_host: None };
        let found = attention.run(context, &projected, position).unwrap().to_f64().unwrap();

        let (projected, cache) = (projected.to_f64().unwrap(), attention.cache.to_f64().unwrap());
        for (row, found) in found.chunks(size).enumerate() {
            let (token, head) = (row / heads, row % heads);
            let query = &projected[(token * (heads + 2 * kv_heads) + head) * size..][..size];
            let entry = |at: usize| &cache[(at * kv_heads + head / (heads / kv_heads)) * size..][..size];
            let score = |key| query.iter().zip(entry(key)).map(|(q, k)| q * k).sum::<f64>() / (size as f64).sqrt();
            let weights: Vec<_> = (first_key(token)..=cached + token).map(|key| (key, score(key).exp())).collect();
            let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
            for (col, found) in found.iter().enumerate() {
                let terms = weights.iter().map(|&(key, weight)| weight / total * entry(capacity + key)[col]);
                let (expected, magnitude) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
                assert!(
                    (found - expected).abs() <= RELATIVE_BOUND * magnitude,
                    "{size} {row} {col}: {found} {expected}"
                );
            }
        }
    }
}
