//! What Tilewright's documentation shows of this crate, and says about it.

use std::fs;
use std::path::Path;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect(path)
}

fn unindented(code: &str) -> String {
    code.lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_tile_level_gemm_is_short_and_safe() {
    let code = read("src/tiles.rs");
    assert!(code.lines().count() <= 60);
    assert!(!code.contains("unsafe"));
}

#[test]
fn the_documented_code_is_an_examples() {
    let steps = ["per_thread", "shared", "small_tile"].map(|name| format!("src/steps/{name}"));
    let others = [
        "benches/families",
        "build",
        "src/family",
        "src/main",
        "src/threads",
        "src/tiles",
        "tests/kernels",
        "tests/selection",
        "tests/steps",
    ];
    let files = steps.iter().map(String::as_str).chain(others);
    let recipes = [
        "softmax",
        "rms_norm",
        "rms_norm_backward",
        "cross_entropy",
        "rotary",
        "transpose",
        "column_sums",
        "histogram",
        "swiglu",
        "swiglu_backward",
        "log_sum_exp",
        "fp8_output",
        "scattered_experts",
        "gathered_experts",
        "conv",
        "lora",
        "int8",
        "local_attention",
    ];
    let cookbook = recipes.map(|name| format!("../cookbook/src/kernels/{name}.rs"));
    let elsewhere = [
        "../cookbook/tests/kernels/main.rs",
        "../cookbook/tests/kernels/reference.rs",
        "../cookbook/benches/kernels.rs",
        "../../tests/src/loaders.rs",
        "../../tests/tests/properties/attention.rs",
        "../../cli/template/tests/kernels.rs.in",
    ];
    let files = files.map(|file| format!("{file}.rs")).chain(cookbook).chain(elsewhere.map(String::from));
    let sources: Vec<_> = files.map(|file| unindented(&read(&file))).collect();
    for page in [
        "../../README.md",
        "../../docs/kernels.md",
        "../../docs/rows.md",
        "../../docs/fusion.md",
        "../../docs/operands.md",
        "../../docs/attention.md",
        "../../docs/tutorial.md",
    ] {
        let text = read(page);
        let blocks: Vec<_> = text.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!blocks.is_empty(), "{page} shows no code");
        for block in blocks {
            assert!(sources.iter().any(|source| source.contains(&unindented(block))), "{page} alone has:\n{block}");
        }
    }
}
