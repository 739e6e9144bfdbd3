//! Attention variants that reach what the stock one and the cookbook's do not.

use tilewright_dsl::prelude::*;

attention! {
    /// ALiBi with a slope for each head, over a prefix that all queries see, and with every third key hidden.
    pub Sloped {
        inputs: [bf16],
        heads: [64],
        arguments: [slopes: View<f32, 1>, prefix: i32],
        mask: |at| 0..prefix.max(at.query + 1),
        score: |score, at| {
            if at.key % 3 == 1 { Score::HIDDEN } else { score - slopes.load([at.head]) * (at.query - at.key).abs() as f32 }
        },
        reference: |score, at| {
            let is_seen = (at.key <= at.query || at.key < prefix as i32) && at.key % 3 != 1;
            is_seen.then(|| score - slopes[at.head as usize] * f64::from((at.query - at.key).abs()))
        },
    }

    /// Causal attention within documents. `starts` has the first key of each query's document.
    pub Documents {
        inputs: [f16],
        heads: [64],
        arguments: [starts: View<i32, 2>],
        mask: |at| starts.load([at.batch, (at.query - (at.keys - at.queries)) as u32])..at.query + 1,
        reference: |score, at| {
            let start = starts[[at.batch as usize, (at.query - (at.keys - at.queries)) as usize]];
            (start as i32..=at.query).contains(&at.key).then_some(score)
        },
    }

    /// Every query sees the same part of a KV cache.
    pub Cached {
        inputs: [f16],
        heads: [64],
        arguments: [start: i32, end: i32],
        mask: |_| start..end,
        reference: |score, at| (start as i32..end as i32).contains(&at.key).then_some(score),
    }

    /// Its range of keys falls, which no mask may.
    pub Backwards {
        inputs: [f16],
        heads: [64],
        mask: |at| 0..at.keys - at.query,
        reference: |score, at| (at.key < at.keys - at.query).then_some(score),
    }
}
