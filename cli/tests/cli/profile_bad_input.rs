//! What `profile` refuses, and what it then says.

use serde_json::{Value, json};

use crate::profile_shapes::{config, fprops, shapes_of};
use crate::sandbox::Sandbox;

#[track_caller]
fn assert_refused(file: &[u8], arguments: &str, expected: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", file);
    let (stdout, stderr) = sandbox.run(&format!("profile {arguments}"), 2);
    assert!(stdout.is_empty() && stderr.starts_with("error: ") && stderr.contains(expected), "{stdout}{stderr}");
}

#[track_caller]
fn assert_config_refused(config: &Value, expected: &str) {
    assert_refused(config.to_string().as_bytes(), "config.json --shapes-only", expected);
}

#[test]
fn a_missing_key_is_named() {
    for key in
        ["model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size"]
    {
        let mut config = config(json!({ key: null }));
        assert_config_refused(&config, &format!("the key `{key}` is null"));
        config.as_object_mut().unwrap().remove(key);
        assert_config_refused(&config, &format!("the key `{key}` is missing"));
    }
    assert_config_refused(&config(json!({"model_type": "mixtral", "num_local_experts": 8})), "`num_experts_per_tok`");
}

#[test]
fn an_unknown_architecture_is_read_only_when_told_how() {
    let unknown = config(json!({"model_type": "alpaca"}));
    assert_config_refused(&unknown, "the architecture `alpaca` is unknown");
    let told = shapes_of(&unknown, "--model-type llama");
    assert_eq!(fprops(&told), fprops(&shapes_of(&config(json!({})), "")));
    assert!(told["assumed"][0].as_str().unwrap().contains("--model-type"));
    assert_config_refused(&config(json!({"num_experts": 8})), "it has 8 experts, but `llama` has none");
}

#[test]
fn absurd_values_are_refused() {
    for value in
        [json!(0), json!(-64), json!(64.5), json!("64"), json!([64]), json!(true), json!(1e30), json!(u64::MAX)]
    {
        assert_config_refused(
            &config(json!({"hidden_size": value})),
            &format!("`hidden_size` is {value}, but must be"),
        );
    }
    for (changes, expected) in [
        (json!({"num_hidden_layers": 1_000_000}), "at most 4096 layers"),
        (json!({"num_attention_heads": 6}), "64 does not divide by 6 attention heads"),
        (json!({"num_key_value_heads": 3}), "8 attention heads cannot share 3"),
        (json!({"num_attention_heads": 1 << 24, "head_dim": 1 << 24}), "each side must be"),
        (json!({"hidden_size": 1 << 24, "num_hidden_layers": 4096}), "parameters; check them"),
        (json!({"model_type": "olmoe", "num_experts": 2, "num_experts_per_tok": 3}), "only 2 experts"),
        (json!({"model_type": "gemma4_text", "layer_types": ["full_attention"]}), "1 entries, but there are 4 layers"),
    ] {
        assert_config_refused(&config(changes), expected);
    }
}

#[test]
fn a_file_that_is_no_config_is_refused() {
    let cases: [(&[u8], _); 6] = [
        (b"", "it is empty"),
        (b"{\n\"hidden_size\": 4", "line 2"),
        (b"[1, 2]", "not an object"),
        (&[b'['; 100_000], "not JSON"),
        (&vec![b' '; 17 << 20], "over 16 MiB"),
        (br#"{"model_type": "llama", "hidden_size": NaN}"#, "`hidden_size` is \"NaN\""),
    ];
    cases.into_iter().for_each(|(file, expected)| assert_refused(file, "config.json", expected));
}

#[test]
fn bad_flags_are_refused_before_anything_is_printed() {
    for (arguments, expected) in [
        ("", "give a model"),
        ("absent.json", "cannot read a model from absent.json"),
        ("esm2-15b", "`--model esm2-15b`"),
        ("config.json --hidden 64", "cannot be used with"),
        ("config.json --tokens 0", "from 1 to"),
        ("config.json --tokens 1,5", "from 1 to"),
        ("config.json --tp 3", "8 attention heads do not divide by 3"),
        ("config.json --tp 4", "2 key-value heads do not divide by 4"),
        ("--hidden 64 --mlp 100 --tp 8", "the 100 outputs of mlp.up do not divide by 8"),
        ("config.json --encoder-tokens 4", "for encoder-decoders"),
        ("config.json --recipe fp3", "delayed"),
        ("config.json --chart a.png", "ends in .svg"),
        ("config.json --csv absent/a.csv", "cannot write absent/a.csv"),
    ] {
        assert_refused(config(json!({})).to_string().as_bytes(), arguments, expected);
    }
}
