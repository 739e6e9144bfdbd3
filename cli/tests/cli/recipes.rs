//! `--recipe` in `gemm`, `grouped` and `wgrad`.

use crate::sandbox::Sandbox;

const RECIPES: [&str; 5] = ["delayed", "current", "block", "mxfp8", "nvfp4"];

#[test]
fn every_recipe_runs_every_product_and_says_if_it_is_emulated() {
    let sandbox = Sandbox::new();
    let grouped =
        ["forward", "dgrad", "wgrad"].map(|pass| format!("grouped --pass {pass} --sizes 16,0,128 --shape 150x24x140"));
    for product in grouped.iter().map(String::as_str).chain(["gemm --shape 20x30x150"]) {
        for recipe in RECIPES {
            let report = sandbox.json(&format!("{product} --recipe {recipe} --check"));
            assert_eq!([&report["recipe"], &report["check"]["passed"]], [&serde_json::json!(recipe), &true.into()]);
            assert_eq!(report["emulated"], recipe.contains("fp"), "{product} {recipe}");
        }
    }
    assert!(sandbox.run("gemm --shape 4x4x4 --recipe mxfp8", 0).0.contains("emulated"));
}

#[test]
fn a_convolution_takes_the_recipes_with_one_scale() {
    let (sandbox, layer) = (Sandbox::new(), "wgrad --shape 2x5x5x6x8 --filter 3 --pad 1 --check");
    for flags in ["--recipe delayed", "--recipe current --layout nchw"] {
        assert!(sandbox.json(&format!("{layer} {flags}"))["variant"].as_str().unwrap().contains("e4m3_e5m2"));
    }
    sandbox.assert_fails(&format!("{layer} --recipe block"), "delayed or current");
}

#[test]
fn what_a_recipe_cannot_do_is_refused() {
    let sandbox = Sandbox::new();
    for (command, expected) in [
        ("gemm --shape 4x4x4 --recipe fp6", "nvfp4"),
        ("gemm --shape 4x4x4 --recipe block --dtype e4m3", "not e4m3"),
        ("gemm --shape 4x4x4 --recipe block --scale-a 2", "cannot be used with"),
        ("grouped --pass wgrad --sizes 16,5 --shape 8x8 --recipe nvfp4", "group 1 has 5 rows"),
    ] {
        sandbox.assert_fails(command, expected);
    }
}
