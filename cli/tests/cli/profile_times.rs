//! `profile` with times: modelled for a described card, and run on the device.

use std::time::Duration;

use serde_json::Value;
use tilewright::recipe::Recipe;
use tilewright::{Device, SimulatorOptions};
use tilewright_benches::{Bench, LinearCase, Untimed};

use crate::sandbox::Sandbox;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn precision<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["precisions"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("{name} has no times: {}", report["untimed"]))
}

#[test]
fn an_estimate_is_labelled_so_in_every_output_and_so_is_emulation() {
    let sandbox = Sandbox::new();
    let (table, _) = sandbox.run("profile --model esm2-15b --tokens 16384 --gpu h200 --out saved", 0);
    let read = |name: &str| sandbox.text(&format!("saved/profile.{name}"));
    for text in [table, read("svg")] {
        assert!(text.contains("modelled, not measured") && text.contains("NVIDIA H200"), "{text}");
        assert!(text.contains("mxfp8 (emulated)") && text.contains("nvfp4 (emulated)"), "{text}");
    }
    let csv = read("csv");
    assert_eq!(csv.lines().count(), 1 + 6 * 3 * 6);
    assert!(csv.contains(",nvfp4,true,modelled,") && csv.contains(",block,false,modelled,"), "{csv}");

    let report: Value = serde_json::from_str(&read("json")).unwrap();
    assert_eq!((&report["basis"], &precision(&report, "mxfp8")["emulated"]), (&"modelled".into(), &true.into()));
    let speedup = |name, mode: &str| number(&precision(&report, name)[mode]["speedup"]);
    assert!(speedup("delayed", "prequantized") > speedup("delayed", "autocast"));
    assert!(speedup("delayed", "autocast") > speedup("current", "autocast").max(1.3));
    assert!(speedup("nvfp4", "autocast") < 1.0);
    assert!(["delayed", "block"].contains(&report["recommendation"]["recipe"].as_str().unwrap()));

    let error = |name, pass: &str| number(&precision(&report, name)["error"][pass]);
    assert!(error("bf16", "fprop") < 0.003 && (0.03..0.045).contains(&error("block", "dgrad")));
    assert!(error("delayed", "dgrad") > 1.3 * error("delayed", "fprop"), "gradients are in e5m2");
    assert!((0.1..0.25).contains(&error("nvfp4", "wgrad")));
}

#[test]
fn without_a_gpu_a_tiny_model_is_modelled_and_stays_in_bf16() {
    let report = Sandbox::new().json("profile --hidden 64 --tokens 64 --recipe current --device sim");
    assert_eq!((&report["basis"], &report["recommendation"]["recipe"]), (&"modelled".into(), &"bf16".into()));
    assert_eq!(report["precisions"].as_array().unwrap().len(), 2);
}

#[test]
fn dense_and_grouped_products_run_in_every_recipe_and_add_up_to_the_step() {
    let model = "--hidden 32 --mlp 48 --experts 2 --top-k 1 --layers 3 --tokens 20";
    let report = Sandbox::new().json(&format!("profile {model} --measure --seconds 0.01"));
    assert_ne!(report["basis"], "modelled");
    for name in ["bf16", "delayed", "current", "block", "mxfp8", "nvfp4"] {
        let sums = &precision(&report, name)["autocast"];
        let times = || report["gemms"].as_array().unwrap().iter().map(|it| (&it["pass"], &it["times"][name]));
        assert!(times().all(|(_, it)| number(&it["us"]) > 0.0 && number(&it["prequantized_us"]) > 0.0));
        assert!(times().all(|(pass, it)| (it["us"] == it["prequantized_us"]) || pass != "wgrad"));
        let layer_ms = times().map(|(_, it)| number(&it["us"])).sum::<f64>() / 1e3;
        assert!((number(&sums["layer_ms"][0]) / layer_ms - 1.0).abs() < 1e-9);
        assert!((number(&sums["step_ms"]) / layer_ms - 3.0).abs() < 1e-9);
    }
}

#[test]
fn recipes_that_do_not_fit_in_memory_together_are_timed_in_turn() {
    let case = LinearCase { rows: 128, inputs: 128, outputs: 128, experts: None, portable: false };
    // The bf16 tensors take 192 KiB, and each recipe's copies over 96 more.
    let time = |kib: u64| {
        let device = Device::simulator_with(SimulatorOptions::default().memory_bytes(kib << 10));
        Bench::new(&device).budget(Duration::ZERO).linear(case, &[Recipe::ALL[1]; 2]).unwrap().recipes
    };
    assert!(matches!(time(350)[..], [Ok(_), Ok(_)]));
    assert!(matches!(&time(250)[..], [Err(Untimed::CannotRun(why)), Err(_)] if why.contains("out of memory")));
}
