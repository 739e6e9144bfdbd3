//! Models that can be named in place of a config.

use anyhow::Result;
use serde_json::{Value, json};

use crate::families;
use crate::model::Model;

/// A well-known model.
#[derive(Clone, Copy)]
pub struct Preset {
    /// Its name on the command line.
    pub name: &'static str,
    /// The keys of its config that bear on shapes.
    config: fn() -> Value,
}

impl Preset {
    /// Every preset.
    pub const ALL: [Self; 8] = [
        Self { name: "esm2-650m", config: || esm(33, 1280, 20) },
        Self { name: "esm2-3b", config: || esm(36, 2560, 40) },
        Self { name: "esm2-15b", config: || esm(48, 5120, 40) },
        Self { name: "gpt2", config: gpt2 },
        Self { name: "llama3-8b", config: || llama(32, 4096, 14_336) },
        Self { name: "llama3-70b", config: || llama(80, 8192, 28_672) },
        Self { name: "qwen3-14b", config: qwen3_14b },
        Self { name: "mixtral-8x7b", config: mixtral },
    ];

    /// Builds the model.
    pub fn model(self) -> Result<Model> {
        families::read((self.config)().as_object().expect("a config is an object"), None)
    }
}

fn esm(layers: usize, hidden: usize, heads: usize) -> Value {
    json!({
        "model_type": "esm", "num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads,
        "intermediate_size": 4 * hidden, "vocab_size": 33, "position_embedding_type": "rotary",
    })
}

fn gpt2() -> Value {
    json!({"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50_257})
}

fn llama(layers: usize, hidden: usize, mlp: usize) -> Value {
    json!({
        "model_type": "llama", "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": mlp,
        "num_attention_heads": hidden / 128, "num_key_value_heads": 8, "vocab_size": 128_256,
    })
}

fn qwen3_14b() -> Value {
    json!({
        "model_type": "qwen3", "num_hidden_layers": 40, "hidden_size": 5120, "intermediate_size": 17_408,
        "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151_936,
    })
}

fn mixtral() -> Value {
    json!({
        "model_type": "mixtral", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14_336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32_000, "num_local_experts": 8,
        "num_experts_per_tok": 2,
    })
}
