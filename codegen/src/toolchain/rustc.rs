//! The compiler, and the flags with which it makes sound PTX.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Error, Result};

pub(crate) const TARGET: &str = "nvptx64-nvidia-cuda";

/// The flags of every device crate. MIR jump threading is off because it copies a barrier into both arms of a branch.
pub(crate) const DEVICE_FLAGS: [&str; 5] =
    ["--edition=2024", "-Copt-level=3", "-Zmir-enable-passes=-JumpThreading", "--cap-lints=allow", "--color=never"];

/// The rustc that compiles for the device.
pub(crate) struct Rustc {
    pub program: OsString,
    /// All of `rustc -vV`.
    pub identity: String,
}

impl Rustc {
    pub fn find(chosen: Option<OsString>) -> Result<Self> {
        let named = ["TILEWRIGHT_RUSTC", "RUSTC"].into_iter().find_map(std::env::var_os);
        let program = chosen.or(named).unwrap_or_else(|| "rustc".into());
        let identity = run(Command::new(&program).arg("-vV"), "ask rustc for its version")?;
        Ok(Self { program, identity })
    }

    /// The version, such as `1.95.0`.
    pub fn release(&self) -> &str {
        self.identity.lines().find_map(|line| line.strip_prefix("release: ")).unwrap_or("unknown")
    }

    pub fn own_sysroot(&self) -> Result<PathBuf> {
        Ok(run(Command::new(&self.program).arg("--print=sysroot"), "ask rustc for its sysroot")?.trim().into())
    }

    /// A rustc command for the device. Unstable features are unlocked in this child process only.
    pub fn for_device(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("RUSTC_BOOTSTRAP", "1").env_remove("TILEWRIGHT_DEVICE_PASS");
        command.arg("--target").arg(TARGET).args(DEVICE_FLAGS);
        command
    }
}

/// Runs a command to its end and returns its output. A failure carries its diagnostics whole.
pub(crate) fn run(command: &mut Command, purpose: &str) -> Result<String> {
    run_with_warnings(command, purpose).map(|[output, _]| output)
}

/// Like [`run`], but returns both standard output and standard error.
pub(crate) fn run_with_warnings(command: &mut Command, purpose: &str) -> Result<[String; 2]> {
    let output = command
        .output()
        .map_err(|cause| Error::new(format!("cannot {purpose}: {}: {cause}", command.get_program().display())))?;
    let [listing, diagnostics] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if output.status.success() {
        return Ok([listing, diagnostics]);
    }
    // The builder's own flags draw these warnings, and the author can do nothing about them.
    let is_ours = |part: &str| part.contains("`-Ctarget-feature`") || part.starts_with("warning: unexpected `cfg`");
    let relevant: Vec<_> = diagnostics.split("\n\n").filter(|part| !is_ours(part)).collect();
    Err(Error::new(format!("cannot {purpose} ({})\n{}", output.status, relevant.join("\n\n").trim_end())))
}
