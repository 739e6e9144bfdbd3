//! A decoder's sizes and settings, from a `config.json`. A key that is left out has transformers' default.

use anyhow::{Context, Result, bail, ensure};

use serde_json::Value;
use tilewright::GroupedGemm;

use super::keys::get;
use super::rotary::Rotary;

const ARCHITECTURES: [&str; 5] = ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe"];
const MAX_LAYERS: usize = 1024;
const MAX_SIZE: usize = 1 << 24;
const MAX_HEADS: usize = 4096;
const MAX_HEAD_SIZE: usize = 256;
const MAX_TOP_K: usize = 64;

/// A mixture of experts in place of an MLP.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub count: usize,
    pub top_k: usize,
    pub width: usize,
    pub normalizes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct LayerConfig {
    pub window: Option<usize>,
    pub experts: Option<Experts>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub hidden: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    pub epsilon: f32,
    pub rotary: Rotary,
    pub has_qkv_bias: bool,
    pub has_head_norms: bool,
    pub is_tied: bool,
    pub layers: Vec<LayerConfig>,
}

fn size(json: &Value, key: &str, default: Option<usize>, most: usize) -> Result<usize> {
    let size = get(json, key)?.or(default).with_context(|| format!("its config has no `{key}`"))?;
    ensure!((1..=most).contains(&size), "its `{key}` is {size}, and must be from 1 to {most}");
    Ok(size)
}

fn experts(json: &Value) -> Result<Experts> {
    let count = size(json, "num_experts", get(json, "num_local_experts")?, GroupedGemm::MAX_GROUPS)?;
    Ok(Experts {
        count,
        top_k: size(json, "num_experts_per_tok", Some(8), count.min(MAX_TOP_K))?,
        width: size(json, "moe_intermediate_size", None, MAX_SIZE)?,
        normalizes: get(json, "norm_topk_prob")?.unwrap_or(false),
    })
}

fn layers(json: &Value, kind: &str) -> Result<Vec<LayerConfig>> {
    let count = size(json, "num_hidden_layers", None, MAX_LAYERS)?;
    let slides = kind == "mistral" || get(json, "use_sliding_window")? == Some(true);
    let window = if json.get("sliding_window").is_some() { get(json, "sliding_window")? } else { Some(4096) };
    ensure!(!slides || window != Some(0), "its `sliding_window` is 0");
    let types: Option<Vec<String>> = get(json, "layer_types")?;
    let first_sliding =
        if matches!(kind, "qwen2" | "qwen3") { get(json, "max_window_layers")?.unwrap_or(28) } else { 0 };
    let experts = (kind == "qwen3_moe").then(|| experts(json)).transpose()?;
    let (step, dense) =
        (size(json, "decoder_sparse_step", Some(1), MAX_LAYERS)?, get::<Vec<usize>>(json, "mlp_only_layers")?);
    let layer = |index: usize| {
        let is_sliding = types
            .as_ref()
            .and_then(|types| types.get(index))
            .map_or(index >= first_sliding, |it| it == "sliding_attention");
        let is_sparse = (index + 1).is_multiple_of(step) && !dense.iter().flatten().any(|&it| it == index);
        LayerConfig { window: window.filter(|_| slides && is_sliding), experts: experts.filter(|_| is_sparse) }
    };
    Ok((0..count).map(layer).collect())
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self> {
        let kind: String = get(json, "model_type")?.context("its config has no `model_type`")?;
        ensure!(
            ARCHITECTURES.contains(&&*kind),
            "its architecture is {kind:?}, and only {} are run",
            ARCHITECTURES.join(", ")
        );
        if let Some(method) = get::<Value>(json, "quantization_config")? {
            bail!("its weights are quantised by {}; use a GGUF file, or the unquantised model", method["quant_method"]);
        }
        let activation = get(json, "hidden_act")?.unwrap_or_else(|| "silu".to_owned());
        ensure!(matches!(&*activation, "silu" | "swish"), "its activation is {activation:?}, and only silu is run");
        let (hidden, heads) =
            (size(json, "hidden_size", None, MAX_SIZE)?, size(json, "num_attention_heads", None, MAX_HEADS)?);
        let kv_heads = size(json, "num_key_value_heads", Some(heads), heads)?;
        ensure!(heads.is_multiple_of(kv_heads), "its {heads} heads cannot share {kv_heads} KV heads evenly");
        let head_size =
            size(json, "head_dim", Some(if kind == "qwen3" { 128 } else { hidden / heads }), MAX_HEAD_SIZE)?;
        ensure!(head_size.is_multiple_of(2), "its heads have {head_size} values, which rotary positions cannot pair");
        let layers = layers(json, &kind)?;
        let is_sparse = layers.iter().all(|layer| layer.experts.is_some());
        Ok(Self {
            hidden,
            mlp_width: if is_sparse { 0 } else { size(json, "intermediate_size", None, MAX_SIZE)? },
            heads,
            kv_heads,
            head_size,
            vocabulary: size(json, "vocab_size", None, MAX_SIZE)?,
            epsilon: get(json, "rms_norm_eps")?.unwrap_or(1e-6),
            rotary: Rotary::parse(json, head_size, if kind == "llama" { 2048 } else { 32_768 })?,
            has_qkv_bias: kind == "qwen2" || get(json, "attention_bias")? == Some(true),
            has_head_norms: kind.starts_with("qwen3"),
            is_tied: get(json, "tie_word_embeddings")?.unwrap_or(false),
            layers,
        })
    }
}
