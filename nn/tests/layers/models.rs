//! What each layer means, on the tape.

use std::collections::BTreeMap;

use tilewright::bf16;
use tilewright_nn::{Activation, Normalization, Options};

use crate::tape::Node;

/// Parameters by name, of which those behind a prefix are in view.
#[derive(Clone)]
pub struct Model<'a> {
    pub leaves: &'a BTreeMap<String, Node>,
    pub prefix: String,
    pub options: Options,
}

impl Model<'_> {
    pub fn behind(&self, prefix: &str) -> Self {
        Self { prefix: format!("{}{prefix}", self.prefix), ..self.clone() }
    }

    pub fn leaf(&self, name: &str) -> &Node {
        &self.leaves[&format!("{}{name}", self.prefix)]
    }

    /// It is not yet stored, as a residual may join it first.
    pub fn linear(&self, x: &Node) -> Node {
        let y = x.times(self.leaf("weight"), false);
        if self.options.bias { y.plus(self.leaf("bias")) } else { y }
    }

    pub fn grouped(&self, x: &Node, sizes: &[i32]) -> Node {
        let (weight, rows, mut first) = (self.leaf("weight"), x.value.rows, 0);
        let (out, cols) = (weight.value.rows / sizes.len(), weight.value.cols);
        let groups = sizes.iter().enumerate().map(|(group, &size)| {
            first += size as usize;
            let y = x
                .block(first - size as usize..first, 0..cols)
                .times(&weight.block(group * out..(group + 1) * out, 0..cols), false);
            y.plus(&self.leaf("bias").block(group..group + 1, 0..out)).placed([first - size as usize, 0], [rows, out])
        });
        groups.reduce(|a, b| a.plus(&b)).unwrap().stored()
    }

    pub fn norm(&self, x: &Node) -> Node {
        let (centres, offset) =
            (self.options.normalization == Normalization::LayerNorm, f64::from(self.options.zero_centered_gamma));
        let y = x.normalized(centres, self.options.eps.into());
        let y = y.zip(self.leaf("weight"), move |unit, gain| [unit * (gain + offset), gain + offset, unit]);
        if centres { y.plus(self.leaf("bias")) } else { y }.stored()
    }

    pub fn norm_linear(&self, x: &Node) -> Node {
        self.linear(&self.behind("layer_norm_").norm(x)).stored()
    }

    pub fn mlp(&self, x: &Node) -> Node {
        let before = self.behind("fc1_").linear(&self.behind("layer_norm_").norm(x)).stored();
        let after = if self.options.activation == Activation::Gelu {
            before.zip(&before, |x, _| {
                let root = (2.0 / std::f64::consts::PI).sqrt();
                let tanh = (root * (x + 0.044715 * x.powi(3))).tanh();
                let slope = 0.5 * (1.0 + tanh) + 0.5 * x * (1.0 - tanh * tanh) * root * (1.0 + 3.0 * 0.044715 * x * x);
                [0.5 * x * (1.0 + tanh), slope, 0.0]
            })
        } else {
            swiglu(&before)
        };
        self.behind("fc2_").linear(&after.stored())
    }

    pub fn mixture(&self, x: &Node, top_k: usize) -> Node {
        let logits = x.times(self.leaf("router_weight"), true).stored();
        let (tokens, experts, hidden) = (x.value.rows, logits.value.cols, x.value.cols);
        // In every precision the rounded logits choose, and a tie goes to the lower expert.
        let rank =
            |token: usize, expert: usize| (bf16::from_f32(logits.value.at(token, expert) as f32).to_f32(), !expert);
        let is_chosen =
            |token, expert| (0..experts).filter(|&it| rank(token, it) > rank(token, expert)).count() < top_k;
        let mask = logits.constant(|i, j| if is_chosen(i, j) || !self.options.norm_topk_prob { 0.0 } else { -1e9 });
        let logs = logits.plus(&mask).log_softmax();
        let shares = logs.zip(&logs, |log, _| [log.exp(), log.exp(), 0.0]);
        let outputs = (0..experts).map(|expert| {
            let own: Vec<usize> = (0..tokens).filter(|&token| is_chosen(token, expert)).collect();
            let [taken, sharing, placed] = [(); 3].map(|()| own.clone());
            let weight = |name: &str| {
                let (all, rows) = (self.leaf(name), self.leaf(name).value.rows / experts);
                all.block(expert * rows..(expert + 1) * rows, 0..all.value.cols)
            };
            let rows = x.pick(own.len(), hidden, move |i, j| Some((taken[i], j))).stored();
            let after = swiglu(&rows.times(&weight("fc1_weight"), false).stored());
            let shares = shares.pick(own.len(), after.value.cols, move |i, _| Some((sharing[i], expert)));
            let y = after.zip(&shares, |a, b| [a * b, b, a]).stored().times(&weight("fc2_weight"), false).stored();
            y.pick(tokens, hidden, move |i, j| Some((placed.binary_search(&i).ok()?, j)))
        });
        outputs.reduce(|a, b| a.plus(&b)).unwrap()
    }

    pub fn attention(&self, [q, k, v]: [&Node; 3], batch: usize, size: usize) -> Node {
        let (queries, keys, heads) = (q.value.rows / batch, k.value.rows / batch, q.value.cols / size);
        let (share, scale) =
            (q.value.cols / k.value.cols, self.options.softmax_scale.map_or((size as f64).powf(-0.5), f64::from));
        let parts = (0..batch * heads).map(|index| {
            let (plane, head) = (index / heads, index % heads);
            let part = |all: &Node, len: usize, head: usize| {
                all.block(plane * len..(plane + 1) * len, head * size..(head + 1) * size)
            };
            let scores = part(q, queries, head).times(&part(k, keys, head / share), true);
            let mask = scores.constant(|i, j| if self.options.causal && j + queries > i + keys { -1e9 } else { 0.0 });
            let scores = scores.zip(&mask, move |score, mask| [scale * score + mask, scale, 0.0]);
            let y = scores.attend(&part(v, keys, head / share));
            y.placed([plane * queries, head * size], [q.value.rows, q.value.cols])
        });
        parts.reduce(|a, b| a.plus(&b)).unwrap().stored()
    }

    fn rotated(&self, x: &Node, tokens: usize, size: usize) -> Node {
        let Some(base) = self.options.rotary_base else { return x.clone() };
        let (half, product) = (size / 2, |a: f64, b: f64| [a * b, b, a]);
        let is_interleaved = self.options.rotary_pairs == Some(tilewright_nn::RotaryPairs::Interleaved);
        // The bit in which the columns of a pair differ.
        let side = if is_interleaved { 1 } else { half };
        let pair = |j: usize| if is_interleaved { j % size / 2 } else { j % half };
        let angle = |i: usize, j: usize| (i % tokens) as f64 * base.powf(-2.0 * pair(j) as f64 / size as f64);
        let partners = x.pick(x.value.rows, x.value.cols, move |i, j| Some((i, j ^ side)));
        let sines = x.constant(|i, j| angle(i, j).sin() * if j & side == 0 { -1.0 } else { 1.0 });
        x.zip(&x.constant(|i, j| angle(i, j).cos()), product).plus(&partners.zip(&sines, product)).stored()
    }

    pub fn transformer(&self, x: &Node, batch: usize, heads: usize) -> Node {
        let (rows, size) = (x.value.rows, self.options.kv_channels.unwrap_or(x.value.cols / heads));
        let (width, shared) = (heads * size, self.options.num_gqa_groups.unwrap_or(heads) * size);
        let all = self.behind("self_attention.layernorm_qkv.").norm_linear(x);
        let [q, k, v] =
            [0..width, width..width + shared, width + shared..width + 2 * shared].map(|cols| all.block(0..rows, cols));
        let [q, k] = [q, k].map(|it| self.rotated(&it, rows / batch, size));
        let middle =
            self.behind("self_attention.proj.").linear(&self.attention([&q, &k, &v], batch, size)).plus(x).stored();
        self.behind("layernorm_mlp.").mlp(&middle).plus(&middle).stored()
    }

    pub fn embedding(&self, ids: &[u32]) -> Node {
        let (table, ids) = (self.leaf("weight"), ids.to_vec());
        table.pick(ids.len(), table.value.cols, move |i, j| Some((ids[i] as usize, j)))
    }

    /// The logits.
    pub fn gpt(&self, ids: &[u32], batch: usize, layers: usize, heads: usize) -> Node {
        let mut x = self.behind("embedding.").embedding(ids);
        if self.options.rotary_base.is_none() {
            x = x.plus(&self.leaf("positions.weight").block(0..ids.len() / batch, 0..x.value.cols));
        }
        let x = (0..layers)
            .fold(x.stored(), |x, index| self.behind(&format!("layers.{index}.")).transformer(&x, batch, heads));
        self.behind("norm.").norm(&x).times(self.leaf("embedding.weight"), true)
    }
}

fn swiglu(x: &Node) -> Node {
    let (rows, cols) = (x.value.rows, x.value.cols);
    x.block(0..rows, 0..cols / 2).zip(&x.block(0..rows, cols / 2..cols), |gate, value| {
        let open = 1.0 / (1.0 + (-gate).exp());
        [gate * open * value, open * (1.0 + gate * (1.0 - open)) * value, gate * open]
    })
}

/// Each token's loss, or 0 if its target is no column.
pub fn cross_entropy(logits: &Node, targets: &[u32]) -> Node {
    let (logs, targets, cols) = (logits.log_softmax(), targets.to_vec(), logits.value.cols);
    let picked = logs.pick(targets.len(), 1, move |i, _| Some((i, targets[i] as usize)).filter(|&(_, j)| j < cols));
    picked.zip(&picked, |log, _| [-log, -1.0, 0.0])
}
