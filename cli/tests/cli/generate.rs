//! `tilewright generate` and the decoder behind it. python/tests/test_generate.py compares them with transformers.

use safetensors::Dtype;
use serde_json::{Value, json};
use tilewright::{Device, SimulatorOptions};
use tilewright_nn::decoder::{Decoder, DecoderOptions, ModelFiles, Sampling, Split};

use crate::sandbox::{Sandbox, f32_bytes, safetensors};

const VOCABULARY: usize = 11;
const HIDDEN: usize = 48;
const PROMPT: [u32; 5] = [3, 1, 4, 1, 5];
const RUN: &str = "generate model --prompt-ids 3,1,4,1,5 --tokens 3";

fn config(layers: usize) -> Value {
    json!({
        "model_type": "llama", "hidden_size": HIDDEN, "intermediate_size": 40, "num_hidden_layers": layers,
        "num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": VOCABULARY, "max_position_embeddings": 1 << 20,
    })
}

/// A folder with a random Llama. `change` may alter or drop each tensor.
fn model_with(layers: usize, change: impl Fn(&str, Vec<f32>) -> Option<Vec<f32>>) -> Sandbox {
    let of_layer = [
        ("input_layernorm", vec![HIDDEN]),
        ("post_attention_layernorm", vec![HIDDEN]),
        ("self_attn.q_proj", vec![HIDDEN, HIDDEN]),
        ("self_attn.k_proj", vec![16, HIDDEN]),
        ("self_attn.v_proj", vec![16, HIDDEN]),
        ("self_attn.o_proj", vec![HIDDEN, HIDDEN]),
        ("mlp.gate_proj", vec![40, HIDDEN]),
        ("mlp.up_proj", vec![40, HIDDEN]),
        ("mlp.down_proj", vec![HIDDEN, 40]),
    ];
    let ends = [
        ("model.embed_tokens", vec![VOCABULARY, HIDDEN]),
        ("model.norm", vec![HIDDEN]),
        ("lm_head", vec![VOCABULARY, HIDDEN]),
    ];
    let inner = (0..layers)
        .flat_map(|layer| of_layer.clone().map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape)));
    let mut state = 1u64;
    let tensors: Vec<_> = (inner.chain(ends.map(|(name, shape)| (name.to_owned(), shape))))
        .filter_map(|(name, shape)| {
            let values = (0..shape.iter().product()).map(|_| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 56) as i8 as f32 / 512.0 + f32::from(shape.len() == 1)
            });
            let bytes = f32_bytes(&change(&name, values.collect())?);
            Some((format!("{name}.weight"), shape, bytes))
        })
        .collect();
    let views: Vec<_> =
        tensors.iter().map(|(name, shape, bytes)| (&name[..], Dtype::F32, &shape[..], &bytes[..])).collect();
    let sandbox = Sandbox::new();
    sandbox.write("model/model.safetensors", &safetensors(&views));
    sandbox.write("model/config.json", config(layers).to_string().as_bytes());
    sandbox
}

fn model(layers: usize) -> Sandbox {
    model_with(layers, |_, values| Some(values))
}

fn load(sandbox: &Sandbox, ranks: usize, options: DecoderOptions) -> Decoder {
    let files = ModelFiles::open(sandbox.path("model")).unwrap();
    Decoder::load(&files, &vec![Device::best().unwrap(); ranks], options).unwrap()
}

/// The logits of a prompt, and of two further tokens that are fed one at a time.
fn logits(decoder: &mut Decoder) -> Vec<f32> {
    [&PROMPT[..], &[9], &[2]]
        .iter()
        .flat_map(|ids| decoder.feed_with_logits(ids, Sampling::GREEDY).unwrap().1)
        .collect()
}

