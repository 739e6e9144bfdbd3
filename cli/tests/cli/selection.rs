//! `explain` and `tune`, and snapshots of what selection picks on described cards.

use std::fmt::Write;

use serde_json::Value;
use tilewright::{Accumulation, DType, Device, DeviceDescription, Gemm, Tensor, Variant};
use tilewright_skip::{Need, skip_if};

use crate::sandbox::{Sandbox, described_cards};

const SHAPES: [[usize; 3]; 12] = [
    [1, 4096, 4096],
    [16, 14336, 4096],
    [128, 4096, 14336],
    [512, 4096, 4096],
    [512, 512, 512],
    [1000, 1008, 1008],
    [2048, 2048, 2048],
    [4224, 4224, 4096],
    [8192, 8192, 8192],
    [8192, 8192, 512],
    [256, 256, 65536],
    [4096, 50257, 768],
];

fn choices(device: &DeviceDescription) -> String {
    let mut text = String::new();
    for (title, dtype, accumulation, is_wgrad) in [
        ("bf16", DType::BF16, Accumulation::Promoted, false),
        ("bf16, wgrad layout", DType::BF16, Accumulation::Promoted, true),
        ("e4m3", DType::E4M3, Accumulation::Promoted, false),
        ("e4m3, fast", DType::E4M3, Accumulation::Fast, false),
    ] {
        writeln!(text, "{title}").unwrap();
        for [m, n, k] in SHAPES {
            let matrix = |dtype, shape: [usize; 2]| Tensor::placeholder(dtype, shape).unwrap();
            let lines = |count| if is_wgrad { matrix(dtype, [k, count]).t() } else { matrix(dtype, [count, k]) };
            let (a, b, d) = (lines(m), lines(n).t(), matrix(DType::BF16, [m, n]));
            let explanation = Gemm::new(&a, &b).accumulation(accumulation).explain_for(&d, device).unwrap();
            let choice = &explanation.candidates[0];
            writeln!(text, "  {:<16} {choice}", format!("{m}x{n}x{k}")).unwrap();
        }
    }
    text
}

#[test]
fn choices_on_described_cards() {
    for (name, device) in described_cards() {
        insta::assert_snapshot!(name, choices(&device));
    }
}

/// `explain` lists each of `variants` as a candidate or as excluded, and ranks first the one that `command` runs.
/// Returns the candidates, and the command's report.
fn assert_explained(command: &str, product: &str, variants: &[impl Variant]) -> (Vec<Value>, Value) {
    let [report, run] = ["explain", command].map(|command| Sandbox::new().json(&format!("{command} {product}")));
    let [candidates, excluded] = ["candidates", "excluded"].map(|list| report[list].as_array().unwrap());
    assert_eq!(candidates[0]["variant"], run["variant"]);
    for variant in variants {
        let [is_in, is_out] = [candidates, excluded].map(|list| list.iter().any(|it| it["variant"] == variant.name()));
        assert!(is_in != is_out, "{}", variant.name());
    }
    (candidates.clone(), run)
}

#[test]
fn explain_accounts_for_every_variant_and_names_the_one_that_runs() {
    let is_ranked = |candidates: &[Value]| candidates[1..].is_sorted_by_key(|it| it["modelled_us"].as_f64().unwrap());
    for pass in ["forward", "forward --masked", "dgrad --transpose-w", "wgrad"] {
        let product = format!("--pass {pass} --sizes 3,0,70 --shape 48x80 --dtype e4m3");
        assert_explained("grouped", &product, tilewright::grouped_variants());
    }
    for flags in ["--dtype e4m3", "--dtype e4m3 --fast --layout chwn", "--layout nchw --groups 3 --portable"] {
        let layer = format!("--shape 3x9x9x6x24 --filter 3 --pad 1 {flags}");
        let (candidates, run) = assert_explained("wgrad", &layer, tilewright::wgrad_variants());
        assert!(is_ranked(&candidates) && candidates[0]["split"] == run["split"], "{layer}");
    }
    let (sandbox, product) = (Sandbox::new(), "--shape 24x72x136 --dtype e4m3");
    assert!(is_ranked(&assert_explained("gemm", product, tilewright::gemm_variants()).0));
    let text = sandbox.run(&format!("explain {product}"), 0).0;
    for words in ["B is first copied", "padding", "takes bf16 x bf16", "fast accumulation", "by the cost model"] {
        assert!(text.contains(words), "no `{words}` in\n{text}");
    }
}

