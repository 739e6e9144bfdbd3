//! Running cargo from inside another cargo's build.

use std::env;
use std::path::Path;
use std::process::Command;

use super::rust_src;
use super::rustc::{Rustc, run};
use crate::error::Result;

/// The prefixes of the variables that describe a build script's own package, and would mislead other scripts.
const PACKAGE_VARIABLES: [&str; 3] = ["CARGO_FEATURE_", "CARGO_CFG_", "DEP_"];

/// The cargo of the outer build, without that build's flags and wrappers.
pub(crate) fn command(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args([subcommand, "--quiet", "--color=never"]);
    cargo.envs(["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"].map(|name| (name, "")));
    for (name, _) in env::vars_os() {
        if PACKAGE_VARIABLES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// A command that builds the package in the folder `project` with `rustc`, into that folder's `target`.
pub(crate) fn build(project: &Path, rustc: &Rustc) -> Command {
    let mut cargo = command("build");
    cargo.arg("--manifest-path").arg(project.join("Cargo.toml")).arg("--target-dir").arg(project.join("target"));
    cargo.env("RUSTC", &rustc.program).env("CARGO_BUILD_BUILD_DIR", project.join("target"));
    cargo
}

/// Runs a command offline, because the outer build has usually fetched the `crates` that it needs. If that fails, runs
/// the command again with the network, unless the outer build is offline.
pub(crate) fn run_fetching(command: impl Fn() -> Command, purpose: &str, crates: &str) -> Result<String> {
    run(command().arg("--offline"), purpose).or_else(|failure| {
        if rust_src::offline() {
            return Err(failure);
        }
        println!("cargo::warning=fetching {crates}, to build GPU kernels");
        run(&mut command(), purpose)
    })
}
