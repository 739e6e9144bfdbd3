//! `explain` and `tune` for grouped GEMMs, and snapshots of their choices on described cards.

use std::fmt::Write;

use crate::sandbox::{Sandbox, lacks_a_gpu};

/// `--sizes` and `--shape`.
const LAYERS: [(&str, &str); 6] = [
    ("8x4096", "14336x4096"),
    ("8x512", "4096x14336"),
    ("64x384", "1408x2048"),
    ("128x64", "768x2048"),
    ("32x8", "4096x7168"),
    ("4x100", "256x256"),
];

#[test]
fn choices_on_described_cards() {
    let sandbox = Sandbox::new();
    for card in ["h100", "h200", "a100", "rtx3090"] {
        let mut text = String::new();
        for pass in ["forward", "dgrad", "wgrad"] {
            for dtype in ["bf16", "e4m3"] {
                writeln!(text, "{pass}, {dtype}").unwrap();
                for (sizes, shape) in LAYERS {
                    let flags = format!("--pass {pass} --sizes {sizes} --shape {shape} --dtype {dtype}");
                    let report = sandbox.json(&format!("explain {flags} --out-dtype bf16 --gpu {card}"));
                    let (variant, split) = (&report["candidates"][0]["variant"], &report["candidates"][0]["split"]);
                    let split = if split == 1 { String::new() } else { format!(", split {split}") };
                    writeln!(text, "  {sizes:<7} {shape:<11} {}{split}", variant.as_str().unwrap()).unwrap();
                }
            }
        }
        insta::assert_snapshot!(card, text);
    }
}

#[test]
fn explain_accounts_for_every_variant_and_names_the_one_that_runs() {
    let sandbox = Sandbox::new();
    for pass in ["forward", "forward --masked", "dgrad --transpose-w", "wgrad"] {
        let product = format!("--pass {pass} --sizes 3,0,70 --shape 48x80 --dtype e4m3");
        let report = sandbox.json(&format!("explain {product}"));
        let [candidates, excluded] = ["candidates", "excluded"].map(|list| report[list].as_array().unwrap());
        assert_eq!(candidates[0]["variant"], sandbox.json(&format!("grouped {product}"))["variant"]);
        for variant in tilewright::grouped_variants() {
            let [is_in, is_out] =
                [candidates, excluded].map(|list| list.iter().any(|it| it["variant"] == variant.name));
            assert!(is_in != is_out, "{}", variant.name);
        }
    }
}

#[test]
fn explain_models_the_rows_that_are_expected() {
    let (sandbox, command) =
        (Sandbox::new(), "explain --gpu h100 --pass forward --masked --sizes 8x4096 --shape 4096x4096");
    let us = |flag| sandbox.json(&format!("{command} {flag}"))["candidates"][0]["modelled_us"].as_f64().unwrap();
    assert!(us("--expected-rows 16") < us("") / 2.0);
    assert!(sandbox.run(command, 0).0.contains("forward of 8 masked groups of 4096 rows"));
    assert!(sandbox.run("explain --gpu h100 --pass wgrad --sizes 0,0 --shape 8x8", 0).0.contains("choice"));
}

#[test]
fn explain_and_tune_refuse_half_a_grouped_product() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--shape 8x8", "NxK needs --pass and --sizes"),
        ("--shape 8x8x8 --sizes 8", "--pass"),
        ("--shape 8x8x8 --sizes 8 --batch 2", "cannot be used with"),
        ("--shape 8x8 --pass dgrad", "--sizes"),
        ("--shape 8x8x8 --pass dgrad --sizes 4,5", "sum to 9 rows"),
        ("--shape 8x8 --pass dgrad --sizes 8 --transpose-b", "cannot be used with"),
    ] {
        for command in ["explain", "tune"] {
            let message = sandbox.run(&format!("{command} {flags}"), 2).1;
            assert!(message.contains(expected), "{message}");
        }
    }
}

#[test]
fn tune_refuses_the_simulator() {
    let command = "tune --pass wgrad --sizes 64x65536 --shape 8192x8192 --device sim";
    assert!(Sandbox::new().run(command, 2).1.contains("mean nothing"));
}

#[test]
fn tune_on_a_gpu_is_remembered_by_the_next_process() {
    if lacks_a_gpu() {
        return;
    }
    for pass in ["forward", "forward --masked", "dgrad", "wgrad"] {
        let (sandbox, product) = (Sandbox::new(), format!("--pass {pass} --sizes 300,0,130,7 --shape 512x1024"));
        let [tuned, explained] = ["tune", "explain"].map(|command| sandbox.json(&format!("{command} {product}")));
        assert_eq!((&explained["tuned"], &explained["candidates"][0]), (&true.into(), &tuned["candidates"][0]));
        assert_eq!(sandbox.json(&format!("grouped {product} --check"))["variant"], tuned["candidates"][0]["variant"]);
    }
}
