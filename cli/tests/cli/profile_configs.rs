//! The configs of published models, held to those models' parameter counts.

use serde_json::Value;
use tilewright_benches::{Precision, Suite};

use crate::profile_shapes::{fprops, shapes_of};

struct Known {
    file: &'static str,
    /// The parameter count of the language model, as `transformers` builds it.
    parameters: u64,
    /// The parameters in matrices and embedding tables.
    in_matrices: u64,
    /// The parameters in embedding tables that are not tied to the LM head.
    in_tables: u64,
    /// Some of the model's forward GEMMs at 1024 tokens.
    fprops: &'static [&'static str],
    left_out: &'static str,
}

#[rustfmt::skip]
const KNOWN: [Known; 10] = [
    Known {
        file: "bert-base-uncased", parameters: 109_514_298, in_matrices: 109_360_128, in_tables: 514 * 768,
        fprops: &["12 mlp.up 1024x3072x768", "1 lm_head.dense 1024x768x768"], left_out: "",
    },
    Known {
        file: "deepseek-v2-lite", parameters: 15_706_484_224, in_matrices: 15_706_357_760, in_tables: 102_400 * 2048,
        fprops: &["27 attn.q 1024x3072x2048", "1 mlp.down 1024x2048x10944", "26 shared_experts.down 1024x2048x2816"],
        left_out: "",
    },
    Known {
        file: "deepseek-v3", parameters: 671_026_404_352, in_matrices: 671_025_397_760, in_tables: 129_280 * 7168,
        fprops: &["61 attn.q_up 1024x24576x1536", "61 attn.kv_down 1024x576x7168", "58 experts.down 256*32x7168x2048"],
        left_out: "1 multi-token prediction layer",
    },
    Known {
        file: "esm2-150m", parameters: 148_139_553, in_matrices: 147_886_720, in_tables: 0,
        fprops: &["30 attn.qkv 1024x1920x640", "1 lm_head 1024x33x640"], left_out: "contact head",
    },
    Known {
        file: "gemma-4-26b-a4b", parameters: 25_233_141_760, in_matrices: 25_232_441_344, in_tables: 0,
        fprops: &["25 attn.qkv 1024x8192x2816", "5 global_attn.qk 1024x9216x2816", "30 mlp.down 1024x2816x2112"],
        left_out: "vision tower",
    },
    Known {
        file: "gpt2", parameters: 124_439_808, in_matrices: 124_318_464, in_tables: 1024 * 768,
        fprops: &["12 mlp.down 1024x768x3072", "1 lm_head 1024x50257x768"], left_out: "",
    },
    Known {
        file: "llama-3.1-8b", parameters: 8_030_261_248, in_matrices: 8_029_995_008, in_tables: 128_256 * 4096,
        fprops: &["32 attn.qkv 1024x6144x4096", "32 mlp.gate_up 1024x28672x4096"], left_out: "",
    },
    Known {
        file: "qwen3-30b-a3b", parameters: 30_532_122_624, in_matrices: 30_531_911_680, in_tables: 151_936 * 2048,
        fprops: &["48 attn.out 1024x2048x4096", "48 experts.router 1024x128x2048", "48 experts.gate_up 128*64x1536x2048"],
        left_out: "",
    },
    Known {
        file: "qwen3-8b", parameters: 8_190_735_360, in_matrices: 8_190_427_136, in_tables: 151_936 * 4096,
        fprops: &["36 mlp.down 1024x4096x12288"], left_out: "",
    },
    Known {
        file: "t5-small", parameters: 60_506_624, in_matrices: 60_489_728, in_tables: 0,
        fprops: &["6 encoder.attn.qkv 1024x1536x512", "6 decoder.cross_attn.kv 1024x1024x512"], left_out: "",
    },
];

#[test]
fn the_products_of_published_configs_add_up_to_their_parameters() {
    let Some(data) = tilewright_skip::test_data() else { return };
    for Known { file, parameters, in_matrices, in_tables, fprops: expected, left_out } in KNOWN {
        let text = std::fs::read(data.join(format!("configs/{file}.json"))).unwrap();
        let report = shapes_of(&serde_json::from_slice(&text).unwrap(), "--tokens 1024");
        let size =
            |it: &Value| ["m", "n", "groups", "count"].iter().map(|key| it[key].as_u64().unwrap()).product::<u64>();
        let gradients = report["gemms"].as_array().unwrap().iter().filter(|it| it["pass"] == "wgrad");
        let counted = gradients.map(size).sum::<u64>() + in_tables;
        assert_eq!((counted, &report["model"]["parameters"]), (in_matrices, &in_matrices.into()), "{file}");
        assert!(parameters - counted < parameters / 500, "{file}");

        let found = fprops(&report);
        assert!(expected.iter().all(|line| found.iter().any(|it| it == line)), "{file}: {found:#?}");
        let named = report["left_out"][0].as_str().unwrap_or_default();
        assert!(named.contains(left_out) && named.is_empty() == left_out.is_empty(), "{file}: {named}");
    }
}

#[test]
fn the_models_suite_has_every_pass_of_every_dense_layer_of_the_published_configs() {
    let Some(data) = tilewright_skip::test_data() else { return };
    let cases = Suite::Models.cases().into_iter().filter(|case| case.precision == Precision::Bf16);
    let names: Vec<_> = cases.map(|case| case.name()).collect();
    for Known { file, .. } in KNOWN {
        let text = std::fs::read(data.join(format!("configs/{file}.json"))).unwrap();
        let report = shapes_of(&serde_json::from_slice(&text).unwrap(), "--tokens 1024");
        let layers = report["gemms"].as_array().unwrap().iter().filter(|it| it["pass"] == "fprop" && it["groups"] == 1);
        for (n, k) in layers.map(|it| (&it["n"], &it["k"])) {
            let has_passes = |tokens: &usize| {
                [format!("{tokens}x{n}x{k}"), format!("{tokens}x{k}x{n}-dgrad"), format!("{n}x{k}x{tokens}-wgrad")]
                    .iter()
                    .all(|name| names.contains(name))
            };
            assert!([1000, 2048, 4096].iter().any(has_passes), "{file}: {n}x{k}");
        }
    }
}
