//! A rank's part of one decoder layer.

use std::ops::Range;

use tilewright::collective::Reduction;
use tilewright::{DType, Device, Tensor};
use tilewright_kernels::layers::routing::{Router, choose};

use super::catalogue::{LayerEntries, Projection};
use super::config::{Config, LayerConfig};
use super::linear::{Linear, Weights};
use super::share::Share;
use super::stored::Stored;
use crate::launch::decoding::{CachedAttention, Position, Residual, Rotation, padded_size};
use crate::launch::experts::{self, Routes};
use crate::launch::{Matrix, sides, swiglu};
use crate::{Context, Result};

struct HostProjection(Stored, Option<Vec<f32>>);

/// A whole layer on the host, from which each rank takes its part.
pub struct HostLayer {
    norms: [Vec<f32>; 2],
    head_norms: Option<Vec<f32>>,
    qkv: [HostProjection; 3],
    output: HostProjection,
    router: Option<Stored>,
    gate_and_up: [HostProjection; 2],
    down: HostProjection,
}

impl HostProjection {
    fn read(Projection { weight, bias }: &Projection) -> anyhow::Result<Self> {
        Ok(Self(weight.read()?, bias.as_ref().map(|bias| bias.values()).transpose()?))
    }

    fn rows(&self, rows: Range<usize>) -> (&Stored, Option<&[f32]>, Range<usize>) {
        (&self.0, self.1.as_deref(), rows)
    }

    /// The projection of some inputs, whose outputs the ranks add. The rank with the first input adds the bias.
    fn of_inputs(&self, device: &Device, cols: Range<usize>, is_batch: bool) -> Result<Linear> {
        let bias = self.1.as_deref().filter(|_| cols.start == 0);
        Linear::upload(device, [(&self.0, bias, 0..self.0.shape[1])], cols, is_batch)
    }
}

impl HostLayer {
    pub fn read(entries: &LayerEntries) -> anyhow::Result<Self> {
        let LayerEntries { qkv: [q, k, v], gate_and_up: [gate, up], .. } = entries;
        let read = HostProjection::read;
        Ok(Self {
            norms: [entries.attention_norm.values()?, entries.mlp_norm.values()?],
            head_norms: entries
                .head_norms
                .as_ref()
                .map(|[q, k]| anyhow::Ok([q.values()?, k.values()?].concat()))
                .transpose()?,
            qkv: [read(q)?, read(k)?, read(v)?],
            output: read(&entries.output)?,
            router: entries.router.as_ref().map(|router| router.read()).transpose()?,
            gate_and_up: [read(gate)?, read(up)?],
            down: read(&entries.down)?,
        })
    }
}

struct SelfAttention {
    qkv: Linear,
    cached: CachedAttention,
    output: Linear,
}

struct Mlp {
    router: Option<(Weights, Router)>,
    gate_and_up: Linear,
    down: Linear,
}

/// A rank with no head, or no feature of the MLP, adds zeros.
pub struct Layer {
    norms: [Tensor<f32>; 2],
    epsilon: f32,
    attention: Option<SelfAttention>,
    mlp: Option<Mlp>,
}

/// What a rank's layers are made from, beside their weights.
#[derive(Clone, Copy)]
pub struct Blueprint<'a> {
    pub device: &'a Device,
    pub config: &'a Config,
    pub share: &'a Share,
    pub capacity: usize,
}

