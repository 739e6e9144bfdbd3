//! Each architecture at its default sizes, held to the model that `transformers` 5.27 builds of them.

use serde_json::{Value, json};

use crate::profile_shapes::shapes_of;

/// A `model_type`, the entries of its matrices and embedding tables, and the keys that it is given.
#[rustfmt::skip]
const FAMILIES: &[(&str, u64, &str)] = &[
    ("llama", 6_738_149_376, ""),
    ("mistral", 7_241_465_856, ""),
    ("ministral3", 8_489_271_296, ""),
    ("mixtral", 46_702_526_464, ""),
    ("qwen2", 12_049_186_816, ""),
    ("qwen3", 12_049_186_816, ""),
    ("qwen2_moe", 14_315_536_384, ""),
    ("qwen3_moe", 15_350_628_352, ""),
    ("qwen3_next", 79_672_999_936, ""),
    ("qwen3_5_text", 8_952_741_888, ""),
    ("qwen3_5_moe_text", 34_659_450_880, ""),
    ("gemma", 8_537_505_792, ""),
    ("gemma2", 2_614_099_968, ""),
    ("gemma3_text", 2_628_403_200, ""),
    ("gemma4_text", 5_076_811_776, ""),
    ("phi", 1_417_674_752, ""),
    ("phi3", 3_820_879_872, ""),
    ("phimoe", 41_872_261_120, ""),
    ("gpt2", 124_318_464, r#""n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257"#),
    ("gpt_neo", 1_315_080_192, r#""hidden_size": 2048, "num_heads": 16, "num_layers": 24, "vocab_size": 50257"#),
    ("gpt_neox", 20_551_041_024, ""),
    ("gptj", 6_050_021_376, r#""n_embd": 4096, "n_head": 16, "n_layer": 28, "vocab_size": 50400"#),
    ("codegen", 6_050_021_376, r#""n_embd": 4096, "n_head": 16, "n_layer": 28, "vocab_size": 50400"#),
    ("opt", 125_117_952, ""),
    ("bloom", 16_154_624, r#""hidden_size": 64, "n_head": 8, "n_layer": 2, "vocab_size": 250880"#),
    ("falcon", 6_921_420_800, r#"
        "hidden_size": 4544, "num_attention_heads": 71, "num_hidden_layers": 32, "vocab_size": 65024"#),
    ("mpt", 1_311_113_216, r#""d_model": 2048, "n_heads": 16, "n_layers": 24, "vocab_size": 50368"#),
    ("starcoder2", 3_029_336_064, ""),
    ("gpt_bigcode", 111_342_336, r#""n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257"#),
    ("stablelm", 2_795_110_400, ""),
    ("olmo", 6_888_095_744, ""),
    ("olmo2", 6_888_095_744, ""),
    ("olmo3", 6_888_095_744, ""),
    ("olmoe", 13_361_479_680, ""),
    ("cohere", 34_980_495_360, ""),
    ("cohere2", 34_980_495_360, ""),
    ("granite", 6_738_149_376, ""),
    ("granitemoe", 37_038_850_048, ""),
    ("granitemoeshared", 37_038_850_048, ""),
    ("deepseek_v3", 671_025_397_760, r#"
        "first_k_dense_replace": 3, "kv_lora_rank": 512, "n_shared_experts": 1, "q_lora_rank": 1536,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128"#),
    ("deepseek_v32", 671_876_907_008, r#"
        "first_k_dense_replace": 3, "index_head_dim": 128, "index_n_heads": 64, "kv_lora_rank": 512,
        "n_shared_experts": 1, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128"#),
    ("glm_moe_dsa", 743_910_014_976, r#"
        "first_k_dense_replace": 3, "index_head_dim": 128, "index_n_heads": 32, "kv_lora_rank": 512,
        "n_shared_experts": 1, "q_lora_rank": 2048, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64,
        "v_head_dim": 256"#),
    ("glm", 9_399_435_264, ""),
    ("glm4", 9_399_435_264, ""),
    ("glm4_moe_lite", 29_943_136_256, r#"
        "kv_lora_rank": 512, "n_shared_experts": 1, "q_lora_rank": 768, "qk_nope_head_dim": 192,
        "qk_rope_head_dim": 64, "v_head_dim": 256, "first_k_dense_replace": 1"#),
    ("gpt_oss", 116_788_838_400, ""),
    ("llama4_text", 107_769_364_480, ""),
    ("minimax_m2", 228_688_920_576, ""),
    ("smollm3", 3_074_949_120, ""),
    ("exaone4", 9_428_795_392, ""),
    ("seed_oss", 28_919_726_080, ""),
    ("ernie4_5", 360_710_144, ""),
    ("ernie4_5_moe", 21_825_290_240, ""),
    ("nemotron_h", 1_968_275_456, r#""layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"]"#),
    ("bert", 109_360_128, r#"
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "vocab_size": 30522"#),
    ("roberta", 124_522_752, r#"
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "vocab_size": 50265"#),
    ("xlm-roberta", 109_360_128, r#"
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "vocab_size": 30522"#),
    ("mpnet", 109_362_432, r#"
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "vocab_size": 30527"#),
    ("distilbert", 66_891_264, r#"
        "dim": 768, "hidden_dim": 3072, "n_heads": 12, "n_layers": 6, "vocab_size": 30522"#),
    ("modernbert", 149_569_536, r#"
        "hidden_size": 768, "intermediate_size": 1152, "num_attention_heads": 12, "num_hidden_layers": 22,
        "vocab_size": 50368"#),
    ("t5", 60_489_728, ""),
    ("mt5", 172_097_536, r#""tie_word_embeddings": true"#),
    ("umt5", 172_097_536, r#""tie_word_embeddings": true"#),
    ("bart", 405_894_144, r#"
        "d_model": 1024, "decoder_attention_heads": 16, "decoder_ffn_dim": 4096, "decoder_layers": 12,
        "encoder_attention_heads": 16, "encoder_ffn_dim": 4096, "encoder_layers": 12, "vocab_size": 50265"#),
    ("mbart", 405_894_144, r#"
        "d_model": 1024, "decoder_attention_heads": 16, "decoder_ffn_dim": 4096, "decoder_layers": 12,
        "encoder_attention_heads": 16, "encoder_ffn_dim": 4096, "encoder_layers": 12, "vocab_size": 50265"#),
    ("m2m_100", 483_508_224, r#"
        "d_model": 1024, "decoder_attention_heads": 16, "decoder_ffn_dim": 4096, "decoder_layers": 12,
        "encoder_attention_heads": 16, "encoder_ffn_dim": 4096, "encoder_layers": 12, "vocab_size": 128112"#),
    ("qwen2_vl_text", 72_704_065_536, ""),
    ("qwen2_5_vl_text", 72_704_065_536, ""),
    ("qwen3_vl_text", 12_049_186_816, ""),
    ("qwen3_vl_moe_text", 13_485_015_040, ""),
    ("whisper", 37_179_264, r#"
        "d_model": 384, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536, "decoder_layers": 4,
        "encoder_attention_heads": 6, "encoder_ffn_dim": 1536, "encoder_layers": 4, "vocab_size": 51865"#),
    ("esm", 85_549_824, r#"
        "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12,
        "position_embedding_type": "rotary", "vocab_size": 33"#),
    ("glm4_moe", 106_851_205_120, r#""first_k_dense_replace": 1, "head_dim": 128, "n_shared_experts": 1"#),
    ("nemotron", 15_627_976_704, r#""num_key_value_heads": 8"#),
    ("deepseek_v2", 37_907_881_984, r#"
        "first_k_dense_replace": 1, "kv_lora_rank": 512, "n_shared_experts": 2, "q_lora_rank": null,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128"#),
    ("falcon", 22_275_948_544, r#"
        "hidden_size": 8192, "new_decoder_architecture": true, "num_attention_heads": 128,
        "num_hidden_layers": 32, "num_kv_heads": 8, "vocab_size": 65024"#),
    ("opt", 113_034_752, r#""word_embed_proj_dim": 512"#),
    ("llama4_text", 62_468_915_200, r#""interleave_moe_layer_step": 2"#),
    ("qwen2_moe", 7_566_325_760, r#""decoder_sparse_step": 2, "mlp_only_layers": [1, 2]"#),
    ("gemma4_text", 5_657_198_592, r#""num_kv_shared_layers": 10, "use_double_wide_mlp": true"#),
    ("nemotron_h", 1_598_783_488, r#"
        "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"], "moe_latent_size": 1024"#),
    ("gemma4_text", 5_041_422_336, r#""attention_k_eq_v": true, "num_global_key_value_heads": 2"#),
];

#[test]
fn every_architecture_has_the_weights_of_its_reference() {
    for &(model_type, parameters, keys) in FAMILIES {
        let mut config: Value = serde_json::from_str(&format!("{{{keys}}}")).unwrap();
        config["model_type"] = json!(model_type);
        // Only a nested config may leave out its defining sizes.
        let report = shapes_of(&json!({ "text_config": config }), "");
        assert_eq!(report["model"]["parameters"], parameters, "{model_type} with {keys}");
    }
}
