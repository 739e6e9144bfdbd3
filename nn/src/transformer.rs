//! A whole transformer layer.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::layer::{Passes, layer};
use crate::projection::{Beside, Mode};
use crate::rows::{self, Matrix};
use crate::self_attention::{self, SelfAttention};
use crate::{Attention, Context, KvCache, LayerNormMLP, Module, Options, Parameter, Parts, Result, mlp};

/// Self-attention and then an MLP, each pre-normalised and with a residual connection, on \[batch, tokens, hidden\].
///
/// Its parameters are those of `self_attention.layernorm_qkv`, a [`LayerNormLinear`](crate::LayerNormLinear) whose rows give
/// all queries, then all keys, then all values; of `self_attention.proj`, a [`Linear`](crate::Linear); and of `layernorm_mlp`,
/// a [`LayerNormMLP`]. It has no dropout.
#[derive(Debug)]
pub struct TransformerLayer {
    attention: SelfAttention,
    mlp: LayerNormMLP,
}

pub(crate) type Kept = (self_attention::Kept, mlp::Kept);

impl TransformerLayer {
    /// Creates the layer. Reads every option except `parallel_mode`.
    pub fn new(
        context: &Context,
        hidden_size: usize,
        ffn_hidden_size: usize,
        num_attention_heads: usize,
        options: Options,
    ) -> Result<Self> {
        let heads = num_attention_heads;
        options.check(
            Self::NAME,
            &[("hidden_size", hidden_size), ("ffn_hidden_size", ffn_hidden_size), ("num_attention_heads", heads)],
        )?;
        require!(
            options.kv_channels.is_some() || hidden_size.is_multiple_of(heads),
            BadLayer(Self::NAME),
            "{heads} heads do not divide a hidden size of {hidden_size}; set the option kv_channels"
        );
        let attention =
            Attention::within(Self::NAME, heads, options.kv_channels.unwrap_or(hidden_size / heads), options)?;
        Ok(Self {
            attention: SelfAttention::new(context, Self::NAME, hidden_size, attention, options)?,
            mlp: LayerNormMLP::new(context, hidden_size, ffn_hidden_size, options)?,
        })
    }

    /// An empty cache, for `batch` sequences of up to `capacity` tokens.
    pub fn cache(&self, context: &Context, batch: usize, capacity: usize) -> Result<KvCache> {
        KvCache::new(context, [batch, capacity, 2 * self.attention.widths()[1]])
    }

    /// As [`infer`](crate::Layer::infer), for tokens that follow those in `cache`. On success they are appended to it.
    ///
    /// It cannot be captured in a graph, as the position moves on with each call.
    pub fn extend(&self, context: &Context, x: &Tensor<bf16>, cache: &mut KvCache) -> Result<Tensor<bf16>> {
        require!(
            !context.stream.is_in_any_capture()?,
            BadInput(Self::NAME),
            "each replay of a graph would write to the same position of the cache; call `extend` outside the capture"
        );
        let (flat, len) = (rows::of(context, Self::NAME, x, self.first().value().len())?, cache.len());
        let outer @ [batch, tokens] = sequences(rows::outer(x))?;
        cache.check(Self::NAME, [batch, tokens, 2 * self.attention.widths()[1]])?;
        let y = self.run_with(context, Mode::Infer, &flat, outer, Some(cache)).inspect_err(|_| cache.truncate(len))?.0;
        rows::unflatten(&y, &outer)
    }

    fn run_with(
        &self,
        context: &Context,
        mode: Mode,
        x: &Matrix,
        outer: [usize; 2],
        cache: Option<&mut KvCache>,
    ) -> Result<(Matrix, Kept)> {
        let (middle, of_attention) = self.attention.run(context, mode, x, outer, cache)?;
        let (y, of_mlp) = self.mlp.run_beside(context, mode, &middle, Beside::Residual(&middle))?;
        Ok((y, (of_attention, of_mlp)))
    }
}

fn sequences(outer: &[usize]) -> Result<[usize; 2]> {
    let axes = outer.len() + 1;
    require!(axes == 3, BadInput(TransformerLayer::NAME), "x has {axes} axes, but must be [batch, tokens, hidden]");
    Ok([outer[0], outer[1]])
}

impl Module for TransformerLayer {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.add("self_attention", &self.attention);
        parts.add("layernorm_mlp", &self.mlp);
    }
}

impl Passes for TransformerLayer {
    const NAME: &'static str = "TransformerLayer";
    type Kept = Kept;

    fn first(&self) -> &Parameter {
        self.attention.qkv.first()
    }

    fn run(&self, context: &Context, mode: Mode, x: &Matrix, outer: &[usize]) -> Result<(Matrix, Kept)> {
        self.run_with(context, mode, x, sequences(outer)?, None)
    }

    fn run_back(&self, context: &Context, (of_attention, of_mlp): Kept, dy: &Matrix) -> Result<Matrix> {
        let of_middle = self.mlp.run_back_beside(context, of_mlp, dy, Some(dy))?;
        self.attention.run_back(context, of_attention, &of_middle)
    }
}

layer!(TransformerLayer);
