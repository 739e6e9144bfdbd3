//! Which part of a model each rank holds.

use std::ops::Range;

use super::catalogue::{Catalogue, LayerEntries};
use super::config::Config;
use crate::launch::decoding::padded_size;

/// Features are cut at multiples of this, which keeps rows 16-byte aligned.
const ALIGNED_FEATURES: usize = 8;

/// How a model is divided among several devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Each device has consecutive whole layers, and works while the others wait.
    #[default]
    Layer,
    /// Tensor parallelism: each device has some heads and some MLP features, with two all-reduces a layer.
    Tensor,
}

/// Part `index` of `count` near-equal parts of `0..len`. The first parts are the longer ones.
fn part(len: usize, index: usize, count: usize) -> Range<usize> {
    let edge = |index: usize| index * (len / count) + index.min(len % count);
    edge(index)..edge(index + 1)
}

pub struct Share {
    pub layers: Range<usize>,
    /// They may be empty, if there are more ranks than heads.
    pub heads: Range<usize>,
    pub kv_heads: Range<usize>,
    pub has_embedding: bool,
    pub has_head: bool,
    /// The rank's index among those that divide each layer, and their count.
    pub place: [usize; 2],
}

impl Share {
    pub fn new(config: &Config, split: Split, rank: usize, ranks: usize) -> Self {
        let is_tensor = split == Split::Tensor;
        let place @ [index, count] = if is_tensor { [rank, ranks] } else { [0, 1] };
        let ratio = config.heads / config.kv_heads;
        let (kv_heads, heads) = if count <= config.kv_heads {
            let kv_heads = part(config.kv_heads, index, count);
            (kv_heads.clone(), kv_heads.start * ratio..kv_heads.end * ratio)
        } else {
            // Several ranks each hold a copy of one KV head, and divide its query heads.
            let holders = |kv_head| (kv_head, part(count, kv_head, config.kv_heads));
            let (kv_head, holders) =
                (0..config.kv_heads).map(holders).find(|it| it.1.contains(&index)).expect("the parts cover the ranks");
            let own = part(ratio, index - holders.start, holders.len());
            (kv_head..kv_head + 1, kv_head * ratio + own.start..kv_head * ratio + own.end)
        };
        Self {
            layers: if is_tensor { 0..config.layers.len() } else { part(config.layers.len(), rank, ranks) },
            heads,
            kv_heads,
            has_embedding: is_tensor || rank == 0,
            has_head: rank == if is_tensor { 0 } else { ranks - 1 },
            place,
        }
    }

    /// The rank's features of a layer's MLP. They are whole blocks of its down projection, if each rank can have one.
    pub fn features(&self, layer: &LayerEntries) -> Range<usize> {
        let ([index, count], width, block) = (self.place, layer.down.weight.shape[2], layer.down.weight.block_len());
        let unit = if width / block >= count { block.max(ALIGNED_FEATURES) } else { ALIGNED_FEATURES };
        let units = part(width.div_ceil(unit), index, count);
        width.min(units.start * unit)..width.min(units.end * unit)
    }

    /// About the device memory of the rank's weights.
    pub fn weight_bytes(&self, config: &Config, catalogue: &Catalogue) -> f64 {
        let [of_heads, of_kv] = [(&self.heads, config.heads), (&self.kv_heads, config.kv_heads)]
            .map(|(own, all)| own.len() as f64 / all as f64);
        let of_layer = |layer: &LayerEntries| {
            let ([q, k, v], [gate, up]) = (&layer.qkv, &layer.gate_and_up);
            let of_mlp = self.features(layer).len() as f64 / layer.down.weight.shape[2] as f64;
            let shares = [
                (q, of_heads),
                (&layer.output, of_heads),
                (k, of_kv),
                (v, of_kv),
                (gate, of_mlp),
                (up, of_mlp),
                (&layer.down, of_mlp),
            ];
            shares.iter().map(|(projection, share)| projection.weight.device_bytes() * share).sum::<f64>()
        };
        let embedding = self.has_embedding || (self.has_head && catalogue.head.is_none());
        let ends = embedding
            .then_some(&catalogue.embedding)
            .into_iter()
            .chain(catalogue.head.iter().filter(|_| self.has_head));
        catalogue.layers[self.layers.clone()].iter().map(of_layer).chain(ends.map(|it| it.device_bytes())).sum()
    }

    /// The bytes of the rank's KV caches for one token.
    pub fn cache_bytes(&self, config: &Config) -> f64 {
        (self.layers.len() * 2 * self.kv_heads.len() * padded_size(config.head_size) * size_of::<tilewright::bf16>())
            as f64
    }
}
