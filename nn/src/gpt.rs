//! A causal language model.

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::launch::sums::Partial;
use crate::launch::tokens as launch;
use crate::layer::Passes;
use crate::norm::{self, Norm};
use crate::projection::Mode;
use crate::rows::{self, Matrix};
use crate::{
    Context, Embedding, KvCache, Layer, Module, Options, Parts, Result, Saved, Tokens, TransformerLayer, transformer,
};

const NAME: &str = "Gpt";
const MAX_LAYERS: usize = 1024;

/// The sizes of a [`Gpt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GptShape {
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub positions: usize,
    /// The size of a token's vector.
    pub hidden_size: usize,
    /// The width of an MLP's hidden layer.
    pub ffn_hidden_size: usize,
    /// The number of attention heads in a layer.
    pub num_attention_heads: usize,
    /// The number of layers, at most 1024.
    pub num_layers: usize,
}

/// GPT-2's architecture: an `embedding`, learnt `positions` unless they are rotary, `layers.0` and so on, a last `norm`, and a head
/// that shares the embedding's table. The head is in bf16 under any recipe, and gives `f32` logits.
#[derive(Debug)]
pub struct Gpt {
    shape: GptShape,
    is_causal: bool,
    embedding: Embedding,
    positions: Option<Embedding>,
    layers: Vec<TransformerLayer>,
    norm: Norm,
}

struct Kept {
    tokens: Tokens,
    layers: Vec<transformer::Kept>,
    norm: norm::Kept,
    normalized: Matrix,
}

impl Gpt {
    /// Creates the model, and passes `options` to every layer.
    pub fn new(context: &Context, shape: GptShape, options: Options) -> Result<Self> {
        let GptShape { vocabulary, positions, hidden_size, ffn_hidden_size, num_attention_heads, num_layers } = shape;
        options.check(NAME, &[("vocabulary", vocabulary), ("positions", positions), ("hidden_size", hidden_size)])?;
        require!(
            num_layers <= MAX_LAYERS,
            BadLayer(NAME),
            "num_layers is {num_layers}, and must be at most {MAX_LAYERS}"
        );
        let layer = |_| TransformerLayer::new(context, hidden_size, ffn_hidden_size, num_attention_heads, options);
        let table = |rows| Embedding::new(context, rows, hidden_size, options);
        Ok(Self {
            shape,
            is_causal: options.causal,
            layers: (0..num_layers).map(layer).collect::<Result<_>>()?,
            embedding: table(vocabulary)?,
            positions: options.rotary_base.is_none().then(|| table(positions)).transpose()?,
            norm: Norm::new(context, hidden_size, options)?,
        })
    }

    /// The model's sizes.
    pub fn shape(&self) -> GptShape {
        self.shape
    }

    /// Returns the next-token logits \[batch, tokens, vocabulary\], and the saved state for the backward pass.
    pub fn forward(&self, context: &Context, tokens: &Tokens) -> Result<(Tensor<f32>, Saved)> {
        let (mut x, mut layers) = (self.embed(context, tokens, 0)?, Vec::new());
        for layer in &self.layers {
            let kept;
            (x, kept) = layer.run(context, Mode::Train, &x, tokens.shape())?;
            layers.push(kept);
        }
        let (normalized, norm) = self.norm.forward(context, &x)?;
        let logits = self.head(context, &normalized, tokens.shape())?;
        let kept = Kept { tokens: tokens.clone(), layers, norm, normalized };
        Ok((logits.clone(), Saved::new(Some(&self.embedding.table), &logits, kept)))
    }

    /// Accumulates into the gradients of all parameters. `dy` is the gradient of the logits.
    pub fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<()> {
        let table = &self.embedding.table;
        let Kept { tokens, layers, norm, normalized } = saved.open(NAME, Some(table), dy)?;
        let dy = rows::view(dy).map_or_else(|| rows::of(context, NAME, dy, self.shape.vocabulary), Ok)?;
        table.accumulate(context, |gradient, keeps| {
            Ok(context.gemm(&dy.t(), &normalized).plus(keeps.into(), gradient).run_into(gradient)?)
        })?;
        let mut dx = self.norm.backward(context, norm, &context.gemm(&dy, table.value()).run()?, None)?;
        for (layer, kept) in self.layers.iter().zip(layers).rev() {
            dx = layer.run_back(context, kept, &dx)?;
        }
        if let Some(positions) = self.positions.as_ref().filter(|_| !dx.is_empty()) {
            let ([batch, len], all) = (rows::sides(tokens.ids()), positions.table.gradient_or_zeros(context)?);
            let sequences = dx.reshape([batch, dx.len() / batch])?;
            Partial::of(context, &sequences, None)?.finish(context, &all.narrow(0, ..len)?, true)?;
        }
        launch::embed_gradient(context, &tokens, &dx, &table.gradient_or_zeros(context)?)
    }

