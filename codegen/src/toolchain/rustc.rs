//! The compiler, and the flags with which it makes sound PTX.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Doing, Error, Result};
use crate::message::Message;

pub(crate) const TARGET: &str = "nvptx64-nvidia-cuda";

/// The flags of every device crate. MIR jump threading is off because it copies a barrier into both arms of a branch.
pub(crate) const DEVICE_FLAGS: [&str; 2] = ["-Copt-level=3", "-Zmir-enable-passes=-JumpThreading"];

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
        command.arg("--target").arg(TARGET).args(["--edition=2024", "--cap-lints=allow"]).args(DEVICE_FLAGS);
        // Cargo asks the host's rustc for the same form.
        command.args(["--error-format=json", "--json=diagnostic-rendered-ansi"]);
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
    let (mut messages, mut other_lines) = (Vec::new(), String::new());
    for line in diagnostics.split_inclusive('\n') {
        match Message::parse(line) {
            Some(message) => messages.push(message),
            None => other_lines += line,
        }
    }
    if output.status.success() {
        return Ok([listing, messages.iter().map(Message::text).collect::<String>() + &other_lines]);
    }
    let summary = format!("cannot {purpose} ({})\n{other_lines}", output.status);
    Err(Error::of_messages(summary.trim_end(), Message::errors(messages)))
}

/// The files and the environment variables that rustc lists in a `.d` file.
pub(crate) fn dep_info(path: &Path) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let (mut files, mut variables) = (Vec::new(), Vec::new());
    for line in fs::read_to_string(path).doing("read", path)?.lines() {
        if let Some(setting) = line.strip_prefix("# env-dep:") {
            variables.extend(setting.split('=').next().map(str::to_owned));
        } else if let Some(file) = line.strip_suffix(':') {
            files.push(file.replace("\\ ", " ").into());
        }
    }
    Ok((files, variables))
}
