//! The cookbook's attention with a sliding window and soft-capping.

use serde_json::json;
use tilewright::{DType, FlashAttention, Result, Stream, Tensor};
use tilewright_cookbook::LocalAttention;

use super::{Peer, Prepared, dot, is_close};

/// Gemma 2's cap on the scores, and the query heads that share one of its KV heads.
const CAP: f64 = 50.0;
const SHARE: usize = 2;

/// Causal self-attention over a window.
#[derive(Clone, Copy, Debug)]
pub struct LocalCase {
    /// The batch, the tokens, the query heads and the head size.
    pub shape: [usize; 4],
    /// The keys that a query sees.
    pub window: usize,
    /// Whether the backward pass is timed too.
    pub has_backward: bool,
}

impl LocalCase {
    /// Each head size, forward alone and with the backward pass. The last is Gemma 2 9B's.
    pub(super) fn suite() -> impl Iterator<Item = Self> {
        let sizes = [
            ([4, 8192, 32, 64], 1024),
            ([2, 8192, 32, 128], 1024),
            ([2, 8192, 32, 128], 4096),
            ([2, 8192, 16, 256], 4096),
        ];
        sizes
            .into_iter()
            .flat_map(|(shape, window)| [false, true].map(|has_backward| Self { shape, window, has_backward }))
    }

    pub(super) fn name(&self) -> String {
        let Self { shape: [batch, tokens, heads, size], window, has_backward } = self;
        format!("attention{}-{batch}x{tokens}x{heads}x{size}-w{window}", if *has_backward { "_step" } else { "" })
    }

    /// The forward pass counts as two GEMMs over the visible pairs, and the backward pass as five.
    pub(super) fn flops(&self) -> f64 {
        let Self { shape: [batch, tokens, heads, size], window, has_backward } = *self;
        let pairs: usize = (1..=tokens).map(|seen| seen.min(window)).sum();
        2.0 * (batch * heads * size * pairs) as f64 * if has_backward { 7.0 } else { 2.0 }
    }

    /// Whether y, and dq if there is one, are right for the last query of the last head.
    fn is_right(&self, [q, k, v, dy]: &[Tensor; 4], y: &Tensor, dq: Option<&Tensor>) -> Result<bool> {
        let Self { shape: [batch, tokens, _, size], window, .. } = *self;
        let last = |tensor: &Tensor, count: usize| {
            tensor
                .narrow(0, batch - 1..)?
                .narrow(1, tokens - count.min(tokens)..)?
                .narrow(2, tensor.shape()[2] - 1..)?
                .to_f64()
        };
        let (q, dy, k, v, scale) =
            (last(q, 1)?, last(dy, 1)?, last(k, window)?, last(v, window)?, (size as f64).sqrt().recip());
        let bent: Vec<_> = k.chunks(size).map(|key| (dot(&q, key) * scale / CAP).tanh()).collect();
        let total: f64 = bent.iter().map(|tanh| (CAP * tanh).exp()).sum();
        let weights: Vec<_> = bent.iter().map(|tanh| (CAP * tanh).exp() / total).collect();
        let mix = |factors: &[f64], rows: &[f64]| -> Vec<f64> {
            (0..size)
                .map(|col| factors.iter().zip(rows.chunks(size)).map(|(factor, row)| factor * row[col]).sum())
                .collect()
        };
        let exact = mix(&weights, &v);
        let ds = |(key, value): (usize, &[f64])| {
            weights[key] * (dot(&dy, value) - dot(&dy, &exact)) * (1.0 - bent[key].powi(2)) * scale
        };
        let of_dq = mix(&v.chunks(size).enumerate().map(ds).collect::<Vec<_>>(), &k);
        let dq = dq.map(|dq| last(dq, 1)).transpose()?;
        Ok(is_close(&last(y, 1)?, &exact, 1.0 / 512.0) && dq.is_none_or(|dq| is_close(&dq, &of_dq, 1.0 / 256.0)))
    }

    pub(super) fn prepare(self, stream: &Stream, portable: bool) -> Result<Prepared> {
        let Self { shape: shape @ [batch, tokens, heads, size], window, has_backward } = self;
        let random = |heads, seed| stream.device().random(DType::F16, [batch, tokens, heads, size], seed);
        let (tensors, own) = (
            [random(heads, 1)?, random(heads / SHARE, 2)?, random(heads / SHARE, 3)?, random(heads, 4)?],
            stream.clone(),
        );
        let step = move |[q, k, v, dy]: &[Tensor; 4]| {
            let attention = FlashAttention::new(q, k, v).family::<LocalAttention>((window as i32, CAP as f32));
            let attention = attention.portable(portable).on(&own);
            let (y, log_sums) = attention.forward()?;
            let gradients = has_backward.then(|| attention.backward(&y, &log_sums, dy)).transpose()?;
            Result::Ok((y, gradients))
        };
        let (y, gradients) = step(&tensors)?;
        let is_right = self.is_right(&tensors, &y, gradients.as_ref().map(|[dq, ..]| dq))?;
        let request = json!({
            "do": "prepare-flex", "shape": shape, "share": SHARE, "window": window, "cap": CAP, "backward": has_backward,
        });
        Ok(Prepared {
            variant: "LocalAttention",
            is_right,
            launch: Box::new(move || step(&tensors).map(drop)),
            peer: Peer::Torch(request),
        })
    }
}
