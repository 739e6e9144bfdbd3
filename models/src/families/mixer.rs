//! The half of a decoder's layer that mixes tokens.

use anyhow::Result;

use crate::keys::Keys;
use crate::layer::{Heads, Layer};
use crate::linear::Sharding;

#[derive(Clone, Copy)]
pub enum Mixer {
    /// Multi-head or grouped-query attention.
    Attention,
    /// Multi-head latent attention (MLA): queries, keys and values are projected from low-rank latents.
    Latent,
    /// Latent attention over the tokens that an indexer picks.
    Indexed,
    /// Gated DeltaNet, with gated attention in every few layers.
    Delta,
}

pub fn heads(
    keys: &Keys<'_>,
    hidden: usize,
    queries: usize,
    default_key_heads: Option<usize>,
    default_size: Option<usize>,
) -> Result<Heads> {
    let key = "num_key_value_heads";
    let key_heads =
        if keys.is_null(key) { queries } else { keys.or_default(key, default_key_heads.unwrap_or(queries))? };
    let default_size = || default_size.filter(|_| !keys.is_null("head_dim")).map(|size| keys.assume("head_dim", size));
    match keys.optional("head_dim|kv_channels")?.or_else(default_size) {
        Some(size) => Heads::new(queries, key_heads, size),
        None => Heads::across(hidden, queries, key_heads),
    }
}

pub fn latent(keys: &Keys<'_>, hidden: usize, queries: usize) -> Result<Layer> {
    let (rank, rotary) = (keys.required("kv_lora_rank")?, keys.required("qk_rope_head_dim")?);
    let (plain, value) = (keys.required("qk_nope_head_dim")?, keys.required("v_head_dim")?);
    let heads = Heads::new(queries, queries, plain + rotary)?;
    let layer = Layer { heads: Some(heads), cached_values: rank + rotary, ..Layer::default() };
    // A null rank means that queries have no latent.
    let layer = if keys.is_null("q_lora_rank") || keys.count("q_lora_rank")? == Some(0) {
        layer.linear("attn.q", hidden, heads.query_width(), Sharding::Columns)
    } else {
        let rank = keys.required("q_lora_rank")?;
        let layer = layer.linear("attn.q_down", hidden, rank, Sharding::Replicated);
        layer.linear("attn.q_up", rank, heads.query_width(), Sharding::Columns)
    };
    Ok(layer
        .linear("attn.kv_down", hidden, rank + rotary, Sharding::Replicated)
        .linear("attn.kv_up", rank, queries * (plain + value), Sharding::Columns)
        .linear("attn.out", queries * value, hidden, Sharding::Rows))
}

pub fn indexed(keys: &Keys<'_>, hidden: usize, latent: Layer, layers: usize) -> Result<Vec<Layer>> {
    let (heads, size) = (keys.required("index_n_heads")?, keys.required("index_head_dim")?);
    let with_indexer = Layer { cached_values: latent.cached_values + size, ..latent.clone() }
        .linear("indexer.q", keys.required("q_lora_rank")?, heads * size, Sharding::Replicated)
        .linear("indexer.k", hidden, size, Sharding::Replicated)
        .linear("indexer.weights", hidden, heads, Sharding::Replicated);
    let (listed, pattern) =
        (keys.per_layer("indexer_types", layers, &["full", "shared"])?, keys.text("index_topk_pattern")?);
    let period = keys.count("index_topk_freq")?.unwrap_or(1).max(1);
    let offset = keys.count("index_skip_topk_offset")?.unwrap_or(2);
    let has_indexer = |index: usize| match (&listed, pattern) {
        (Some(kinds), _) => kinds[index] == "full",
        (None, Some(pattern)) => pattern.as_bytes().get(index) != Some(&b'S'),
        (None, None) => (index + 1).saturating_sub(offset).is_multiple_of(period),
    };
    Ok((0..layers).map(|index| if has_indexer(index) { &with_indexer } else { &latent }.clone()).collect())
}

pub fn delta(keys: &Keys<'_>, hidden: usize, heads: Heads, layers: usize) -> Result<Vec<Layer>> {
    let value_heads = keys.size("linear_num_value_heads", 32)?;
    let key_width = keys.size("linear_num_key_heads", 16)? * keys.size("linear_key_head_dim", 128)?;
    let value_width = value_heads * keys.size("linear_value_head_dim", 128)?;
    let recurrent = Layer::default()
        .linear("delta.qkvz", hidden, 2 * (key_width + value_width), Sharding::Columns)
        .linear("delta.ba", hidden, 2 * value_heads, Sharding::Columns)
        .linear("delta.out", value_width, hidden, Sharding::Rows);
    // Each query comes with a gate of its own size.
    let mut full = Layer::default().attention(hidden, heads);
    full.linears[0].outputs += heads.query_width();

    let listed = keys.per_layer("layer_types", layers, &["linear_attention", "full_attention"])?;
    let period = if listed.is_some() { 1 } else { keys.or_default("full_attention_interval", 4)? };
    let is_full = |index: usize| match &listed {
        Some(kinds) => kinds[index] == "full_attention",
        None => (index + 1).is_multiple_of(period),
    };
    Ok((0..layers).map(|index| if is_full(index) { &full } else { &recurrent }.clone()).collect())
}
