//! The memory and the time of one sequence under each split.

use std::ops::Range;

use super::machine::{Machine, Runner};
use crate::layer::Layer;
use crate::linear::{Linear, Sharding};
use crate::model::Model;

/// A prompt goes through the model in chunks of at most this many tokens.
const CHUNK_TOKENS: usize = 2048;
/// The driver's context, and the libraries' workspaces.
const RESERVED_BYTES: f64 = 0.5 * (1 << 30) as f64;
/// Keys, values and the terms of an all-reduce are 16-bit. A row split sends its inputs as 8-bit blocks, and gathers `f32`.
const HALF_BYTES: f64 = 2.0;
const SENT_BYTES: f64 = 1.125;
const GATHERED_BYTES: f64 = 4.0;

/// A way to split a model over GPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    /// Each GPU has consecutive whole layers, and works while the others wait.
    Layer,
    /// Each dense matrix is split by its output features, which the first GPU gathers after every GEMM.
    Row,
    /// Tensor parallelism: heads and MLP features are sharded, with two all-reduces a layer.
    Tensor,
}

impl Split {
    /// `layer`, `row` or `tensor`.
    pub fn name(self) -> &'static str {
        ["layer", "row", "tensor"][self as usize]
    }
}

/// One request, in tokens.
#[derive(Clone, Copy)]
pub struct Request {
    /// The length of the KV cache when the request ends.
    pub context: usize,
    /// The new tokens of the prompt.
    pub prompt: usize,
    /// The tokens generated.
    pub generated: usize,
}

/// The modelled cost of a request.
pub struct Prediction {
    /// The memory used on the fullest GPU.
    pub memory_bytes: f64,
    /// Prompt tokens a second.
    pub prompt_rate: f64,
    /// Generated tokens a second.
    pub generation_rate: f64,
    /// The time of the whole request.
    pub request_seconds: f64,
}

/// A model deployed on a machine.
pub struct Setting<'a> {
    /// A decoder-only model.
    pub model: &'a Model,
    /// The mean size of a weight on the device. Below 2 bytes, the weights are quantised.
    pub weight_bytes: f64,
    /// The GPUs.
    pub machine: &'a Machine,
    /// How the model is split over them.
    pub split: Split,
}

/// The cached values that a layer's attention reads per token. A layer that caches none reads an earlier layer's.
fn read_values(layer: &Layer) -> usize {
    layer.heads.filter(|_| layer.cached_values == 0).map_or(layer.cached_values, |heads| 2 * heads.key_width())
}