    /// Returns the logits, and saves nothing for a backward pass.
    pub fn infer(&self, context: &Context, tokens: &Tokens) -> Result<Tensor<f32>> {
        let x = rows::unflatten(&self.embed(context, tokens, 0)?, tokens.shape())?;
        self.finish(context, &self.layers.iter().try_fold(x, |x, layer| layer.infer(context, &x))?)
    }

    /// Greedily decodes `count` tokens after each of `prompts` \[batch, tokens\], with a [`KvCache`] for each layer.
    /// Returns the new tokens of each sequence.
    pub fn generate(&self, context: &Context, prompts: &Tokens, count: usize) -> Result<Vec<Vec<u32>>> {
        let [batch, given] = self.check(prompts, count.saturating_sub(1))?;
        require!(self.is_causal, BadInput(NAME), "only a causal model can generate, and this one has `causal` off");
        require!(given > 0, BadInput(NAME), "a prompt needs at least one token");
        let caches = self.layers.iter().map(|layer| layer.cache(context, batch, given + count.saturating_sub(1)));
        let (mut caches, mut tokens) = (caches.collect::<Result<Vec<_>>>()?, prompts.clone());
        let (mut sequences, mut seen) = (vec![Vec::new(); batch], 0);
        for _ in 0..count {
            let (x, len) = (rows::unflatten(&self.embed(context, &tokens, seen)?, tokens.shape())?, tokens.shape()[1]);
            let extend = |x, (layer, cache): (&TransformerLayer, &mut KvCache)| layer.extend(context, &x, cache);
            let last = self.layers.iter().zip(&mut caches).try_fold(x, extend)?.narrow(1, len - 1..)?;
            let next: Vec<u32> =
                self.finish(context, &last)?.to_vec()?.chunks(self.shape.vocabulary).map(likeliest).collect();
            sequences.iter_mut().zip(&next).for_each(|(sequence, &token)| sequence.push(token));
            (tokens, seen) = (Tokens::new(context.device(), &next, [batch, 1])?, seen + len);
        }
        Ok(sequences)
    }

    /// Returns the batch size and the sequence length, after checking that `more` further tokens would fit.
    fn check(&self, tokens: &Tokens, more: usize) -> Result<[usize; 2]> {
        let (shape, most) = (tokens.shape(), self.shape.positions);
        require!(shape.len() == 2, BadInput(NAME), "the tokens have shape {shape:?}, but must be [batch, tokens]");
        let len = shape[1].saturating_add(more);
        require!(len <= most, BadInput(NAME), "a sequence of {len} tokens is beyond the model's {most} positions");
        tokens.check(NAME, self.shape.vocabulary, false).map(|()| [shape[0], shape[1]])
    }

    fn embed(&self, context: &Context, tokens: &Tokens, first: usize) -> Result<Matrix> {
        let [_, len] = self.check(tokens, first)?;
        let places = self.positions.as_ref().map(|it| it.table.value().narrow(0, first..first + len)).transpose()?;
        launch::embed(context, tokens, self.embedding.table.value(), places.as_ref())
    }

    fn finish(&self, context: &Context, x: &Tensor<bf16>) -> Result<Tensor<f32>> {
        let (normalized, _) = self.norm.forward(context, &rows::of(context, NAME, x, self.shape.hidden_size)?)?;
        self.head(context, &normalized, rows::outer(x))
    }

    fn head(&self, context: &Context, normalized: &Matrix, outer: &[usize]) -> Result<Tensor<f32>> {
        let logits = launch::padded(context, [normalized.shape()[0], self.shape.vocabulary])?;
        context.gemm(normalized, &self.embedding.table.value().t()).run_into(&logits)?;
        rows::unflatten(&logits, outer)
    }
}

/// The argmax. A tie goes to the lowest token id.
fn likeliest(logits: &[f32]) -> u32 {
    (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best }) as u32
}

impl Module for Gpt {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.add("embedding", &self.embedding);
        self.positions.iter().for_each(|positions| parts.add("positions", positions));
        self.layers.iter().enumerate().for_each(|(index, layer)| parts.add(&format!("layers.{index}"), layer));
        parts.add("norm", &self.norm);
    }
}
