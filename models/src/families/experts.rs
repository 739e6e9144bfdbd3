//! Mixtures of experts: their sizes, their shared experts, and which layers have them.

use anyhow::Result;

use crate::keys::Keys;
use crate::layer::{Layer, Mlp};
use crate::linear::{Routing, Sharding};

pub const EXPERTS: &str = "num_experts|num_local_experts|n_routed_experts|moe_num_experts";
const CHOSEN: &str = "num_experts_per_tok|experts_per_token|moe_k";

#[derive(Clone, Copy)]
pub enum Experts {
    /// Experts in every layer, each as wide as `intermediate_size`.
    Everywhere,
    /// Experts in every `decoder_sparse_step`-th layer, except those in `mlp_only_layers`.
    Qwen,
    /// As `Qwen`, with a gated shared expert of this default width.
    QwenWithShared(usize),
    /// Routed and shared experts, after the first few dense layers.
    DeepSeek,
    /// Routed experts and one shared expert, in the listed layers or at a fixed interval.
    Llama4,
    /// Routed and shared experts, in a range of layers.
    Ernie,
}

pub struct Mixture {
    /// Whether each layer has the mixture.
    pub is_in: Vec<bool>,
    routing: Routing,
    width: usize,
    /// The total width of the shared experts, which run as one MLP.
    shared_width: usize,
    has_shared_gate: bool,
}

impl Experts {
    pub fn read(self, keys: &Keys<'_>, [experts, chosen, width]: [usize; 3], layers: usize) -> Result<Mixture> {
        let routing = keys.routing(EXPERTS, CHOSEN, [experts, chosen])?;
        let has_own_width = !matches!(self, Self::Everywhere | Self::Llama4);
        let width = keys.size(if has_own_width { "moe_intermediate_size" } else { "intermediate_size" }, width)?;
        let stated = |key: &str| match keys.count(key)? {
            None if !keys.is_null(key) => Err(keys.missing(key)),
            count => Ok(count.unwrap_or(0)),
        };
        let shared_width = match self {
            Self::Everywhere => keys.count("shared_intermediate_size")?.unwrap_or(0),
            Self::Qwen => 0,
            Self::QwenWithShared(default) => keys.count_or_default("shared_expert_intermediate_size", default)?,
            Self::DeepSeek => width * stated("n_shared_experts")?,
            Self::Llama4 => width,
            Self::Ernie => width * keys.count_or_default("moe_num_shared_experts", 2)?,
        };
        let every = |key: &str| Ok::<_, anyhow::Error>(keys.optional(key)?.unwrap_or(1));
        let is_in = match self {
            Self::Everywhere => vec![true; layers],
            Self::Qwen | Self::QwenWithShared(_) => {
                let (period, dense) =
                    (every("decoder_sparse_step")?, keys.indices("mlp_only_layers")?.unwrap_or_default());
                (0..layers).map(|index| (index + 1).is_multiple_of(period) && !dense.contains(&index)).collect()
            }
            Self::DeepSeek => match keys.per_layer("mlp_layer_types", layers, &["dense", "sparse"])? {
                Some(kinds) => kinds.into_iter().map(|kind| kind == "sparse").collect(),
                None => {
                    let (first, period) = (stated("first_k_dense_replace")?, every("moe_layer_freq")?);
                    (0..layers).map(|index| index >= first && index.is_multiple_of(period)).collect()
                }
            },
            Self::Llama4 => {
                let (listed, period) = (keys.indices("moe_layers")?, every("interleave_moe_layer_step")?);
                let by_period = |index: usize| (index + 1).is_multiple_of(period);
                (0..layers).map(|index| listed.as_ref().map_or(by_period(index), |it| it.contains(&index))).collect()
            }
            Self::Ernie => {
                let (first, period) =
                    (keys.count_or_default("moe_layer_start_index", 1)?, every("moe_layer_interval")?);
                let last = keys.last_index("moe_layer_end_index")?.unwrap_or(layers);
                (0..layers).map(|index| (first..=last).contains(&index) && (index + 1).is_multiple_of(period)).collect()
            }
        };
        Ok(Mixture { is_in, routing, width, shared_width, has_shared_gate: matches!(self, Self::QwenWithShared(_)) })
    }
}

impl Mixture {
    pub fn add_to(&self, layer: Layer, hidden: usize) -> Layer {
        let gated = |width| Mlp { width, is_gated: true };
        let layer = layer.router(hidden, self.routing).experts(hidden, self.routing, gated(self.width));
        if self.shared_width == 0 {
            return layer;
        }
        let layer = layer.mlp("shared_experts", hidden, gated(self.shared_width));
        if self.has_shared_gate {
            layer.linear("shared_experts.weight", hidden, 1, Sharding::Replicated)
        } else {
            layer
        }
    }
}
