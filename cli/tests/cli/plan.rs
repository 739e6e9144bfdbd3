//! `tilewright plan`, against llama.cpp's published speeds on RTX 3090s. The Qwen3 row played no part in its fit.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// A field of the layer, row and tensor splits.
fn of_splits(plan: &Value, field: &str) -> [f64; 3] {
    [0, 1, 2].map(|at| plan["splits"][at][field].as_f64().unwrap())
}

fn winners(plan: &Value) -> [&Value; 3] {
    ["recommended", "best_for_prompts", "best_for_generation"].map(|key| &plan[key])
}

fn rates(arguments: &str) -> (Value, [[f64; 3]; 2]) {
    let plan = Sandbox::new().json(&format!("plan --gpus 2 {arguments}"));
    let rates = ["prompt_tokens_per_s", "generated_tokens_per_s"].map(|field| of_splits(&plan, field));
    (plan, rates)
}

#[test]
fn it_picks_layer_over_row_for_8b_and_70b_and_is_near_their_figures() {
    for (model, published) in
        [("llama3-8b", [[7855.0, 2162.0], [170.5, 72.1]]), ("llama3-70b", [[678.0, 413.0], [21.65, 18.92]])]
    {
        for (predicted, published) in rates(&format!("--model {model}")).1.iter().zip(published) {
            assert!(
                (0..2).all(|split| (predicted[split] / published[split]).ln().abs() < 0.15),
                "{model}: {predicted:?}"
            );
        }
        let plan = Sandbox::new().json(&format!("plan --gpus 2 --model {model} --splits row,layer"));
        assert_eq!(winners(&plan), ["layer"; 3], "{plan}");
    }
}

#[test]
fn it_ranks_tensor_layer_and_row_for_qwen3_at_a_long_context() {
    let (plan, rates) = rates("--model qwen3-14b --context 40000");
    assert!(rates.iter().all(|&[layer, row, tensor]| tensor > layer && layer > row), "{rates:?}");
    assert_eq!(winners(&plan), ["tensor"; 3], "{plan}");
    assert_eq!(plan["modelled"], true);
}

#[test]
fn the_mix_of_tokens_and_the_link_change_the_advice() {
    let advice = |flags: &str| rates(&format!("--model llama3-8b {flags}")).0["recommended"].clone();
    assert_eq!([advice("--prompt 4000 --generate 0"), advice("--prompt 0 --generate 500")], ["tensor", "layer"]);
    assert_eq!([advice("--prompt 0 --link nvlink"), advice("--generate 0 --link-rate 2")], ["tensor", "layer"]);
}

#[test]
fn memory_follows_the_cache_and_what_does_not_fit_is_not_recommended() {
    let memory =
        |context: usize| of_splits(&rates(&format!("--model llama3-8b --context {context}")).0, "memory_bytes_per_gpu");
    // A token has 32 layers of 2048 values. A row split keeps them on one GPU.
    let (short, long) = (memory(8192), memory(8192 + 1024));
    assert_eq!([0, 1, 2].map(|split| (long[split] - short[split]) / f64::from(1 << 20)), [64.0, 128.0, 64.0]);
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("plan --model llama3-70b --gpus 2 --weights q8_0")["recommended"], Value::Null);
    let (table, _) = sandbox.run("plan --model llama3-70b --gpus 16", 0);
    assert!(
        table.contains("Modelled, not measured") && table.contains("8 key-value heads cannot be divided among 16"),
        "{table}"
    );
}

/// One GPU's plan for twelve layers that each cache 1 KiB a token, with these further keys.
fn plan_of(family: &str, keys: &Value, flags: &str) -> Value {
    let mut config = json!({
        "model_type": family, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 12, "vocab_size": 256,
        "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64, "global_head_dim": 64,
        "num_layers": 12, "num_heads": 4,
    });
    config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let sandbox = Sandbox::new();
    sandbox.write("config.json", config.to_string().as_bytes());
    sandbox.json(&format!("plan config.json --gpus 1 --splits layer {flags}"))["splits"][0].clone()
}

/// These keys, and those of a few experts.
fn with_experts(mut keys: Value) -> Value {
    let experts = json!({
        "num_local_experts": 2, "num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 256,
        "shared_expert_intermediate_size": 256, "intermediate_size_mlp": 256,
    });
    keys.as_object_mut().unwrap().extend(experts.as_object().unwrap().clone());
    keys
}

