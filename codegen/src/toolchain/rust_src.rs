//! Finding the source of `core`, which must be of the compiler's own version.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::rustc::{Rustc, run};
use crate::error::{Error, Result};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

fn holds_core(library: &Path) -> bool {
    library.join("core/src/lib.rs").exists()
}

/// Whether cargo was told to stay off the network. Its flags do not reach a build script, so on Linux they are read
/// from the parent process.
pub(super) fn offline() -> bool {
    #[cfg(unix)]
    if let Ok(line) = std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()))
        && line.split(|byte| *byte == 0).any(|argument| argument == b"--offline" || argument == b"--frozen")
    {
        return true;
    }
    env::var("CARGO_NET_OFFLINE").is_ok_and(|value| value == "true")
}

/// Returns rust-src's `library` folder. If it has to be fetched without rustup, it goes under `scratch`.
pub(super) fn find(rustc: &Rustc, scratch: &Path) -> Result<PathBuf> {
    if let Some(named) = env::var_os("TILEWRIGHT_RUST_SRC").map(PathBuf::from) {
        let lacking = || format!("TILEWRIGHT_RUST_SRC is {}, which has no core/src/lib.rs", named.display());
        return if holds_core(&named) { Ok(named) } else { Err(Error::new(lacking())) };
    }
    let sysroot = rustc.own_sysroot()?;
    if holds_core(&sysroot.join(LIBRARY)) {
        return Ok(sysroot.join(LIBRARY));
    }

    let mut attempts = String::new();
    if offline() {
        attempts += "\ncargo is offline, so nothing was fetched";
    } else {
        let mut rustup = Command::new("rustup");
        rustup.args(["component", "add", "rust-src", "--toolchain"]).arg(sysroot.file_name().unwrap_or_default());
        let (mut micromamba, prefix) = (Command::new("micromamba"), scratch.join("rust-src"));
        micromamba.args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        micromamba.arg(&prefix).arg(format!("rust-src={}", rustc.release()));
        for (mut command, root) in [(rustup, &sysroot), (micromamba, &prefix)] {
            let tool = command.get_program().display().to_string();
            println!("cargo::warning=fetching rust-src {} with {tool}, to build GPU kernels", rustc.release());
            match run(&mut command, &format!("fetch rust-src with {tool}")) {
                Ok(_) if holds_core(&root.join(LIBRARY)) => return Ok(root.join(LIBRARY)),
                Ok(_) => attempts += &format!("\n{tool} did not install rust-src"),
                Err(failure) => attempts += &format!("\n{failure}"),
            }
        }
    }
    Err(Error::new(format!(
        "GPU kernels need the source of Rust {}: run `rustup component add rust-src`{attempts}",
        rustc.release()
    )))
}
