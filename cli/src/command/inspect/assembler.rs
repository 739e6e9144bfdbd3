//! What NVIDIA's tools say of a kernel: ptxas gives its resources, and nvdisasm its SASS.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tilewright::inspection::Record;

use crate::tools;

pub const NO_PTXAS: &str = "ptxas was not found; put it on PATH, or name it in TILEWRIGHT_PTXAS";
const NO_NVDISASM: &str = "nvdisasm was not found; put it on PATH, or beside ptxas";

pub struct Assembler {
    ptxas: Option<PathBuf>,
    nvdisasm: Option<PathBuf>,
}

/// The resources of one thread, and the machine code if it was asked for.
#[derive(Debug, PartialEq)]
pub struct Assembly {
    pub registers: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    /// The stack: spills, arrays that are indexed at run time, and calls.
    pub local_bytes: u32,
    pub sass: Option<String>,
}

impl Assembler {
    pub fn find() -> Self {
        let named = env::var_os("TILEWRIGHT_PTXAS").filter(|path| !path.is_empty()).map(PathBuf::from);
        let ptxas = named.or_else(|| tools::find("ptxas"));
        let beside = ptxas.as_ref().and_then(|ptxas| tools::find_in(ptxas.canonicalize().ok()?.parent()?, "nvdisasm"));
        Self { ptxas, nvdisasm: beside.or_else(|| tools::find("nvdisasm")) }
    }

    pub fn require_sass(&self) -> Result<()> {
        ensure!(self.ptxas.is_some(), "SASS needs CUDA's tools, and {NO_PTXAS}");
        ensure!(self.nvdisasm.is_some(), "SASS needs CUDA's tools, and {NO_NVDISASM}");
        Ok(())
    }

    /// Assembles the kernel, or returns `None` if there is no ptxas.
    pub fn assemble(&self, record: &Record, wants_sass: bool) -> Result<Option<Assembly>> {
        let Some(ptxas) = &self.ptxas else { return Ok(None) };
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let [ptx, cubin] = ["kernel.ptx", "kernel.cubin"].map(|name| folder.path().join(name));
        fs::write(&ptx, &record.ptx).with_context(|| format!("cannot write {}", ptx.display()))?;

        let mut command = Command::new(ptxas);
        command.args(["--verbose", "--generate-line-info", "--gpu-name", &record.arch]);
        let log = run(command.arg("--output-file").arg(&cubin).arg(&ptx), &record.name)?.stderr;
        let log = String::from_utf8_lossy(&log);
        let assembly = Assembly::from_log(&log, &record.name)
            .with_context(|| format!("{} did not report the resources of `{}`: {log}", ptxas.display(), record.name))?;
        let Some(nvdisasm) = self.nvdisasm.as_ref().filter(|_| wants_sass) else { return Ok(Some(assembly)) };
        let sass = run(Command::new(nvdisasm).args(["--print-code", "--print-line-info"]).arg(&cubin), &record.name)?;
        Ok(Some(Assembly { sass: Some(String::from_utf8_lossy(&sass.stdout).into_owned()), ..assembly }))
    }
}

fn run(command: &mut Command, kernel: &str) -> Result<Output> {
    let tool = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {tool}"))?;
    ensure!(output.status.success(), "{tool} failed on `{kernel}`: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output)
}

impl Assembly {
    /// Reads the kernel's own part of the log. The functions that it calls have parts too, and those that format a
    /// panic's message spill in every kernel that checks an index.
    fn from_log(log: &str, kernel: &str) -> Option<Self> {
        let own = log.split("Function properties for ").find(|part| part.lines().next() == Some(kernel))?;
        let before = |unit: &str| own.split_once(unit)?.0.rsplit(' ').next()?.parse::<u32>().ok();
        Some(Self {
            registers: before(" registers")?,
            spill_store_bytes: before(" bytes spill stores")?,
            spill_load_bytes: before(" bytes spill loads")?,
            local_bytes: before(" bytes cumulative stack size").or(before(" bytes stack frame"))?,
            sass: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Assembly;

    #[test]
    fn the_resources_are_the_kernels_own_and_not_those_of_a_function_that_it_calls() {
        let log = "\
ptxas info    : Function properties for k_panic
    120 bytes stack frame, 96 bytes spill stores, 96 bytes spill loads
ptxas info    : Function properties for k
    16 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads
ptxas info    : Used 24 registers, used 1 barriers, 136 bytes cumulative stack size, 448 bytes cmem[0]
";
        let expected =
            Assembly { registers: 24, spill_store_bytes: 8, spill_load_bytes: 12, local_bytes: 136, sass: None };
        assert_eq!(Assembly::from_log(log, "k"), Some(expected));
        assert_eq!(Assembly::from_log(log, "other"), None);
    }
}
