//! Scaled dot-product attention.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::launch::attention::{self as launch, Heads};
use crate::launch::copy;
use crate::options::MAX_SIZE;
use crate::{Context, Options, Result, Saved, rows};

const NAME: &str = "Attention";

/// Flash attention: softmax(scale · Q Kᵀ) V for each head. It has no parameters, and always runs in bf16.
///
/// Queries and the result are \[batch, queries, heads x size\], and keys and values \[batch, keys, groups x size\]. If it is
/// causal, the last query sees the last key. The same call always gives the same bits, in the backward pass too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention(pub(crate) Heads);

pub(crate) struct Kept {
    layer: Attention,
    inputs: [Tensor<bf16>; 3],
    y: Tensor<bf16>,
    log_sums: Tensor<f32>,
}

impl Attention {
    /// `kv_channels` is the head size, 64 or 128. Reads the options `causal`, `num_gqa_groups` and `softmax_scale`.
    pub fn new(num_attention_heads: usize, kv_channels: usize, options: Options) -> Result<Self> {
        Self::within(NAME, num_attention_heads, kv_channels, options)
    }

    pub(crate) fn within(layer: &'static str, heads: usize, head_size: usize, options: Options) -> Result<Self> {
        let groups = options.num_gqa_groups.unwrap_or(heads);
        let width = ("the size of all heads together", heads.saturating_mul(head_size.max(1)));
        options.check(layer, &[("num_attention_heads", heads), ("num_gqa_groups", groups), width])?;
        require!(
            matches!(head_size, 64 | 128),
            BadLayer(layer),
            "a head has {head_size} values, and must have 64 or 128"
        );
        require!(
            heads.is_multiple_of(groups),
            BadLayer(layer),
            "{heads} heads cannot be divided evenly among {groups} groups; num_gqa_groups must divide the heads"
        );
        let scale = options.softmax_scale.unwrap_or((head_size as f32).sqrt().recip());
        Ok(Self(Heads { heads, groups, head_size, scale, is_causal: options.causal }))
    }

    /// Returns the output and the saved state. Do not change q, k, v or the output before the backward pass.
    pub fn forward(
        &self,
        context: &Context,
        q: &Tensor<bf16>,
        k: &Tensor<bf16>,
        v: &Tensor<bf16>,
    ) -> Result<(Tensor<bf16>, Saved)> {
        let (y, kept) = self.run(context, [q, k, v])?;
        Ok((y.clone(), Saved::new(None, &y, kept)))
    }

    /// The gradients of the queries, the keys and the values.
    pub fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<[Tensor<bf16>; 3]> {
        let kept: Kept = saved.open(NAME, None, dy)?;
        if kept.layer != *self {
            return Err(Saved::foreign(NAME));
        }
        // With no queries, no kernel runs.
        let room = |index: usize| {
            let shape = kept.inputs[index].shape();
            if dy.is_empty() { Ok(context.stream.zeros(shape)?) } else { context.empty(shape) }
        };
        let gradients = [room(0)?, room(1)?, room(2)?];
        kept.run_back(context, &readable(context, &rows::contiguous(context, dy)?)?, gradients.each_ref())?;
        Ok(gradients)
    }

    /// The elements per token of Q, and of K (or V).
    pub(crate) fn widths(&self) -> [usize; 2] {
        [self.0.heads, self.0.groups].map(|heads| heads * self.0.head_size)
    }

    pub(crate) fn run(&self, context: &Context, [q, k, v]: [&Tensor<bf16>; 3]) -> Result<(Tensor<bf16>, Kept)> {
        let (of_q, of_k, of_v) = (q.shape(), k.shape(), v.shape());
        let [width, shared_width] = self.widths();
        require!(
            matches!((of_q, of_k), (&[a, _, b], &[c, _, d]) if (a, b, d) == (c, width, shared_width)) && of_k == of_v,
            BadInput(NAME),
            "q, k and v have shapes {of_q:?}, {of_k:?} and {of_v:?}, but q must be [batch, queries, {width}], and the others \
             [batch, keys, {shared_width}]"
        );
        let (queries, keys) = (of_q[1], of_k[1]);
        require!(
            queries.max(keys) <= MAX_SIZE,
            BadInput(NAME),
            "a sequence has {} tokens; the limit is {MAX_SIZE}",
            queries.max(keys)
        );
        require!(
            keys >= if self.0.is_causal { queries } else { queries.min(1) },
            BadInput(NAME),
            "with {queries} queries and {keys} keys, the first query would see no key"
        );
        let inputs = [readable(context, q)?, readable(context, k)?, readable(context, v)?];
        let (y, log_sums) = launch::attend(context, &self.0, inputs.each_ref())?;
        Ok((y.clone(), Kept { layer: *self, inputs, y, log_sums }))
    }
}

impl Kept {
    pub fn run_back(self, context: &Context, dy: &Tensor<bf16>, gradients: [&Tensor<bf16>; 3]) -> Result<()> {
        launch::gradients(context, &self.layer.0, self.inputs.each_ref(), (&self.y, &self.log_sums), dy, gradients)
    }
}

/// Returns x if its rows are contiguous, non-overlapping and 16-byte aligned, and otherwise a row-major copy.
fn readable(context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
    let (shape, strides) = (x.shape(), x.strides());
    let steps_well = |axis: usize| shape[axis] == 1 || (strides[axis] >= shape[2] && strides[axis].is_multiple_of(8));
    if strides[2] == 1 && steps_well(0) && steps_well(1) && x.address().is_multiple_of(16) {
        Ok(x.clone())
    } else {
        copy::copy_of(context, x)
    }
}
