//! The files that `bench` writes.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
fn a_run_saves_its_table_json_and_chart() {
    let sandbox = Sandbox::new();
    let printed = sandbox.json("bench --suite host --dtype bf16 --case first-selection --seconds 0 --out new/run");
    assert!(printed["cases"][0]["us"].as_f64().unwrap() > 0.0);
    assert_eq!(serde_json::from_slice::<Value>(&sandbox.read("new/run/bench.json")).unwrap(), printed);
    sandbox.run("bench --from new/run/bench.json --out again", 0);
    for name in ["bench.md", "bench.svg"] {
        let first = sandbox.text(&format!("new/run/{name}"));
        assert!(first.contains("first-selection") && first == sandbox.text(&format!("again/{name}")));
    }
}

#[test]
fn a_redrawn_report_shows_losses_and_failures() {
    let sandbox = Sandbox::new();
    let case = |name, us: Value| json!({ "name": name, "dtype": "bf16", "us": us, "peer": "cublaslt", "peer_us": 8.0 });
    let cases = [case("won", 1.into()), case("lost", 16.into()), case("a<b", Value::Null)];
    sandbox.write("old.json", json!({ "device": "card", "cases": cases }).to_string().as_bytes());
    let printed = sandbox.run("bench --from old.json --out . --device cuda:99", 0).0;
    assert!(printed.contains("geometric mean 2.000x") && printed.contains("worst 0.500x (lost)"), "{printed}");
    assert!(sandbox.text("bench.md").contains("| lost | bf16 | 16.00 | - | 8.00 | 0.500 |"));
    let chart = sandbox.text("bench.svg");
    assert!(["8.00x", "0.50x", "failed its check", "a&lt;b"].iter().all(|words| chart.contains(words)), "{chart}");
}

#[test]
fn bad_paths_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("other.json", b"{}");
    sandbox.assert_fails("bench --from other.json", "is not the JSON of");
    sandbox.assert_fails("bench --suite host --out eye.npy", "cannot write");
}

#[test]
fn wgrad_layouts_and_peers_are_summarised_apart() {
    let sandbox = Sandbox::new();
    let case = |layout, peer, us: f64| json!({ "name": "conv", "dtype": "e4m3", "layout": layout, "us": us, "peer": peer, "peer_us": 8.0 });
    let cases = [case("nhwc", "cudnn-f16", 4.0), case("chwn", "cudnn-f16", 2.0), case("nhwc", "own-f16", 10.0)];
    sandbox.write("old.json", json!({ "device": "card", "cases": cases }).to_string().as_bytes());
    let printed = sandbox.run("bench --from old.json", 0).0.split_whitespace().collect::<Vec<_>>().join(" ");
    for (layout, speed) in [("nhwc", "2.000x cuDNN's f16"), ("chwn", "4.000x cuDNN's f16"), ("nhwc", "0.800x our own")]
    {
        assert!(printed.contains(&format!("e4m3 {layout} geometric mean {speed}")), "{printed}");
    }
}

#[test]
fn the_wgrad_suites_say_what_they_cannot_time() {
    let sandbox = Sandbox::new();
    for (flags, words) in [
        ("--suite wgrad", "needs a GPU"),
        ("--suite wgrad --case nchw", "64x56x56x64-k64-3x3-chwn"),
        ("--suite wgrad --dtype bf16", "its 16-bit type is f16"),
        ("--suite wgrad-random --dtype e4m3-fast", "only f16 and e4m3"),
        ("--suite dense --dtype f16", "its 16-bit type is bf16"),
    ] {
        sandbox.assert_fails(&format!("bench {flags} --device sim"), words);
    }
}

#[test]
fn names_stay_text_in_the_table_and_the_chart() {
    let sandbox = Sandbox::new();
    let name = "a|<b>*c*\n_d_ e_f\u{1}[g](h)\\";
    let case = json!({ "name": name, "dtype": "x|y", "variant": "`v`", "us": 1.0, "peer": "p", "peer_us": 8.0 });
    sandbox.write("old.json", json!({ "device": "# <i>\ncard", "cases": [case] }).to_string().as_bytes());
    sandbox.run("bench --from old.json --out .", 0);
    let (table, escaped) = (sandbox.text("bench.md"), r"a\|&lt;b&gt;\*c\* \_d\_ e_f \[g\](h)\\");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines[0], r"\# &lt;i&gt; card");
    assert_eq!(lines[4], format!(r"| {escaped} | x\|y | 1.00 | - | 8.00 | 8.000 | \`v\` |"));
    assert!(lines.len() == 7 && lines[6].contains(escaped), "{table}");
    let chart = sandbox.text("bench.svg");
    assert!(chart.contains("a|&lt;b&gt;*c* _d_") && !chart.contains('\u{1}'), "{chart}");
}

#[test]
fn a_run_that_times_nothing_leaves_an_earlier_one_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("run/bench.json", b"precious");
    sandbox.run("bench --shape 1000000x1000000x16 --device sim --out run", 2);
    assert_eq!(sandbox.read("run/bench.json"), b"precious");
}
