//! GPT-style decoders, whose layers are all alike, and whose config keys differ from Llama's.

use anyhow::Result;

use super::{Source, windows};
use crate::layer::{Heads, Layer, Mlp};
use crate::linear::{Linear, Sharding};
use crate::model::Model;

/// Layers whose MLP has no gate, and is four times the hidden size unless a width is given.
fn stack(hidden: usize, layers: usize, heads: Heads, width: Option<usize>) -> Model {
    let layer = Layer::plain(hidden, heads, Mlp { width: width.unwrap_or(4 * hidden), is_gated: false });
    Model { hidden, layers: vec![layer; layers], ..Model::default() }
}

pub fn gpt2(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("n_embd|hidden_size")?, keys.required("n_head|num_attention_heads")?);
    let is_multi_query = source.family == "gpt_bigcode" && keys.flag("multi_query")? != Some(false);
    let heads = Heads::across(hidden, queries, if is_multi_query { 1 } else { queries })?;
    let mut model = stack(hidden, keys.required_layers("n_layer|num_hidden_layers")?, heads, keys.optional("n_inner")?);
    let is_rotary = matches!(source.family, "gptj" | "codegen");
    if !is_rotary {
        model.add_table(keys.or_default("n_positions|max_position_embeddings", 1024)?, hidden);
    }
    if keys.flag("add_cross_attention")? == Some(true) {
        model.left_out.push("cross-attention to another model (`add_cross_attention`)".to_owned());
    }
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(!is_rotary)))
}

pub fn neo(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("hidden_size")?, keys.required("num_heads")?);
    let heads = Heads::across(hidden, queries, queries)?;
    let mut model = stack(hidden, keys.required_layers("num_layers")?, heads, keys.optional("intermediate_size")?);
    let windows = windows::of_gpt_neo(keys, model.layers.len())?;
    model.layers.iter_mut().zip(windows).for_each(|(layer, window)| layer.window = window);
    model.add_table(keys.or_default("max_position_embeddings", 2048)?, hidden);
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(true)))
}

pub fn opt(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.size("hidden_size", 768)?, keys.size("num_attention_heads", 12)?);
    let heads = Heads::across(hidden, queries, queries)?;
    let mut model = stack(hidden, keys.layers("num_hidden_layers", 12)?, heads, Some(keys.size("ffn_dim", 3072)?));
    // Positions are numbered from 2.
    model.add_table(keys.or_default("max_position_embeddings", 2048)? + 2, hidden);
    let embedded = keys.optional("word_embed_proj_dim")?.unwrap_or(hidden);
    if embedded != hidden {
        model.outer.push(Linear::new("project_in", embedded, hidden, Sharding::Replicated));
        model.outer.push(Linear::new("project_out", hidden, embedded, Sharding::Replicated));
    }
    Ok(model.with_vocabulary(keys.size("vocab_size", 50_272)?, embedded, source.head(true)))
}

pub fn bloom(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("n_embed|hidden_size")?, keys.required("n_head|num_attention_heads")?);
    let layers = keys.required_layers("n_layer|num_hidden_layers")?;
    let model = stack(hidden, layers, Heads::across(hidden, queries, queries)?, None);
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(true)))
}

pub fn falcon(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("hidden_size|n_embed")?, keys.required("num_attention_heads|n_head")?);
    let key_heads = if source.family == "RefinedWeb" || keys.flag("new_decoder_architecture")? == Some(true) {
        keys.or_default("num_kv_heads|n_head_kv", queries)?
    } else if keys.flag("multi_query")? == Some(false) {
        queries
    } else {
        1
    };
    let (layers, heads) =
        (keys.required_layers("num_hidden_layers|n_layer")?, Heads::across(hidden, queries, key_heads)?);
    let model = stack(hidden, layers, heads, keys.optional("ffn_hidden_size")?);
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(true)))
}

pub fn mpt(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("d_model")?, keys.required("n_heads")?);
    let key_heads = match keys.child("attn_config") {
        Some(attention) if attention.text("attn_type")? == Some("multiquery_attention") => 1,
        Some(attention) => attention.optional("kv_n_heads")?.unwrap_or(queries),
        None => queries,
    };
    let width = keys.ratio("expansion_ratio")?.map(|ratio| (ratio * hidden as f64) as usize);
    let model = stack(hidden, keys.required_layers("n_layers")?, Heads::across(hidden, queries, key_heads)?, width);
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(true)))
}

pub fn dbrx(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("d_model")?, keys.required("n_heads")?);
    let part = |key: &str| keys.child(key).ok_or_else(|| keys.missing(key));
    let heads = Heads::across(hidden, queries, part("attn_config")?.or_default("kv_n_heads", 1)?)?;
    let experts = part("ffn_config")?;
    let routing = experts.routing("moe_num_experts", "moe_top_k", [4, 1])?;
    let mlp = Mlp { width: experts.size("ffn_hidden_size", 3584)?, is_gated: true };
    let layer = Layer::default().attention(hidden, heads).router(hidden, routing).experts(hidden, routing, mlp);
    let model = Model { hidden, layers: vec![layer; keys.required_layers("n_layers")?], ..Model::default() };
    Ok(model.with_vocabulary(keys.required("vocab_size")?, hidden, source.head(false)))
}

pub fn chatglm(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let (hidden, queries) = (keys.required("hidden_size")?, keys.required("num_attention_heads")?);
    let is_grouped = keys.flag("multi_query_attention")? == Some(true);
    let key_heads = if is_grouped { keys.required("multi_query_group_num")? } else { queries };
    let heads = Heads::new(queries, key_heads, keys.required("kv_channels")?)?;
    let layer = Layer::plain(hidden, heads, Mlp { width: keys.required("ffn_hidden_size")?, is_gated: true });
    let model = Model { hidden, layers: vec![layer; keys.required_layers("num_layers")?], ..Model::default() };
    Ok(model.with_vocabulary(keys.required("padded_vocab_size")?, hidden, source.head(false)))
}
