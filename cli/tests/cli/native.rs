//! Ada and both Blackwells, on the simulator.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
fn microscaled_recipes_are_native_on_blackwell_and_emulated_elsewhere() {
    let sandbox = Sandbox::new();
    for recipe in ["mxfp8", "nvfp4"] {
        for (device, is_emulated) in
            [("sim:b200", false), ("sim:rtx5090", false), ("sim:rtx4090", true), ("sim:b200 --portable", true)]
        {
            let shape = if is_emulated { "32x32x64" } else { "256x256x512" };
            let run = sandbox
                .json(&format!("gemm --device {device} --shape {shape} --transpose-b --recipe {recipe} --check"));
            assert_eq!((&run["emulated"], &run["check"]["passed"]), (&json!(is_emulated), &json!(true)), "{run}");
        }
    }
}

#[test]
fn training_in_mxfp8_is_native() {
    let report = Sandbox::new().json("train --device sim:b200 --recipe mxfp8 --steps 2");
    assert!(report["path"].as_str().unwrap().contains("the sm_100a kernels"), "{report}");
    let run = &report["runs"][0];
    assert!(run["emulated"] == false && run["last_loss"].as_f64().is_some_and(f64::is_finite), "{run}");
}

#[test]
fn doctor_names_each_cards_path() {
    let sandbox = Sandbox::new();
    for (card, bf16, e4m3) in [
        ("a100", "sm_80", "sm_80"),
        ("rtx4090", "sm_80", "sm_89"),
        ("b200", "sm_100a", "sm_100a"),
        ("rtx5090", "sm_120a", "sm_120a"),
    ] {
        let paths = &sandbox.json(&format!("doctor --device sim:{card}"))["paths"];
        assert_eq!([&paths["bf16"], &paths["e4m3"]], [bf16, e4m3], "{card}");
    }
    sandbox.assert_fails("doctor --device sim:b300", "b200");
}

#[test]
fn verification_tests_each_variant_of_the_card_and_the_simulator_records_nothing() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("doctor --verify --device sim:rtx4090");
    let outcomes = report["outcomes"].as_array().unwrap();
    let passed =
        |outcome: &Value| outcome["verdict"] == "passed" && outcome["variant"].as_str().unwrap().contains("_sm89");
    assert!(outcomes.len() == 8 && outcomes.iter().all(passed) && report["file"].is_null(), "{report}");
    let (text, _) = sandbox.run("doctor --verify --device sim", 0);
    assert!(text.contains("No kernel of this build needs verification"), "{text}");
}

#[test]
fn a_profile_for_a_b200_models_the_native_formats() {
    let sandbox = Sandbox::new();
    let config = json!({
        "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
        "num_hidden_layers": 2, "vocab_size": 32000,
    });
    sandbox.write("config.json", config.to_string().as_bytes());
    let report = sandbox.json("profile config.json --gpu b200 --recipe mxfp8,nvfp4");
    assert_eq!(report["basis"], "modelled");
    let precisions = report["precisions"].as_array().unwrap();
    assert!(precisions.len() == 3 && precisions.iter().all(|it| it["emulated"] == false), "{report}");
    let ms: Vec<_> = precisions.iter().map(|it| it["prequantized"]["step_ms"].as_f64().unwrap()).collect();
    assert!(ms[0] > ms[1] && ms[1] > ms[2], "{ms:?}");
}