/// Allows each of a path's `roundings` to bf16 an independent error of 2^-8 of the largest logit.
#[track_caller]
fn assert_near(found: &[f32], wanted: &[f32], roundings: usize) {
    let bound = (roundings as f32).sqrt() / 256.0 * wanted.iter().fold(0.0, |most: f32, it| most.max(it.abs()));
    assert_eq!(found.len(), wanted.len());
    assert!(found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= bound), "{found:?} {wanted:?}");
}

#[test]
fn a_layer_split_gives_the_same_bits() {
    let (sandbox, options) = (model(8), DecoderOptions::new(8));
    let whole = logits(&mut load(&sandbox, 1, options));
    for ranks in [2, 3, 4, 8] {
        assert_eq!(logits(&mut load(&sandbox, ranks, options)), whole, "{ranks} ranks");
    }
}

#[test]
fn a_tensor_split_gives_the_same_logits_with_two_sums_a_layer() {
    let (sandbox, options) = (model(2), DecoderOptions::new(8));
    let whole = logits(&mut load(&sandbox, 1, options));
    // With 8 ranks, some have no head, and some no feature.
    for ranks in [2, 3, 4, 8] {
        let mut decoder = load(&sandbox, ranks, options.split(Split::Tensor));
        assert_near(&logits(&mut decoder), &whole, 16);
        assert_eq!(decoder.sums(), 3 * 2 * 2, "{ranks} ranks");
    }
}

#[test]
fn a_long_prompt_gives_the_same_logits_whole_in_chunks_and_through_the_graph() {
    let (sandbox, ids) = (model(1), (0..300).map(|at| at * at % VOCABULARY as u32).collect::<Vec<_>>());
    let options = DecoderOptions::new(300);
    let whole = load(&sandbox, 1, options).feed_with_logits(&ids, Sampling::GREEDY).unwrap().1;
    let mut decoder = load(&sandbox, 1, options.chunk(149));
    assert_near(&decoder.feed_with_logits(&ids, Sampling::GREEDY).unwrap().1, &whole, 8);
    assert!(decoder.feed(&[1], Sampling::GREEDY).unwrap_err().to_string().contains("1 more do not fit"));
    for len in [299, 128, 127, 0] {
        decoder.truncate(len);
        let found = decoder.feed_with_logits(&ids[len..=len], Sampling::GREEDY).unwrap().1;
        assert_near(&found, &whole[len * VOCABULARY..][..VOCABULARY], 8);
    }
}

#[test]
fn draws_follow_the_softmax_and_the_seed() {
    const DRAWS: usize = 2000;
    let (device, logits) = (Device::best().unwrap(), [0.5f32, -1.0, 2.0, 1.0, f32::NEG_INFINITY]);
    let (context, row) = (tilewright_nn::Context::new(&device).unwrap(), device.upload(&logits, [1, 5]).unwrap());
    let mut counts = [0.0; 5];
    for draw in 0..DRAWS as u32 {
        let settings = device.upload(&[2f32.to_bits(), draw / 50, 0, draw % 50], [4]).unwrap();
        counts[tilewright_nn::launch::decoding::sample(&context, &row, &settings).unwrap().to_vec().unwrap()[0]
            as usize] += 1.0;
    }
    let odds = logits.map(|logit| (logit / 2.0).exp());
    for (count, own) in counts.into_iter().zip(odds) {
        let expected = DRAWS as f32 * own / odds.iter().sum::<f32>();
        assert!((count - expected).abs() <= 4.0 * expected.sqrt(), "{counts:?}");
    }
    let sandbox = model(1);
    let tokens = |seed: u32| {
        sandbox.json(&format!("generate model --prompt-ids 1 --tokens 8 --temperature 3 --seed {seed}"))["tokens"]
            .clone()
    };
    assert!(tokens(1) == tokens(1) && tokens(1) != tokens(2));
}