#[test]
fn explain_needs_neither_the_card_nor_the_memory() {
    let sandbox = Sandbox::new();
    let text = sandbox.run("explain --shape 1000000x1000000x1000000 --gpu H200", 0).0;
    assert!(text.contains("NVIDIA H200") && text.contains("that other variants read in place"), "{text}");
    sandbox.assert_fails("explain --shape 9999999999x9999999999x64 --gpu h100", "too large");
    sandbox.assert_fails("explain --shape 8x8x8 --dtype f16 --dtype-b bf16 --gpu h100", "B is bf16");
    let consumer = sandbox.run("explain --shape 64x64x64 --gpu rtx3090", 0).0;
    assert!(consumer.contains("which compute capability 8.6 does not run"), "{consumer}");
    let fused = sandbox.run("explain --shape 64x64x64 --transpose-b --batch 3 --fused --gpu h100", 0).0;
    assert!(fused.contains("3 times") && fused.contains("no registers left"), "{fused}");
    assert!(sandbox.run("explain --shape 0x8x0 --gpu h100", 0).0.contains("choice"));
}

#[test]
fn a_damaged_file_of_timings_is_reported_and_fails_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("tuning.json", b"{\"version\": 1, \"timi");
    assert!(sandbox.run("explain --shape 64x64x64 --gpu h100", 0).0.contains("it is damaged"));
}

#[test]
fn explain_and_tune_refuse_half_a_grouped_gemm_or_convolution() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--shape 8x8", "NxK needs --pass and --sizes"),
        ("--shape 8x8x8 --sizes 8", "--pass"),
        ("--shape 8x8x8 --sizes 8 --batch 2", "cannot be used with"),
        ("--shape 8x8 --pass dgrad", "--sizes"),
        ("--shape 8x8x8 --pass dgrad --sizes 4,5", "sum to 9 rows"),
        ("--shape 8x8 --pass dgrad --sizes 8 --transpose-b", "cannot be used with"),
        ("--shape 1x8x8x8x8", "give its --filter"),
        ("--shape 8x8x8 --filter 3", "NxHxWxCxK"),
        ("--shape 8x8x8 --stride 2", "--filter"),
        ("--shape 1x8x8x8x8 --filter 3 --batch 2", "cannot be used with"),
        ("--shape 1x8x8x8x8 --filter 3 --fused", "cannot be used with"),
        ("--shape 1x8x8x8x8 --filter 3 --pass wgrad --sizes 8", "cannot be used with"),
    ] {
        sandbox.assert_fails(&format!("explain {flags}"), expected);
        sandbox.assert_fails(&format!("tune {flags}"), expected);
    }
}

const CONVOLUTION: &str = "--shape 32x28x28x64x64 --filter 3 --pad 1 --dtype e4m3";

#[test]
fn tune_refuses_the_simulator() {
    let sandbox = Sandbox::new();
    for product in ["--shape 65536x65536x65536", "--pass wgrad --sizes 64x65536 --shape 8192x8192", CONVOLUTION] {
        sandbox.assert_fails(&format!("tune {product} --device sim"), "mean nothing");
        assert!(!sandbox.path("tuning.json").exists());
    }
}

#[test]
fn tune_on_a_gpu_is_remembered_by_the_next_process() {
    if skip_if(Device::best().unwrap().description().is_simulated, Need::Gpu) {
        return;
    }
    let assert_remembered = |command: &str, product: &str| {
        let sandbox = Sandbox::new();
        let [tuned, explained] = ["tune", "explain"].map(|command| sandbox.json(&format!("{command} {product}")));
        assert_eq!((&explained["tuned"], &explained["candidates"][0]), (&true.into(), &tuned["candidates"][0]));
        assert_eq!(sandbox.json(&format!("{command} {product} --check"))["variant"], tuned["candidates"][0]["variant"]);
    };
    assert_remembered("gemm", "--shape 48x1024x2048 --transpose-b");
    assert_remembered("wgrad", CONVOLUTION);
    for pass in ["forward", "forward --masked", "dgrad", "wgrad"] {
        assert_remembered("grouped", &format!("--pass {pass} --sizes 300,0,130,7 --shape 512x1024"));
    }
}
