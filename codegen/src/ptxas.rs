//! Runs NVIDIA's assembler, where it is installed, to check for register spills and serialised wgmmas.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tilewright_dsl::descriptor::Arch;

use crate::cache::{Cache, Key};
use crate::error::{Doing, Error, Result};
use crate::toolchain::rustc::run;

/// An installed `ptxas`.
#[derive(Clone, Debug)]
pub struct Ptxas(PathBuf);

/// ptxas's report on a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assembly {
    /// The registers of a thread at launch.
    pub registers: u32,
    /// The bytes of a thread's spill stores.
    pub spilled_bytes: u32,
    /// ptxas's warnings about wgmmas that it had to serialise.
    pub serialized: Vec<String>,
}

impl Ptxas {
    /// Finds the ptxas that `TILEWRIGHT_PTXAS` names, or else the one on `PATH`.
    pub fn find() -> Option<Self> {
        let name = format!("ptxas{}", env::consts::EXE_SUFFIX);
        let on_path = || env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(&name)).find(|path| path.is_file());
        env::var_os("TILEWRIGHT_PTXAS").map(PathBuf::from).or_else(on_path).map(Self)
    }

    /// Assembles a module and returns ptxas's report on it. The machine code is discarded.
    ///
    /// Reports are kept in the builder's cache, so a module that the builder has checked is not assembled again.
    pub fn assemble(&self, ptx: &str, arch: Arch) -> Result<Assembly> {
        self.assemble_in(&Cache::open(None)?, &self.version()?, ptx, arch, |error| error)
    }

    /// `blame` rewords ptxas's own failure, but not the cache's.
    pub(crate) fn assemble_in(
        &self,
        cache: &Cache,
        version: &str,
        ptx: &str,
        arch: Arch,
        blame: impl FnOnce(Error) -> Error,
    ) -> Result<Assembly> {
        let key = Key::default().with(version).with(arch.name()).with(ptx);
        let make = |to: &Path| fs::write(to.join("log"), self.log(ptx, arch).map_err(blame)?).doing("write to", to);
        let folder = cache.entry("ptxas", &key, make)?;
        Ok(Assembly::from_log(&fs::read_to_string(folder.join("log")).doing("read", &folder)?))
    }

    pub(crate) fn version(&self) -> Result<String> {
        run(Command::new(&self.0).arg("--version"), "ask ptxas for its version")
    }

    fn log(&self, ptx: &str, arch: Arch) -> Result<String> {
        let mut command = Command::new(&self.0);
        command.args(["--verbose", "--gpu-name", arch.name(), "--output-file"]);
        command.args([if cfg!(windows) { "NUL" } else { "/dev/null" }, "-"]);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().doing("run", &self.0)?;
        // If ptxas stops reading, its log says why.
        let _ = child.stdin.take().expect("it is piped").write_all(ptx.as_bytes());
        let output = child.wait_with_output().doing("run", &self.0)?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() {
            Ok(log)
        } else {
            Err(Error::new(format!("ptxas rejects the module: {}", log.trim())))
        }
    }
}

impl Assembly {
    fn from_log(log: &str) -> Self {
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