#[test]
fn the_command_streams_what_its_json_lists() {
    let sandbox = model(1);
    let (report, (streamed, summary)) = (sandbox.json(RUN), sandbox.run(RUN, 0));
    let listed: String = report["tokens"].as_array().unwrap().iter().map(|token| format!("{token} ")).collect();
    assert_eq!(streamed, listed + "\n");
    assert!(summary.contains("5 tokens of prompt") && summary.contains("3 generated"), "{summary}");
    assert!(["prompt_tokens_per_s", "generated_tokens_per_s"].iter().all(|key| report[key].as_f64() > Some(0.0)));
    let bench = sandbox.json("bench --suite llama model --prompt 4 --generate 2 --depth 0,3 --repeats 1");
    let names: Vec<_> = bench["cases"].as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["pp4@d0", "tg2@d0", "pp4@d3", "tg2@d3"]);
}

#[test]
fn what_cannot_run_gets_one_message() {
    let sandbox = model(2);
    for (key, value, message) in [
        ("model_type", json!("gemma3"), "its architecture is \"gemma3\""),
        ("num_hidden_layers", json!(3), "lacks the tensor `model.layers.2.input_layernorm.weight`"),
        ("num_hidden_layers", json!(1), "more than the 1 layers"),
        ("num_hidden_layers", json!(1u64 << 40), "from 1 to 1024"),
        ("hidden_size", json!("48"), "`hidden_size` is invalid"),
        ("intermediate_size", json!(48), "has shape [40, 48], and its config needs [48, 48]"),
        ("num_key_value_heads", json!(4), "cannot share 4 KV heads"),
        ("max_position_embeddings", json!(6), "do not fit the model's context, of 6"),
        ("rope_scaling", json!({ "type": "longrope" }), "scaling is \"longrope\""),
        ("quantization_config", json!({ "quant_method": "awq" }), "quantised by \"awq\""),
    ] {
        let mut changed = config(2);
        changed[key] = value;
        sandbox.write("model/config.json", changed.to_string().as_bytes());
        sandbox.assert_fails(RUN, message);
    }
    sandbox.write("model/config.json", format!("\u{feff}{}", config(2)).as_bytes());
    sandbox.assert_fails(&format!("{RUN} --gpus 3"), "2 layers cannot be divided among 3");
    sandbox.assert_fails(&format!("{RUN} --context 6"), "do not fit --context");
    sandbox.assert_fails("generate model --prompt-ids 11", "the vocabulary only 11");
    sandbox.assert_fails("generate model --prompt hello", "has no tokenizer");
    sandbox.assert_fails("generate model/model.safetensors --prompt-ids 1", "give its folder");
    sandbox.write("other.gguf", &std::fs::read("tests/gguf/whole.gguf").unwrap());
    sandbox.assert_fails("generate other.gguf --prompt-ids 1", "no tensor named `token_embd.weight`");
    let whole = sandbox.read("model/model.safetensors");
    sandbox.write("model/model.safetensors", &whole[..whole.len() - 1]);
    sandbox.assert_fails(RUN, "truncated");
    model_with(1, |name, values| (name != "lm_head").then_some(values))
        .assert_fails(RUN, "lacks the tensor `lm_head.weight`");
    let broken =
        |name: &str, values: Vec<f32>| Some(if name == "model.norm" { vec![f32::NAN; HIDDEN] } else { values });
    model_with(1, broken).assert_fails(RUN, "not finite");
}

#[test]
fn what_does_not_fit_is_refused_before_loading() {
    let sandbox = model(2);
    let files = ModelFiles::open(sandbox.path("model")).unwrap();
    for (bytes, context, message) in
        [(40_000, 8, "use more GPUs"), (64 << 20, 1 << 20, "the KV cache for 1048576 tokens")]
    {
        let device = Device::simulator_with(SimulatorOptions::default().memory_bytes(bytes));
        let error = Decoder::load(&files, std::slice::from_ref(&device), DecoderOptions::new(context)).err().unwrap();
        assert!(error.to_string().contains(message) && device.take_peak_bytes() == 0, "{error}");
    }
}
