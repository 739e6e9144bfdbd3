//! NVIDIA's assembler, where it is installed, as a check on registers and on wgmma's pipelining.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::Arch;
use crate::error::{Doing, Error, Result};

/// An installed `ptxas`.
#[derive(Clone, Debug)]
pub struct Ptxas(PathBuf);

/// What ptxas made of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assembly {
    /// The registers of a thread at launch.
    pub registers: u32,
    /// The bytes that a thread stores because its registers ran out.
    pub spilled_bytes: u32,
    /// ptxas's notes on wgmmas that it had to run one at a time.
    pub serialized: Vec<String>,
}

impl Ptxas {
    /// The one that `TILEWRIGHT_PTXAS` names, or else the one on `PATH`.
    pub fn find() -> Option<Self> {
        let name = format!("ptxas{}", env::consts::EXE_SUFFIX);
        let on_path = || env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(&name)).find(|path| path.is_file());
        env::var_os("TILEWRIGHT_PTXAS").map(PathBuf::from).or_else(on_path).map(Self)
    }

    /// Assembles a module, and throws the machine code away.
    pub fn assemble(&self, ptx: &str, arch: Arch) -> Result<Assembly> {
        Ok(Assembly::from_log(&self.log(ptx, arch)?))
    }

    pub(crate) fn version(&self) -> Result<String> {
        crate::toolchain::rustc::run(Command::new(&self.0).arg("--version"), "ask ptxas for its version")
    }

    pub(crate) fn log(&self, ptx: &str, arch: Arch) -> Result<String> {
        let mut command = Command::new(&self.0);
        command.args(["--verbose", "--gpu-name", arch.name(), "--output-file"]);
        command.args([if cfg!(windows) { "NUL" } else { "/dev/null" }, "-"]);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().doing("run", &self.0)?;
        // If it stops reading, its log says why.
        let _ = child.stdin.take().expect("it is piped").write_all(ptx.as_bytes());
        let output = child.wait_with_output().doing("run", &self.0)?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(log) } else { Err(Error::new(format!("ptxas refuses it: {}", log.trim()))) }
    }
}

impl Assembly {
    pub(crate) fn from_log(log: &str) -> Self {
        let before = |unit: &str| {
            let numbers = log.match_indices(unit).filter_map(|(at, _)| log[..at].rsplit(' ').next()?.parse().ok());
            numbers.max().unwrap_or(0)
        };
        let notes = log.lines().filter(|line| line.contains("wgmma") || line.contains("GMMA"));
        Self {
            registers: before(" registers"),
            spilled_bytes: before(" bytes spill stores"),
            serialized: notes.filter(|line| line.contains("(C75")).map(str::to_owned).collect(),
        }
    }
}
