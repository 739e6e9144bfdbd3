//! Gemma 4: sliding and global layers with heads of their own, experts beside the MLP, and inputs to each layer.

use anyhow::Result;

use super::{Source, windows};
use crate::keys::Keys;
use crate::layer::{Heads, Layer, Mlp};
use crate::linear::{Linear, Sharding};
use crate::model::Model;

/// Unless `layer_types` says otherwise, every sixth layer has global attention.
const PERIOD: usize = 6;

pub fn read(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, layers) = (keys.size("hidden_size", 2304)?, keys.layers("num_hidden_layers", 30)?);
    let width = keys.size("intermediate_size", 9216)?;
    let kinds = keys.per_layer("layer_types", layers, &["sliding_attention", "full_attention"])?;
    let first_borrower = layers.saturating_sub(keys.count("num_kv_shared_layers")?.unwrap_or(0));
    let borrowers_are_wide = keys.flag("use_double_wide_mlp")? == Some(true);
    let layer_input = keys.count_or_default("hidden_size_per_layer_input", 256)?;

    let mut model = Model { hidden, ..Model::default() };
    for index in 0..layers {
        let by_period = (index + 1).is_multiple_of(PERIOD);
        let is_global = index + 1 == layers || kinds.as_ref().map_or(by_period, |it| it[index] == "full_attention");
        let borrows_keys = index >= first_borrower;
        let width = if borrows_keys && borrowers_are_wide { 2 * width } else { width };
        let mut layer = attention(keys, hidden, index, is_global, borrows_keys)?;
        if !is_global {
            layer.window = windows::sliding(keys, "gemma4")?;
        }
        layer = layer.mlp("mlp", hidden, Mlp { width, is_gated: true });
        if keys.flag("enable_moe_block")? == Some(true) {
            let mlp = Mlp { width: keys.required("moe_intermediate_size|expert_intermediate_size")?, is_gated: true };
            let defaults = [keys.required("num_experts")?, keys.required("top_k_experts")?];
            let routing = keys.routing("num_experts", "top_k_experts", defaults)?;
            layer = layer.router(hidden, routing).experts(hidden, routing, mlp);
        }
        if layer_input > 0 {
            layer = layer.linear("layer_input.gate", hidden, layer_input, Sharding::Replicated);
            layer = layer.linear("layer_input.out", layer_input, hidden, Sharding::Replicated);
        }
        model.layers.push(layer);
    }
    if layer_input > 0 {
        model.add_table(keys.or_default("vocab_size_per_layer_input", 262_144)?, layers * layer_input);
        model.outer.push(Linear::new("layer_inputs", hidden, layers * layer_input, Sharding::Replicated));
    }
    Ok(model.with_vocabulary(keys.size("vocab_size", 262_144)?, hidden, source.head(true)))
}

/// A layer that borrows an earlier one's keys and values projects only queries.
fn attention(keys: &Keys<'_>, hidden: usize, index: usize, is_global: bool, borrows_keys: bool) -> Result<Layer> {
    let values_are_keys = is_global && keys.flag("attention_k_eq_v")? == Some(true);
    let (mut key_heads, mut size) = (keys.or_default("num_key_value_heads", 4)?, keys.or_default("head_dim", 256)?);
    if let Some(by_layer) = keys.child("per_layer_config") {
        if let Some(own) = by_layer.names().find(|name| name.parse() == Ok(index)).and_then(|it| by_layer.child(it)) {
            key_heads = own.optional("num_key_value_heads")?.unwrap_or(key_heads);
            size = own.optional("head_dim")?.unwrap_or(size);
        }
    } else if is_global {
        size = keys.or_default("global_head_dim", 512)?;
        key_heads = keys.optional("num_global_key_value_heads")?.filter(|_| values_are_keys).unwrap_or(key_heads);
    }
    let heads = Heads::new(keys.size("num_attention_heads", 8)?, key_heads, size)?;
    let (name, projected) = match (borrows_keys, values_are_keys) {
        (true, _) => ("q", 0),
        (false, true) => ("qk", 1),
        (false, false) => ("qkv", 2),
    };
    let block = if is_global { "global_attn" } else { "attn" };
    // Keys are normalised and rotated, so values are cached apart even where one projection gives both.
    let cached_values = if borrows_keys { 0 } else { 2 * heads.key_width() };
    Ok(Layer { heads: Some(heads), cached_values, ..Layer::default() }
        .linear(
            format!("{block}.{name}"),
            hidden,
            heads.query_width() + projected * heads.key_width(),
            Sharding::Columns,
        )
        .linear(format!("{block}.out"), heads.query_width(), hidden, Sharding::Rows))
}
