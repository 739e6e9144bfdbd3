//! Long runs on the simulator: a quick refusal, or progress.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::sandbox::Sandbox;

/// The first line of standard error that has `part`, or that shows progress. The command is then killed.
fn wait_for(mut command: Command, part: &str) -> String {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains(part) || line.contains("million steps"));
    child.kill().and(child.wait()).unwrap();
    line.unwrap_or_default()
}

#[test]
fn whatever_makes_a_run_take_minutes_it_is_refused_before_it_starts() {
    for arguments in [
        "gemm --shape 2048x2048x2048 --dtype f32",
        "gemm --shape 2560x2560x2560 --portable",
        "gemm --shape 20000x20000x1",
        "gemm --shape 1x1x100000000",
        "gemm --shape 1x16384x16384 --transpose-b",
        "gemm --shape 8x8x8 --batch 60000",
        "gemm --shape 1x1x1 --batch 60000",
        "grouped --pass forward --sizes 4x512 --shape 2048x2048 --dtype f32",
        "grouped --pass wgrad --sizes 16x0 --shape 4096x4096",
        "wgrad --shape 64x28x28x64x64 --filter 3 --dtype f32",
        "wgrad --shape 1x3000x3000x1x1 --filter 1",
        "train --steps 100000",
        "train --steps 1 --batch 1 --sequence 256 --layers 4",
        "bench --shape 20000x20000x1",
        "bench --shape 2048x2048x2048 --all-variants",
        "profile --hidden 1024 --tokens 64 --measure",
    ] {
        let line = wait_for(Sandbox::new().command(&format!("{arguments} --device sim")), "error: ");
        assert!(
            line.contains("would take about") && line.contains("TILEWRIGHT_SIM_UNLIMITED=1"),
            "{arguments}: {line}"
        );
    }
}

#[test]
fn a_run_of_a_few_tens_of_seconds_is_admitted() {
    let line = wait_for(Sandbox::new().command("train --recipe nvfp4 --portable --device sim"), " loss ");
    assert!(line.contains(" loss ") || line.contains("million steps"), "{line}");
}

#[test]
fn a_long_run_shows_its_progress_and_its_estimate_in_a_log() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("gemm --shape 1x1x100000000 --device sim --json");
    command.env("TILEWRIGHT_SIM_UNLIMITED", "1");
    let line = wait_for(command, "error: ");
    assert!(line.starts_with("tilewright: simulated ") && line.contains("the estimate is"), "{line}");
}

#[test]
fn an_endless_kernel_names_the_step_limit_early_and_at_the_limit() {
    let (sandbox, run) = (Sandbox::new(), "sim launch.json --out out");
    sandbox.write("k.ptx", b".version 8.0\n.target sm_90a\n.address_size 64\n.entry spin() { L: bra L; }");
    sandbox.write("launch.json", br#"{"ptx": "k.ptx", "entry": "spin", "grid": 1, "block": 1, "args": []}"#);
    let line = wait_for(sandbox.command(&format!("{run} --step-limit 1000000000000")), "error");
    assert!(line.contains("at --step-limit 1000000000000") && !line.contains("simulated 0.0 "), "{line}");
    let (_, stderr) = sandbox.run(&format!("{run} --step-limit 500"), 1);
    assert!(stderr.contains("after 500 steps") && stderr.contains("--step-limit"), "{stderr}");
}
