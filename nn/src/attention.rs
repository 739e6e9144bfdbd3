//! Scaled dot-product attention.

use tilewright::{Arch, FlashAttention, Tensor, bf16};

use crate::error::require;
use crate::{Context, Options, Result, Saved};

const NAME: &str = "Attention";

/// The sizes and settings of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Heads {
    pub heads: usize,
    /// The key-value heads.
    pub groups: usize,
    pub head_size: usize,
    /// The factor on the scores, before the softmax.
    pub scale: f32,
    pub is_causal: bool,
}

/// Flash attention: softmax(scale · Q Kᵀ) V for each head. It has no parameters, and always runs in bf16.
///
/// Queries and the result are \[batch, queries, heads x size\], and keys and values \[batch, keys, groups x size\]. If it is
/// causal, the last query sees the last key. The same call always gives the same bits, in the backward pass too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention(pub(crate) Heads);

pub(crate) struct Kept {
    layer: Attention,
    /// Q, K, V and the output, each with an axis of heads.
    inputs: [Tensor<bf16>; 3],
    y: Tensor,
    offsets: Option<[Tensor<i32>; 2]>,
    log_sums: Tensor<f32>,
}

impl Attention {
    /// `kv_channels` is the head size: 64, 128 or 256. Reads the options `causal`, `num_gqa_groups` and `softmax_scale`.
    pub fn new(num_attention_heads: usize, kv_channels: usize, options: Options) -> Result<Self> {
        Self::within(NAME, num_attention_heads, kv_channels, options)
    }

    pub(crate) fn within(layer: &'static str, heads: usize, head_size: usize, options: Options) -> Result<Self> {
        let groups = options.num_gqa_groups.unwrap_or(heads);
        let width = ("the size of all heads together", heads.saturating_mul(head_size.max(1)));
        options.check(layer, &[("num_attention_heads", heads), ("num_gqa_groups", groups), width])?;
        require!(
            matches!(head_size, 64 | 128 | 256),
            BadLayer(layer),
            "a head has {head_size} values, and must have 64, 128 or 256"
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
        let (y, kept) = self.run(context, [q, k, v], None)?;
        Ok((y.clone(), Saved::new(None, &y, kept)))
    }

    /// As [`forward`](Self::forward), for sequences of unequal lengths that lie end to end, with no batch axis. `offsets`
    /// are those of the queries and of the keys, as [`FlashAttention::sequences`] takes them.
    pub fn forward_packed(
        &self,
        context: &Context,
        inputs: [&Tensor<bf16>; 3],
        offsets: [&Tensor<i32>; 2],
    ) -> Result<(Tensor<bf16>, Saved)> {
        let (y, kept) = self.run(context, inputs, Some(offsets))?;
        Ok((y.clone(), Saved::new(None, &y, kept)))
    }

    /// The gradients of the queries, the keys and the values.
    pub fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<[Tensor<bf16>; 3]> {
        let kept: Kept = saved.open(NAME, None, dy)?;
        if kept.layer != *self {
            return Err(Saved::foreign(NAME));
        }
        let room = |index: usize| {
            let (outer, heads) = kept.inputs[index].shape().split_last_chunk::<2>().expect("it has an axis of heads");
            context.empty([outer, &[heads[0] * heads[1]]].concat())
        };
        let gradients = [room(0)?, room(1)?, room(2)?];
        kept.run_back(context, dy, gradients.each_ref())?;
        Ok(gradients)
    }

    /// The elements per token of Q, and of K (or V).
    pub(crate) fn widths(&self) -> [usize; 2] {
        [self.0.heads, self.0.groups].map(|heads| heads * self.0.head_size)
    }

    pub(crate) fn run(
        &self,
        context: &Context,
        [q, k, v]: [&Tensor<bf16>; 3],
        offsets: Option<[&Tensor<i32>; 2]>,
    ) -> Result<(Tensor<bf16>, Kept)> {
        let (of_q, of_k, of_v) = (q.shape(), k.shape(), v.shape());
        let ([width, shared_width], batch) = (self.widths(), if offsets.is_some() { "" } else { "batch, " });
        let fits = match (of_q, of_k, offsets) {
            (&[a, _, b], &[c, _, d], None) => (a, b, d) == (c, width, shared_width),
            (&[_, b], &[_, d], Some(_)) => (b, d) == (width, shared_width),
            _ => false,
        };
        require!(
            fits && of_k == of_v,
            BadInput(NAME),
            "q, k and v have shapes {of_q:?}, {of_k:?} and {of_v:?}, but q must be [{batch}queries, {width}], and the others \
             [{batch}keys, {shared_width}]"
        );
        let (queries, keys) = (of_q[of_q.len() - 2], of_k[of_k.len() - 2]);
        require!(
            keys >= if self.0.is_causal && offsets.is_none() { queries } else { queries.min(1) },
            BadInput(NAME),
            "with {queries} queries and {keys} keys, the first query would see no key"
        );
        let inputs = [self.by_heads(q)?, self.by_heads(k)?, self.by_heads(v)?];
        let (y, log_sums) = self.flash(context, &inputs, offsets).forward()?;
        let offsets = offsets.map(|both| both.map(Tensor::clone));
        Ok((y.reshape(of_q)?.typed()?, Kept { layer: *self, inputs, offsets, y, log_sums }))
    }

    /// The view of x whose last axis is split into heads.
    fn by_heads(&self, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
        let ((&cols, outer), (&step, strides)) =
            x.shape().split_last().zip(x.strides().split_last()).expect("x has axes");
        let size = self.0.head_size;
        Ok(x.as_strided([outer, &[cols / size, size]].concat(), [strides, &[size * step, step]].concat(), 0)?)
    }

    fn flash<'a>(
        &self,
        context: &'a Context,
        [q, k, v]: &'a [Tensor<bf16>; 3],
        offsets: Option<[&'a Tensor<i32>; 2]>,
    ) -> FlashAttention<'a> {
        let flash = FlashAttention::new(q, k, v).causal(self.0.is_causal).scale(self.0.scale);
        let flash = flash.portable(context.arch() == Arch::Sm80).on(context.stream());
        offsets.map_or(flash, |[queries, keys]| flash.sequences(queries, keys))
    }
}

impl Kept {
    pub fn run_back(self, context: &Context, dy: &Tensor<bf16>, gradients: [&Tensor<bf16>; 3]) -> Result<()> {
        let Self { layer, inputs, offsets, y, log_sums } = &self;
        let [dq, dk, dv] = gradients.map(|gradient| layer.by_heads(gradient));
        let flash = layer.flash(context, inputs, offsets.as_ref().map(<[_; 2]>::each_ref));
        Ok(flash.backward_into(y, log_sums, &layer.by_heads(dy)?, [&dq?, &dk?, &dv?])?)
    }
}