impl Setting<'_> {
    /// Returns the prediction, or the reason why this split cannot serve the model.
    pub fn predict(&self, Request { context, prompt, generated }: Request) -> Result<Prediction, String> {
        let gpus = self.machine.gpus;
        let fewest_heads = self.model.layers.iter().filter_map(|layer| layer.heads).map(|heads| heads.keys).min();
        match (self.split, fewest_heads) {
            (Split::Row, _) if self.machine.runner == Runner::Tilewright => {
                return Err("`tilewright generate` has no row split".to_owned());
            }
            (Split::Tensor, Some(heads)) if heads < gpus && self.machine.runner == Runner::LlamaCpp => {
                return Err(format!("{heads} key-value heads cannot be divided among {gpus} GPUs"));
            }
            (Split::Layer, _) if self.model.layers.len() < gpus => {
                return Err(format!("there are fewer layers than {gpus} GPUs"));
            }
            _ => {}
        }
        let chunk = prompt.clamp(1, CHUNK_TOKENS);
        let prompt_end = context - generated;
        let prompt_rate = chunk as f64 / self.seconds(chunk as f64, prompt_end - prompt..prompt_end);
        let generation_rate = self.seconds(1.0, prompt_end..context).recip();
        let request_seconds = prompt as f64 / prompt_rate + generated as f64 / generation_rate;
        Ok(Prediction {
            memory_bytes: self.memory_bytes(context, chunk as f64),
            prompt_rate,
            generation_rate,
            request_seconds,
        })
    }

    fn gpus(&self) -> f64 {
        self.machine.gpus as f64
    }

    /// The share of a layer's heads that the busiest GPU has.
    fn head_share(&self, layer: &Layer) -> f64 {
        match (self.split, layer.heads) {
            (Split::Tensor, Some(heads)) => heads.keys.div_ceil(self.machine.gpus) as f64 / heads.keys as f64,
            (Split::Tensor, None) => self.gpus().recip(),
            _ => 1.0,
        }
    }

    /// The share of a layer's KV cache that the busiest GPU has. A latent cache serves all heads, so each GPU needs all of it.
    fn cache_share(&self, layer: &Layer) -> f64 {
        let is_latent = layer.heads.is_some_and(|heads| read_values(layer) != 2 * heads.key_width());
        if is_latent { 1.0 } else { self.head_share(layer) }
    }

    /// The share of a weight matrix that the busiest GPU has, or `None` if one GPU has it all.
    fn share(&self, linear: &Linear, layer: Option<&Layer>) -> Option<f64> {
        match (self.split, layer) {
            (Split::Layer, _) => None,
            (Split::Row, _) => linear.routing.is_none().then_some(self.gpus().recip()),
            _ if linear.sharding == Sharding::Replicated => Some(1.0),
            (_, Some(layer)) if linear.name.starts_with("attn.") => Some(self.head_share(layer)),
            // Our runner keeps the LM head whole, so that a token needs no third collective.
            (_, None) if self.machine.runner == Runner::Tilewright => None,
            _ => Some(self.gpus().recip()),
        }
    }

    fn memory_bytes(&self, context: usize, chunk: f64) -> f64 {
        let (model, gpus) = (self.model, self.machine.gpus);
        let mut held = vec![0.0; gpus];
        let mut place = |home: usize, bytes: f64, share: Option<f64>| match share {
            Some(share) => held.iter_mut().for_each(|held| *held += share * bytes),
            None => held[home] += bytes,
        };
        let bytes = |linear: &Linear| linear.weights() as f64 * self.weight_bytes;
        for (index, layer) in model.layers.iter().enumerate() {
            let home = index * gpus / model.layers.len();
            let cache = layer.cached_values as f64 * layer.window.cached_tokens(context) as f64 * HALF_BYTES;
            layer.linears.iter().for_each(|linear| place(home, bytes(linear), self.share(linear, Some(layer))));
            match self.split {
                Split::Layer => place(home, cache, None),
                Split::Row => place(0, cache, None),
                Split::Tensor => place(0, cache, Some(self.cache_share(layer))),
            }
        }
        // Tied weights are held again, as the two ends of the model may be on two GPUs.
        model
            .outer
            .iter()
            .filter(|it| !it.is_tied || gpus > 1)
            .for_each(|it| place(gpus - 1, bytes(it), self.share(it, None)));
        place(0, model.embeddings as f64 * self.weight_bytes, None);
        let widths = model.layers.iter().flat_map(|layer| &layer.linears).map(|linear| linear.inputs + linear.outputs);
        let activations = chunk * widths.max().unwrap_or(0) as f64 * GATHERED_BYTES;
        held.into_iter().fold(0.0, f64::max) + activations + RESERVED_BYTES
    }

    /// The mean time of one forward pass of `tokens` tokens at these positions. Only the last token goes through the head.
    fn seconds(&self, tokens: f64, positions: Range<usize>) -> f64 {
        let Self { model, machine, .. } = self;
        let of_layer = |layer: &Layer| {
            let gemms: f64 = layer.linears.iter().map(|linear| self.gemm_seconds(linear, Some(layer), tokens)).sum();
            let depth = layer.window.mean_depth(positions.start, positions.end);
            let reading =
                read_values(layer) as f64 * depth * HALF_BYTES * self.cache_share(layer) / machine.memory_rate;
            let width =
                layer.heads.map_or(model.hidden * usize::from(layer.cached_values > 0), |heads| heads.query_width());
            let attending = 4.0 * tokens * depth * width as f64 * self.head_share(layer) / machine.half_rate;
            machine.layer_seconds + gemms + reading.max(attending)
        };
        let layers: f64 = model.layers.iter().map(of_layer).sum();
        let (hops, hidden) = (self.gpus() - 1.0, tokens * model.hidden as f64);
        let communication = match self.split {
            Split::Layer => hops * (machine.hop_seconds + hidden * GATHERED_BYTES / machine.link_rate),
            Split::Row => 0.0,
            // Each of a layer's two all-reduces goes twice round a ring, with a GPU's share at each hop.
            Split::Tensor => {
                4.0 * model.layers.len() as f64
                    * hops
                    * (machine.hop_seconds + hidden * HALF_BYTES / self.gpus() / machine.link_rate)
            }
        };
        layers + communication + model.outer.iter().map(|linear| self.gemm_seconds(linear, None, 1.0)).sum::<f64>()
    }

    fn gemm_seconds(&self, linear: &Linear, layer: Option<&Layer>, tokens: f64) -> f64 {
        let (machine, share, active) = (self.machine, self.share(linear, layer), linear.active_weights() as f64);
        let rate = if self.weight_bytes < HALF_BYTES { machine.quantized_rate } else { machine.half_rate };
        let reading = (tokens * active).min(linear.weights() as f64) * self.weight_bytes / machine.memory_rate;
        let own = reading.max(2.0 * tokens * active / rate) * share.unwrap_or(1.0);
        if self.split != Split::Row || share.is_none() || machine.gpus == 1 {
            return own;
        }
        // llama.cpp does not fuse these matrices, and sends the input once for each. All GPUs are served at once.
        let matrices = match linear.name.rsplit('.').next() {
            Some("qkv") => 3.0,
            Some("gate_up") => 2.0,
            _ => 1.0,
        };
        let each = matrices * linear.inputs as f64 * SENT_BYTES + linear.outputs as f64 / self.gpus() * GATHERED_BYTES;
        own + 2.0 * matrices * machine.hop_seconds + (self.gpus() - 1.0) * tokens * each / machine.link_rate
    }
}
