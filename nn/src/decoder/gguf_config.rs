//! A GGUF file's metadata, as the `config.json` that transformers would have.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tilewright::gguf::Gguf;

use super::keys::get;

/// Each key of a config, and its name in a GGUF file after the architecture's.
const KEYS: [(&str, &str); 12] = [
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("max_position_embeddings", "context_length"),
    ("rope_theta", "rope.freq_base"),
    ("num_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
];

/// llama.cpp writes a Mistral model as `llama`.
pub fn config(model: &Gguf, metadata: &Value) -> Result<Value> {
    let architecture: String = get(metadata, "general.architecture")?.context("it names no architecture")?;
    let own = |key: &str| metadata[format!("{architecture}.{key}")].clone();
    let kind = match &*architecture {
        "llama" if own("expert_count").as_u64() > Some(1) => {
            bail!("it is a Mixtral, and of mixtures only qwen3moe is run")
        }
        "llama" | "qwen2" | "qwen3" => &architecture,
        "qwen3moe" => "qwen3_moe",
        other => bail!("its architecture is {other:?}, and only llama, qwen2, qwen3 and qwen3moe are run"),
    };
    let mut config = json!({
        "model_type": kind,
        "vocab_size": model.tensor("token_embd.weight")?.shape().first(),
        "tie_word_embeddings": model.tensor("output.weight").is_err(),
        "norm_topk_prob": true,
        "rope_scaling": {
            "rope_type": own("rope.scaling.type"),
            "factor": own("rope.scaling.factor"),
            "original_max_position_embeddings": own("rope.scaling.original_context_length"),
            "beta_fast": own("rope.scaling.yarn_beta_fast"),
            "beta_slow": own("rope.scaling.yarn_beta_slow"),
        },
    });
    for (key, name) in KEYS.into_iter().filter(|(_, name)| !own(name).is_null()) {
        config[key] = own(name);
    }
    // A factor with no type of scaling is linear.
    let factor = own("rope.scaling.factor").as_f64().or(own("rope.scale_linear").as_f64());
    if let Some(factor) = factor.filter(|&factor| factor > 0.0 && own("rope.scaling.type").is_null()) {
        config["rope_scaling"] = json!({ "rope_type": "linear", "factor": factor });
    }
    let spread = config["hidden_size"].as_u64().zip(config["num_attention_heads"].as_u64());
    if let Some(size) = config["head_dim"].as_u64().or(spread.and_then(|(hidden, heads)| hidden.checked_div(heads))) {
        config["head_dim"] = size.into();
        config["partial_rotary_factor"] = own("rope.dimension_count").as_f64().map(|count| count / size as f64).into();
    }
    Ok(config)
}
