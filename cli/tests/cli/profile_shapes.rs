//! `profile --shapes-only`: the ways to give a model, and the GEMMs that it lists.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// A small Llama, with these keys changed.
pub fn config(changes: Value) -> Value {
    let mut config = json!({
        "model_type": "llama", "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 4,
        "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1001,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

pub fn shapes_of(config: &Value, flags: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", config.to_string().as_bytes());
    sandbox.json(&format!("profile config.json --shapes-only {flags}"))
}

/// Each linear's fprop, as `count name [groups*]MxNxK`.
pub fn fprops(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let groups = if it["groups"] == 1 { String::new() } else { format!("{}*", it["groups"]) };
        format!("{} {} {groups}{}x{}x{}", it["count"], it["name"].as_str().unwrap(), it["m"], it["n"], it["k"])
    };
    report["gemms"].as_array().unwrap().iter().filter(|it| it["pass"] == "fprop").map(line).collect()
}

#[test]
fn each_linear_has_three_passes() {
    let report = shapes_of(&config(json!({})), "--tokens 10");
    let gemm =
        |pass, m, n, k| json!({"name": "attn.qkv", "pass": pass, "m": m, "n": n, "k": k, "groups": 1, "count": 4});
    let expected = [gemm("fprop", 10, 96, 64), gemm("dgrad", 10, 64, 96), gemm("wgrad", 96, 64, 10)];
    assert_eq!(report["gemms"].as_array().unwrap()[..3], expected);
    let rest = ["4 attn.out 10x64x64", "4 mlp.gate_up 10x320x64", "4 mlp.down 10x64x160", "1 lm_head 10x1001x64"];
    assert_eq!(fprops(&report)[1..], rest);
    assert_eq!(report["model"]["kv_values_per_token"], 4 * 2 * 16);
}

#[test]
fn esm2_15b_is_a_preset_and_its_sizes_give_the_same_layers() {
    let sandbox = Sandbox::new();
    let preset = sandbox.json("profile --model ESM2-15B --tokens 1,024 --shapes-only");
    let layer = [
        "48 attn.qkv 1024x15360x5120",
        "48 attn.out 1024x5120x5120",
        "48 mlp.up 1024x20480x5120",
        "48 mlp.down 1024x5120x20480",
    ];
    assert_eq!(fprops(&preset)[..4], layer);
    assert_eq!(preset["model"]["parameters"], (12 * 48 + 1) * 5120 * 5120 + 33 * 5120u64);
    let sizes = sandbox.json("profile --hidden 5120 --mlp 20480 --heads 40 --layers 48 --tokens 1024 --shapes-only");
    assert_eq!(fprops(&sizes), layer);
    assert!(sizes["left_out"][0].as_str().unwrap().contains("LM head"));
}

#[test]
fn ranks_divide_heads_and_widths_and_pad_the_vocabulary() {
    let experts = config(json!({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}));
    let report = shapes_of(&experts, "--tokens 9 --tp 2");
    let expected = [
        "4 attn.qkv 9x48x64",
        "4 attn.out 9x64x32",
        "4 experts.router 9x4x64",
        "4 experts.gate_up 4*5x160x64",
        "4 experts.down 4*5x64x80",
        "1 lm_head 9x501x64",
    ];
    assert_eq!(fprops(&report), expected);
    assert_eq!(report["assumed"], json!(["balanced routing to 2 of 4 experts: 5 rows each, rounded up"]));
    assert_eq!(report["model"], shapes_of(&experts, "")["model"]);
}

#[test]
fn a_decoder_attends_to_the_tokens_of_its_encoder() {
    let t5 = json!({
        "model_type": "t5", "d_model": 32, "d_kv": 4, "num_heads": 2, "d_ff": 48, "num_layers": 3,
        "num_decoder_layers": 1, "vocab_size": 100, "feed_forward_proj": "gated-gelu",
    });
    let shapes = fprops(&shapes_of(&t5, "--tokens 5 --encoder-tokens 70"));
    for line in ["3 encoder.mlp.gate_up 70x96x32", "1 decoder.cross_attn.q 5x8x32", "1 decoder.cross_attn.kv 70x16x32"]
    {
        assert!(shapes.iter().any(|it| it == line), "{line} is not in {shapes:#?}");
    }
}

#[test]
fn a_nested_config_takes_defaults_and_says_so() {
    let llava = json!({"model_type": "llava", "text_config": {"model_type": "llama"}, "vision_config": {}});
    let report = shapes_of(&llava, "--tokens 1");
    assert_eq!(fprops(&report)[2], "32 mlp.gate_up 1x22016x4096");
    assert_eq!(report["left_out"], json!(["the vision tower and its projector (`vision_config`)"]));
    assert!(report["assumed"][0].as_str().unwrap().contains("`text_config.hidden_size` is not given, so it is 4096"));
}

#[test]
fn a_classifier_has_no_lm_head() {
    let report = shapes_of(&config(json!({"architectures": ["LlamaForSequenceClassification"]})), "");
    assert!(!report["gemms"].to_string().contains("lm_head"));
    assert!(report["left_out"][0].as_str().unwrap().contains("LlamaForSequenceClassification"));
}

#[test]
fn how_a_config_is_saved_does_not_matter() {
    let (sandbox, plain) = (Sandbox::new(), config(json!({})));
    let expected = shapes_of(&plain, "");
    let keys = plain.as_object().unwrap().iter().rev().map(|(key, value)| format!("\"{key}\": {value},\r\n"));
    let odd = r#""limit": [-Infinity, Infinity, NaN], "head_dim": null, "note": "\"NaN\\", "é": 1.0"#;
    let text = format!("{{\r\n{}{odd}}}\r\n", keys.collect::<String>()).replace("160", "160.0");
    let marked = format!("\u{feff}{text}");
    let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    for bytes in [text.into_bytes(), marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
        sandbox.write("config.json", &bytes);
        assert_eq!(sandbox.json("profile config.json --shapes-only"), expected);
    }
    assert_eq!(sandbox.json("profile . --shapes-only")["gemms"], expected["gemms"]);
}

#[test]
fn the_table_and_the_csv_hold_the_shapes() {
    let sandbox = Sandbox::new();
    let (table, _) = sandbox.run("profile --model gpt2 --tokens 100 --shapes-only --csv shapes.csv", 0);
    let row = table.lines().find(|line| line.starts_with("lm_head")).unwrap();
    let cells = ["lm_head", "1", "1", "100x50257x768", "100x768x50257", "50257x768x100"];
    assert_eq!(row.split_whitespace().collect::<Vec<_>>(), cells);
    let csv = sandbox.text("shapes.csv");
    assert!(csv.starts_with("name,pass,m,n,k,groups,count\nattn.qkv,fprop,100,2304,768,1,12\n"), "{csv}");
}
