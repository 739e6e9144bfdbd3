//! `tilewright inspect`.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::sandbox::Sandbox;

/// The stock kernel that fills a matrix with random bf16 values, as it is named in a listing.
const RANDOM: &str = "normal_bf16";

fn kernels(report: &Value) -> &[Value] {
    report["kernels"].as_array().unwrap()
}

/// The status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn tilewright(sandbox: &Sandbox) -> OsString {
    sandbox.command("").get_program().to_owned()
}

#[test]
fn a_stock_kernel_is_reported_by_source_line_at_the_shape_asked_for() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("inspect {RANDOM} --shape 8x512 --ptx --out code"));
    let kernel = &kernels(&report)[0];
    let (name, launch) = (kernel["name"].as_str().unwrap(), &kernel["launch"]);
    assert_eq!(launch["ideal_sectors"], 8 * 512 * 2 / 32);
    assert_eq!(kernel["ptx"], sandbox.text(&format!("code/{name}.ptx")));
    assert_eq!(kernel["ptx"], sandbox.json(&format!("ptx {name}"))["ptx"]);

    let store = launch["lines"].as_array().unwrap().iter().find(|line| line["sectors"] != 0).unwrap();
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels-gpu").join(store["file"].as_str().unwrap());
    // A bundle runs far from the checkout that built it.
    if let Ok(text) = std::fs::read_to_string(file) {
        let source = text.lines().nth(store["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert_eq!(store["source"], source);
        let (table, _) = sandbox.run(&format!("inspect {RANDOM} --shape 8x512"), 0);
        assert!(table.lines().any(|row| row.contains(" 256 ") && row.ends_with(source.trim())), "{table}");
    }
}

#[test]
fn a_variant_is_forced_by_its_name() {
    let variant = tilewright::gemm_variants().last().unwrap();
    let report = Sandbox::new().json(&format!("inspect {} --shape 16x16", variant.name));
    let [kernel] = kernels(&report) else { panic!("{report}") };
    assert_eq!(kernel["name"], variant.name);
    assert_eq!(kernel["shared_bytes"], variant.compiled.unwrap().shared_bytes);
    assert!(kernel["launch"]["tensor_core_instructions"].as_u64().unwrap() > 0);
}

#[test]
fn a_commands_largest_launch_is_reported_and_its_output_goes_to_standard_error() {
    let sandbox = Sandbox::new();
    // A is the larger operand in one run, and B in the other.
    for shape in ["32x16x64", "16x32x64"] {
        let mut command = sandbox.command(&format!("inspect {RANDOM} --json --"));
        command.arg(tilewright(&sandbox)).args(["gemm", "--json", "--shape", shape]);
        let (status, stdout, stderr) = outcome(&mut command);
        assert!(status == 0 && stderr.contains("workspace_bytes"), "{stderr}");
        let report = serde_json::from_str(&stdout).unwrap();
        let [kernel] = kernels(&report) else { panic!("{report}") };
        assert_eq!(kernel["launch"]["ideal_sectors"], 32 * 64 * 2 / 32);
    }
}

#[cfg(unix)]
#[test]
fn a_failing_command_runs_in_the_crate_with_the_shape_and_is_still_reported() {
    let sandbox = Sandbox::new();
    sandbox.write("own/Cargo.toml", b"");
    let script =
        r#"echo "$TILEWRIGHT_INSPECT_SHAPE" > shape; for m in 8 48 16; do "$0" gemm --shape ${m}x8x64; done; exit 3"#;
    let run = |name: &str| {
        let mut command = sandbox.command(&format!("inspect {name} --crate own --shape 3X5 --json -- sh -c"));
        outcome(command.arg(script).arg(tilewright(&sandbox)))
    };
    let (status, stdout, stderr) = run(RANDOM);
    assert!(status == 1 && stderr.contains("failed (exit status: 3)"), "{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!((&report["passed"], kernels(&report).len()), (&false.into(), 1));
    assert_eq!(kernels(&report)[0]["launch"]["ideal_sectors"], 48 * 64 * 2 / 32);
    assert_eq!(sandbox.text("own/shape"), "3x5\n");

    let (status, _, stderr) = run("absent");
    assert!(status == 2 && stderr.contains("contains `absent`; it ran ") && stderr.contains(RANDOM), "{stderr}");
}

#[test]
fn registers_come_from_ptxas_and_its_absence_is_stated() {
    let sandbox = Sandbox::new();
    let arguments = format!("inspect {RANDOM} --shape 1x8");
    let tools = &sandbox.json("doctor")["tools"];
    if std::env::var_os("TILEWRIGHT_PTXAS").is_some() || tools["ptxas"].is_string() {
        let report = sandbox.json(&arguments);
        assert!((8..=255).contains(&kernels(&report)[0]["registers"].as_u64().unwrap()));
    }
    if !Path::new("/usr/local/cuda/bin/ptxas").exists() {
        let without = |flag: &str| {
            let mut command = sandbox.command(&format!("{arguments} {flag}"));
            outcome(command.env("PATH", "").env_remove("CUDA_HOME").env_remove("TILEWRIGHT_PTXAS"))
        };
        let (status, stdout, _) = without("");
        assert!(
            status == 0 && stdout.contains("unknown: ptxas was not found") && stdout.contains("sectors"),
            "{stdout}"
        );
        let (status, stdout, stderr) = without("--sass");
        assert!(status == 2 && stdout.is_empty() && stderr.contains("ptxas was not found"), "{stderr}");
    }
}

#[test]
fn bad_input_is_refused() {
    let sandbox = Sandbox::new();
    for (arguments, expected) in [
        ("", "<NAME>"),
        ("no_such_kernel", "`--crate .` inspects your own"),
        ("normal --shape 0x4", "a shape is RxC"),
        ("normal --shape 4x4x4", "a shape is RxC"),
        ("normal --shape 99999999999x99999999999", "TILEWRIGHT_SIM_UNLIMITED"),
        ("_sm90a --portable", "leave out `--portable`"),
        ("--crate nowhere", "has no Cargo.toml"),
        ("-- ./no-such-program", "cannot run `./no-such-program`"),
    ] {
        sandbox.assert_fails(&format!("inspect {arguments}"), expected);
    }
    let (status, _, stderr) = outcome(sandbox.command("inspect --").arg(tilewright(&sandbox)).arg("--version"));
    assert!(status == 2 && stderr.contains("ran no kernel"), "{stderr}");
    let mut gemm = sandbox.command("gemm --shape 8x8x8 --device sim");
    let (status, _, stderr) = outcome(gemm.env("TILEWRIGHT_INSPECT", "nowhere"));
    assert!(status == 2 && stderr.contains("TILEWRIGHT_INSPECT=nowhere must name a folder"), "{stderr}");
}