#[test]
fn only_layers_with_full_attention_cache_more_as_the_context_grows() {
    let listed = ["sliding_attention", "chunked_attention", "full_attention"].repeat(4);
    for (family, keys, full_layers) in [
        ("llama", json!({}), 12),
        ("llama", json!({"layer_types": listed, "sliding_window": 64, "attention_chunk_size": 64}), 4),
        ("mistral", json!({}), 0),
        ("mistral", json!({"sliding_window": null}), 12),
        ("mixtral", with_experts(json!({})), 12),
        ("phi3", json!({"sliding_window": 2047}), 0),
        ("starcoder2", json!({"sliding_window": 4096}), 0),
        ("gemma2", json!({}), 6),
        ("gemma3_text", json!({"sliding_window": 1024}), 2),
        ("gemma3_text", json!({"sliding_window_pattern": 3}), 4),
        ("gemma4_text", json!({"sliding_window": 1024}), 2),
        ("gpt_oss", with_experts(json!({})), 6),
        ("cohere2", json!({}), 3),
        ("olmo3", json!({}), 3),
        ("exaone4", json!({"sliding_window_pattern": "LLG"}), 4),
        ("qwen2", json!({"sliding_window": 4096, "use_sliding_window": false, "max_window_layers": 5}), 12),
        ("qwen3", json!({"sliding_window": 4096, "use_sliding_window": true, "max_window_layers": 5}), 5),
        ("qwen2_moe", with_experts(json!({"use_sliding_window": true, "max_window_layers": 4})), 10),
        ("smollm3", json!({"sliding_window": 4096, "use_sliding_window": true}), 9),
        ("llama4_text", with_experts(json!({"no_rope_layers": []})), 3),
        ("gpt_neo", json!({}), 6),
        ("gpt_neo", json!({"attention_types": [[["global", "local", "local"], 4]]}), 4),
    ] {
        let [short, long] = [8192, 8192 + 1024].map(|context| {
            plan_of(family, &keys, &format!("--context {context}"))["memory_bytes_per_gpu"].as_u64().unwrap()
        });
        assert_eq!(long - short, full_layers << 20, "{family} with {keys}");
    }
}

#[test]
fn a_window_bounds_the_time_of_a_token() {
    let assert_same = |found: Value, expected: Value, field: &str| {
        let ratio = found[field].as_f64().unwrap() / expected[field].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 1e-9, "{field}: {found} against {expected}");
    };
    let full = |flags: &str| plan_of("llama", &json!({}), flags);
    // Full attention looks back 1024 tokens on average over a phase that has position 1024 in its middle.
    let sliding = |flags: &str| plan_of("mistral", &json!({"sliding_window": 1024}), flags);
    assert_same(sliding("--context 131072"), full("--context 1088"), "generated_tokens_per_s");
    assert_same(sliding("--context 131072"), full("--context 1408"), "prompt_tokens_per_s");
    assert_same(sliding("--context 1000"), full("--context 1000"), "request_s");
    let chunks = json!({"layer_types": vec!["chunked_attention"; 12], "attention_chunk_size": 8192});
    assert_same(plan_of("llama", &chunks, "--context 82920"), full("--context 1000"), "request_s");
}

#[test]
fn what_cannot_be_planned_is_refused() {
    for (flags, expected) in [
        ("--model esm2-3b --gpus 2", "not a decoder-only model"),
        ("--model gpt2 --gpus 0", "--gpus"),
        ("--model gpt2 --gpus 2 --weights q3_k", "q3_k"),
        ("--model gpt2 --gpus 2 --gpu 4090 --link nvlink", "has no NVLink"),
        ("--model gpt2 --gpus 2 --context 100 --prompt 101", "do not fit a context of 100"),
        ("--model gpt2 --gpus 2 --prompt 0 --generate 0", "no tokens"),
        ("missing.json --gpus 2", "missing.json"),
    ] {
        Sandbox::new().assert_fails(&format!("plan {flags}"), expected);
    }
}

#[test]
fn it_is_near_our_own_runners_measured_speeds_on_an_h100() {
    let measured = [
        ("q4_0", 0, [45_622.0, 403.5]),
        ("q4_0", 8192, [33_066.0, 345.2]),
        ("q4_k", 0, [43_041.0, 353.6]),
        ("q4_k", 8192, [30_967.0, 307.8]),
    ];
    for (weights, depth, speeds) in measured {
        let request = format!("--weights {weights} --prompt 1024 --context {}", depth + 1024 + 128);
        let plan =
            Sandbox::new().json(&format!("plan --model llama3-8b --gpus 1 --gpu h100 --runner tilewright {request}"));
        for (field, speed) in ["prompt_tokens_per_s", "generated_tokens_per_s"].into_iter().zip(speeds) {
            let predicted = plan["splits"][0][field].as_f64().unwrap();
            assert!((predicted / speed - 1.0).abs() < 0.15, "{request}: {field} is {predicted}, not {speed}");
        }
    }
}