impl Blueprint<'_> {
    fn attention(&self, host: &HostLayer, window: Option<usize>) -> Result<SelfAttention> {
        let (Self { device, config, share, capacity }, [q, k, v]) = (*self, &host.qkv);
        let (size, rotary) = (config.head_size, &config.rotary);
        let [own, shared] = [&share.heads, &share.kv_heads].map(|heads| heads.start * size..heads.end * size);
        let rows = [q.rows(own.clone()), k.rows(shared.clone()), v.rows(shared)];
        let cached = CachedAttention {
            heads: share.heads.len(),
            size,
            cache: device.zeros([2, capacity, share.kv_heads.len(), padded_size(size)])?,
            window,
            rates: device.upload(&rotary.rates(), [size / 2])?,
            rotation: Rotation {
                is_interleaved: rotary.is_interleaved,
                magnitude: rotary.magnitude as f32,
                epsilon: config.epsilon,
            },
            gains: host.head_norms.as_ref().map(|gains| device.upload(gains, [2, size])).transpose()?,
        };
        let qkv = Linear::upload(device, rows, 0..config.hidden, false)?;
        Ok(SelfAttention { qkv, cached, output: host.output.of_inputs(device, own, false)? })
    }

    fn mlp(&self, host: &HostLayer, layer: LayerConfig, features: Range<usize>) -> Result<Mlp> {
        let (device, hidden, is_batch) = (self.device, self.config.hidden, layer.experts.is_some());
        let router = host.router.as_ref().zip(layer.experts).map(|(weights, experts)| -> Result<_> {
            let weights = Weights::upload(device, weights.cut(0..experts.count, 0..hidden).0, false)?;
            Ok((weights, Router { top_k: experts.top_k as u32, normalizes: experts.normalizes }))
        });
        let rows = host.gate_and_up.each_ref().map(|it| it.rows(features.clone()));
        Ok(Mlp {
            router: router.transpose()?,
            gate_and_up: Linear::upload(device, rows, 0..hidden, is_batch)?,
            down: host.down.of_inputs(device, features, is_batch)?,
        })
    }

    pub fn layer(&self, host: &HostLayer, layer: LayerConfig, features: Range<usize>) -> Result<Layer> {
        let upload = |gain: &Vec<f32>| self.device.upload(gain, [gain.len()]);
        Ok(Layer {
            norms: [upload(&host.norms[0])?, upload(&host.norms[1])?],
            epsilon: self.config.epsilon,
            attention: (!self.share.heads.is_empty()).then(|| self.attention(host, layer.window)).transpose()?,
            mlp: (!features.is_empty()).then(|| self.mlp(host, layer, features)).transpose()?,
        })
    }
}

impl SelfAttention {
    fn run(&self, context: &Context, x: &Matrix, position: Position<'_>) -> Result<Matrix> {
        let heads = self.cached.run(context, &self.qkv.run(context, x, None)?, position)?;
        self.output.run(context, &heads, None)
    }
}

impl Mlp {
    fn run(&self, context: &Context, x: &Matrix) -> Result<Matrix> {
        let Some((weights, router)) = &self.router else { return self.project(context, x, None) };
        let ([tokens, _], [count, _]) = (sides(x), weights.sides());
        let (logits, shape): (Matrix, _) = (context.empty([tokens, count])?, [tokens, router.top_k as usize]);
        weights.multiply(context, x, None, &logits)?;
        let (choices, shares) = (context.empty(shape)?, context.empty(shape)?);
        context.kernel::<choose>()?.run((&logits, router, &choices, &shares))?;
        let routes = Routes::sort(context, &choices, &shares, count)?;
        let outputs = self.project(context, &experts::permute(context, x, &routes.rows)?, Some(&routes))?;
        experts::combine(context, &outputs, &routes.rows, None)
    }

    fn project(&self, context: &Context, x: &Matrix, routes: Option<&Routes>) -> Result<Matrix> {
        let (sizes, weights) = routes.map(|routes| (&routes.sizes, &routes.weights)).unzip();
        let halves = swiglu::halves(&self.gate_and_up.run(context, x, sizes)?)?;
        self.down.run(context, &swiglu::forward(context, &halves, weights)?, sizes)
    }
}

/// The sum of all ranks' outputs for the input `x`.
fn summed(context: &Context, own: Option<Matrix>, x: &Matrix) -> Result<Matrix> {
    let zeros = || -> Result<Matrix> {
        // A graph must zero it in each replay, as the all-reduce overwrites it.
        let zeros = context.stream().empty(DType::BF16, x.shape())?;
        context.stream().fill(&zeros, 0)?;
        Ok(zeros.typed()?)
    };
    let output = own.map_or_else(zeros, Ok)?;
    context.ranks.iter().try_for_each(|ranks| ranks.all_reduce(context.stream(), &output, Reduction::Sum))?;
    Ok(output)
}

impl Layer {
    pub fn run(&self, context: &Context, residual: &Residual, position: Position<'_>) -> Result<Residual> {
        let (sum, x) = residual.normalize(context, &self.norms[0], self.epsilon)?;
        let update = summed(context, self.attention.as_ref().map(|it| it.run(context, &x, position)).transpose()?, &x)?;
        let (sum, x) = Residual { sum: Some(sum), update }.normalize(context, &self.norms[1], self.epsilon)?;
        let update = summed(context, self.mlp.as_ref().map(|it| it.run(context, &x)).transpose()?, &x)?;
        Ok(Residual { sum: Some(sum), update })
    }
}
