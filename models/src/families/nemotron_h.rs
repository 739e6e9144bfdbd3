//! Nemotron-H: each layer is one block, of Mamba-2, attention, an MLP or experts.

use anyhow::{Result, bail, ensure};

use super::{Source, mixer};
use crate::keys::Keys;
use crate::layer::{Layer, Mlp};
use crate::linear::Sharding;
use crate::model::{MAX_LAYERS, Model};

const PATTERN: &str = "hybrid_override_pattern|layers_block_type";

pub fn read(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let hidden = keys.size("hidden_size", 4096)?;
    let kinds = match keys.text("hybrid_override_pattern")? {
        Some(letters) => letters.split_inclusive(|_| true).collect(),
        None => keys.texts("layers_block_type")?.ok_or_else(|| keys.missing(PATTERN))?,
    };
    let count = kinds.len();
    ensure!((1..=MAX_LAYERS).contains(&count), "{} has {count} layers, not 1 to {MAX_LAYERS}", keys.spelled(PATTERN));
    let layer = |kind: &str| match kind {
        "M" | "mamba" | "linear_attention" => mamba(keys, hidden),
        "*" | "attention" | "full_attention" => {
            let heads = mixer::heads(keys, hidden, keys.size("num_attention_heads", 32)?, Some(8), Some(128))?;
            Ok(Layer::default().attention(hidden, heads))
        }
        "-" | "mlp" => Ok(Layer::default().mlp("mlp", hidden, ungated(keys.size("intermediate_size", 21_504)?))),
        "E" | "moe" => experts(keys, hidden),
        other => bail!("{} holds `{other:.40}`, a kind of layer that is not known here", keys.spelled(PATTERN)),
    };
    let model = Model { hidden, layers: kinds.into_iter().map(layer).collect::<Result<_>>()?, ..Model::default() };
    Ok(model.with_vocabulary(keys.size("vocab_size", 131_072)?, hidden, source.head(false)))
}

fn ungated(width: usize) -> Mlp {
    Mlp { width, is_gated: false }
}

/// One projection gives the gate, the input, B and C of each group, and each head's time step.
fn mamba(keys: &Keys<'_>, hidden: usize) -> Result<Layer> {
    let heads = keys.size("mamba_num_heads", 128)?;
    let width = heads * keys.size("mamba_head_dim", 64)?;
    let states = keys.size("n_groups|mamba_num_groups", 8)? * keys.size("ssm_state_size|mamba_state_dim", 128)?;
    let layer = Layer::default().linear("mamba.in", hidden, 2 * (width + states) + heads, Sharding::Columns);
    Ok(layer.linear("mamba.out", width, hidden, Sharding::Rows))
}

fn experts(keys: &Keys<'_>, hidden: usize) -> Result<Layer> {
    let routing = keys.routing("n_routed_experts", "num_experts_per_tok", [8, 2])?;
    let (mlp, layer) = (ungated(keys.size("moe_intermediate_size", 7688)?), Layer::default().router(hidden, routing));
    let layer = match keys.optional("moe_latent_size")? {
        Some(latent) => layer
            .linear("experts.to_latent", hidden, latent, Sharding::Replicated)
            .experts(latent, routing, mlp)
            .linear("experts.from_latent", latent, hidden, Sharding::Replicated),
        None => layer.experts(hidden, routing, mlp),
    };
    Ok(layer.mlp("shared_experts", hidden, ungated(keys.size("moe_shared_expert_intermediate_size", 7688)?)))
}
