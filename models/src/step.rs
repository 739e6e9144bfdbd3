//! The GEMMs of one training step.

use anyhow::{Result, ensure};

use crate::layer::Layer;
use crate::linear::Linear;
use crate::model::{Model, tally};

const MAX_ROWS: usize = 1 << 30;

/// The tokens of a step.
#[derive(Clone, Copy)]
pub struct Tokens {
    /// The micro-batch times the sequence length.
    pub all: usize,
    /// The tokens of the encoder, in an encoder-decoder model.
    pub encoder: usize,
}

/// One distinct linear of a step, with its row count and its number of occurrences.
#[derive(Clone, Debug)]
pub struct Use {
    /// The weight matrix.
    pub linear: Linear,
    /// The rows of the input, for each expert if the linear has experts.
    pub rows: usize,
    /// How often it occurs in the model.
    pub count: usize,
}

/// Layers that have the same shapes.
pub struct LayerKind {
    /// The layer's blocks, as in `attn + mlp`.
    pub label: String,
    /// How many such layers the model has.
    pub count: usize,
    /// The linears of one such layer, as indices into [`Step::uses`].
    pub uses: Vec<usize>,
}

/// The GEMMs of one training step.
pub struct Step {
    /// Each distinct linear once.
    pub uses: Vec<Use>,
    /// Each distinct layer once.
    pub layers: Vec<LayerKind>,
    /// What was assumed about the routing to experts.
    pub assumed: Vec<String>,
}

impl Step {
    /// Lists the GEMMs, with tokens divided evenly among experts.
    pub fn new(model: &Model, tokens: Tokens) -> Result<Self> {
        let (mut uses, mut assumed) = (Vec::new(), Vec::new());
        for (linear, count) in tally(model.linears()) {
            let tokens = if linear.reads_encoder { tokens.encoder } else { tokens.all };
            let routed = tokens * linear.routing.map_or(1, |routing| routing.chosen);
            ensure!(routed <= MAX_ROWS, "{} would have {routed} rows, over {MAX_ROWS}; use fewer tokens", linear.name);
            let rows = routed.div_ceil(linear.groups());
            if let Some(routing) = linear.routing {
                let rounding = if routed.is_multiple_of(routing.experts) { "" } else { ", rounded up" };
                let (chosen, experts) = (routing.chosen, routing.experts);
                assumed.push(format!("balanced routing to {chosen} of {experts} experts: {rows} rows each{rounding}"));
            }
            uses.push(Use { linear: linear.clone(), rows, count });
        }
        assumed.dedup();
        let kind = |(layer, count): (Layer, usize)| {
            let place = |linear| uses.iter().position(|it| &it.linear == linear);
            LayerKind { label: layer.label(), count, uses: layer.linears.iter().filter_map(place).collect() }
        };
        let layers = model.layer_kinds().into_iter().map(kind).collect();
        Ok(Self { uses, layers, assumed })
    }

    /// The FLOPs of every linear: in each of three passes, a multiplication and an addition per row and weight.
    pub fn flops(&self) -> f64 {
        self.uses.iter().map(|it| 6.0 * it.rows as f64 * it.linear.weights() as f64 * it.count as f64).sum()
    }
}

impl Use {
    /// M, N and K of one group's D\[M, N\] = A\[M, K\] B\[K, N\], in fprop, dgrad and wgrad.
    pub fn shapes(&self) -> [[usize; 3]; 3] {
        let (rows, Linear { inputs, outputs, .. }) = (self.rows, &self.linear);
        [[rows, *outputs, *inputs], [rows, *inputs, *outputs], [*outputs, *inputs, rows]]
    }
}
