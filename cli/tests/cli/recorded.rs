//! Launches whose outputs are known: recorded on an H100, or exact.

use std::path::Path;

use serde_json::Value;

use crate::sandbox::Sandbox;

fn replay(folder: &Path, flags: &str) {
    let sandbox = Sandbox::new();
    let output = sandbox.command(&format!("sim --json --out out {flags}")).arg(folder.join("launch.json")).output();
    let output = output.unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let has_only_progress = stderr.lines().all(|line| line.starts_with("tilewright: simulated "));
    assert!(output.status.success() && has_only_progress, "{} {flags}\n{stdout}{stderr}", folder.display());
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let buffers = report["buffers"].as_array().unwrap();
    assert!(buffers.iter().any(|buffer| buffer["differing"] == 0), "{} records no output", folder.display());
}

fn replay_all(folder: &str, flags: &[&str]) {
    let Some(data) = tilewright_skip::test_data() else { return };
    let entries = std::fs::read_dir(std::path::absolute(data).unwrap().join(folder)).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        flags.iter().for_each(|flags| replay(&folder, flags));
    }
}

#[test]
fn recorded_launches_give_the_bits_of_an_h100() {
    replay_all("launches", &["", "--no-check", "--sm-count 1 --seed 7"]);
}

#[test]
fn another_compilers_launches_for_blackwell_give_their_exact_results() {
    replay_all("launches-blackwell", &["", "--seed 7"]);
}
