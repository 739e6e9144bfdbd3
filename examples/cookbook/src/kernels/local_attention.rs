use tilewright_dsl::prelude::*;

attention! {
    /// Gemma 2's local attention: each query sees the last `window` keys, and scores are soft-capped at `cap`.
    pub LocalAttention {
        inputs: [f16],
        heads: [64, 128, 256],
        arguments: [window: i32, cap: f32],
        mask: |at| at.query + 1 - window..at.query + 1,
        score: |score, _| cap * (score / cap).tanh(),
        reference: |score, at| (0..window as i32).contains(&(at.query - at.key)).then(|| cap * (score / cap).tanh()),
    }
}
