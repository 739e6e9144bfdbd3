//! `explain` for grouped GEMMs, and snapshots of its choices on described cards.

use std::fmt::Write;

use crate::sandbox::Sandbox;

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
fn explain_models_the_rows_that_are_expected() {
    let (sandbox, command) =
        (Sandbox::new(), "explain --gpu h100 --pass forward --masked --sizes 8x4096 --shape 4096x4096");
    let us = |flag| sandbox.json(&format!("{command} {flag}"))["candidates"][0]["modelled_us"].as_f64().unwrap();
    assert!(us("--expected-rows 16") < us("") / 2.0);
    assert!(sandbox.run(command, 0).0.contains("forward of 8 masked groups of 4096 rows"));
    assert!(sandbox.run("explain --gpu h100 --pass wgrad --sizes 0,0 --shape 8x8", 0).0.contains("choice"));
}
