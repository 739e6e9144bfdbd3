//! An NVIDIA driver that is broken, too old or without a GPU, played by a stub library.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::{Command, Output};

use tilewright_skip::{Need, skip};

use crate::sandbox::Sandbox;

const NAME: &str = "libcuda.so.1";
/// `STUB` holds the status of `cuInit`, the version and the number of GPUs.
const STUB: &str = r#"
    fn setting(at: usize) -> i32 { std::env::var("STUB").unwrap().split(' ').nth(at).unwrap().parse().unwrap() }
    #[no_mangle] extern "C" fn cuInit(_: u32) -> i32 { setting(0) }
    #[no_mangle] extern "C" fn cuDriverGetVersion(version: &mut i32) -> i32 { *version = setting(1); 0 }
    #[no_mangle] extern "C" fn cuDeviceGetCount(count: &mut i32) -> i32 { *count = setting(2); 0 }
    #[no_mangle] extern "C" fn cuDeviceGet(_: &mut i32, _: i32) -> i32 { 46 }
"#;
const GEMM: &str = "gemm --shape 1x1x1";

/// The exit status, standard output and standard error.
fn run(sandbox: &Sandbox, arguments: &str, stub: &str) -> (Option<i32>, String, String) {
    let mut command = sandbox.command(arguments);
    command.env("LD_LIBRARY_PATH", sandbox.path("")).env("STUB", stub).env_remove("TILEWRIGHT_DEVICE");
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[track_caller]
fn assert_is_an_error(sandbox: &Sandbox, stub: &str, cause: &str) {
    let (status, stdout, stderr) = run(sandbox, GEMM, stub);
    assert_eq!((status, &stdout[..]), (Some(2), ""), "{stderr}");
    assert!(stderr.contains(cause) && stderr.contains("TILEWRIGHT_DEVICE=sim"), "{stderr}");
    let (_, report, _) = run(sandbox, "doctor", stub);
    assert!(report.contains(cause) && report.contains("kernels"), "{report}");
    assert_eq!(run(sandbox, &format!("{GEMM} --device sim"), stub).0, Some(0));
}

#[test]
fn a_driver_that_does_not_load_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write(NAME, b"cut short");
    assert_is_an_error(&sandbox, "", "is installed, but does not load");
}

#[test]
fn a_broken_or_old_driver_is_an_error_and_one_with_no_gpu_is_not() {
    let sandbox = Sandbox::new();
    sandbox.write("stub.rs", STUB.as_bytes());
    let flags = ["--crate-type=cdylib", "stub.rs", "-o", NAME];
    let built = Command::new("rustc").args(flags).current_dir(sandbox.path("")).status();
    let Some(built) = built.ok().or_else(|| skip(Need::Rustc)) else { return };
    assert!(built.success());

    assert_is_an_error(&sandbox, "803 12040 1", "cuInit failed: unknown error (error 803)");
    assert_is_an_error(&sandbox, "0 11080 1", "is for CUDA 11.8, and R525 (CUDA 12.0) or later is needed");
    assert_is_an_error(&sandbox, "0 12000 1", "cuDeviceGet failed");
    for no_gpu in ["100 12040 0", "0 12040 0"] {
        let (status, _, stderr) = run(&sandbox, GEMM, no_gpu);
        assert!(status == Some(0) && stderr.contains("so kernels run on the CPU simulator"), "{stderr}");
    }
}
