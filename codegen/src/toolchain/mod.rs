//! The libraries that every kernel is compiled against: `core`, the DSL and its macros. Each is built once.

mod rust_src;
pub(crate) mod rustc;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tilewright_dsl::descriptor::Arch;

use self::rustc::{DEVICE_FLAGS, Rustc, TARGET, run};
use crate::cache::{Cache, Key};
use crate::error::{Doing, Result};
use crate::parallel;

const DSL_SOURCE: &str = env!("DEP_TILEWRIGHT_DSL_SOURCE");
const MACROS_SOURCE: &str = env!("DEP_TILEWRIGHT_DSL_MACROS");

/// PTX 8.0 is the first with wgmma and TMA, and CUDA 12.0's drivers read it. At this version, LLVM also works around
/// the bugs of those drivers' ptxas.
const PTX_FEATURE: &str = "-Ctarget-feature=+ptx80";

/// What the paths of library files begin with in the PTX.
pub(crate) const LIBRARY_PREFIXES: [&str; 2] = ["tilewright-dsl", "/rustc/"];

pub(crate) struct Toolchain {
    pub rustc: Rustc,
    pub cache: Cache,
    sysroot: PathBuf,
    macros: PathBuf,
    /// A hash of the compiler and every library.
    pub key: Key,
}

/// Adds to `key` the source of the DSL and of its macros.
pub(crate) fn library_key(key: Key) -> Result<Key> {
    [MACROS_SOURCE, DSL_SOURCE].into_iter().try_fold(key, |key, folder| key.with_tree(&Path::new(folder).join("src")))
}

impl Toolchain {
    pub fn prepare(rustc: Rustc, cache: Cache) -> Result<Self> {
        let compiler = Key::default().with(&rustc.identity).with(DEVICE_FLAGS.join(" "));
        let macros = compiler.clone().with_tree(&Path::new(MACROS_SOURCE).join("src"))?;
        type Make = fn(&Rustc, &Path) -> Result<()>;
        let jobs: [(&str, &Key, Make); 2] = [("core", &compiler, build_core), ("macros", &macros, build_macros)];
        let built = parallel::map(&jobs, |(label, key, make)| cache.entry(label, key, |to| make(&rustc, to)))?;
        let key = library_key(compiler)?.with(PTX_FEATURE);
        Ok(Self { rustc, cache, sysroot: built[0].clone(), macros: built[1].clone(), key })
    }

    fn for_arch(&self, arch: Arch) -> Command {
        let mut command = self.rustc.for_device();
        command.arg("--sysroot").arg(&self.sysroot).arg("-L").arg(&self.macros);
        command.args([&format!("-Ctarget-cpu={arch}"), PTX_FEATURE, "-Cdebuginfo=line-directives-only"]);
        command
    }

    /// A rustc command for a kernel crate. The DSL is first compiled for `arch`, unless it is cached.
    pub fn with_dsl(&self, arch: Arch) -> Result<Command> {
        let folder = self.cache.entry("dsl", &self.key.clone().with(arch.name()), |to| {
            let mut command = self.for_arch(arch);
            command.arg(Path::new(DSL_SOURCE).join("src/lib.rs")).arg("--out-dir").arg(to);
            command.args(["--crate-name=tilewright_dsl", "--crate-type=rlib", "--extern=tilewright_macros"]);
            command.arg(format!("--remap-path-prefix={DSL_SOURCE}={}", LIBRARY_PREFIXES[0]));
            run(&mut command, "compile tilewright-dsl for the GPU").map(drop)
        })?;
        let mut command = self.for_arch(arch);
        command.arg("-L").arg(folder).arg("--extern=tilewright_dsl");
        Ok(command)
    }
}

/// Makes a sysroot for the oldest architecture, which serves the newer ones too.
fn build_core(rustc: &Rustc, sysroot: &Path) -> Result<()> {
    let (download, libraries) = (sysroot.join("source"), sysroot.join("lib/rustlib").join(TARGET).join("lib"));
    fs::create_dir_all(&download).doing("create", &download)?;
    let source = rust_src::find(rustc, &download)?;
    // This `compiler_builtins` is empty: the builder refuses a kernel that would call into it.
    let builtins = download.join("builtins.rs");
    fs::write(&builtins, "#![feature(compiler_builtins)] #![compiler_builtins] #![no_builtins] #![no_std]")
        .doing("write", &builtins)?;
    for (name, root) in [("core", source.join("core/src/lib.rs")), ("compiler_builtins", builtins)] {
        let mut command = rustc.for_device();
        command.arg(root).args(["--crate-name", name, "--crate-type=rlib", "-Zforce-unstable-if-unmarked"]);
        command.arg("-Ctarget-cpu=sm_80").arg("--sysroot").arg(sysroot).arg("--out-dir").arg(&libraries);
        command.arg(format!("--remap-path-prefix={}={}library", source.display(), LIBRARY_PREFIXES[1]));
        run(&mut command, &format!("compile `{name}` for the GPU"))?;
    }
    fs::remove_dir_all(&download).doing("remove", &download)
}

/// Has cargo build the macros for the device's rustc, which may not be the host's.
fn build_macros(rustc: &Rustc, to: &Path) -> Result<()> {
    let project = to.join("project");
    fs::create_dir_all(&project).doing("create", &project)?;
    let manifest = format!(
        "[package]\nname = 'macros'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
         [dependencies]\ntilewright-macros.path = {MACROS_SOURCE:?}\n[profile.dev]\ndebug = false\nincremental = false\n"
    );
    for (name, text) in [("Cargo.toml", manifest.as_str()), ("lib.rs", "")] {
        fs::write(project.join(name), text).doing("write", &project)?;
    }
    let build = |flags: &[&str]| {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| OsString::from("cargo")));
        cargo.args(["build", "--quiet", "--package=tilewright-macros"]).args(flags);
        cargo.arg("--manifest-path").arg(project.join("Cargo.toml")).arg("--target-dir").arg(project.join("target"));
        // The outer build's flags, wrappers and folders are not meant for this one.
        cargo.env("RUSTC", &rustc.program).env("CARGO_BUILD_BUILD_DIR", project.join("target"));
        cargo.envs(["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"].map(|name| (name, "")));
        run(&mut cargo, "compile tilewright-macros")
    };
    // The outer build has usually fetched the macros' dependencies.
    build(&["--offline"]).or_else(|failure| {
        if rust_src::offline() {
            return Err(failure);
        }
        println!("cargo::warning=fetching the dependencies of tilewright-macros, to build GPU kernels");
        build(&[])
    })?;

    let name = format!("{DLL_PREFIX}tilewright_macros{DLL_SUFFIX}");
    let built = project.join("target/debug").join(&name);
    fs::copy(&built, to.join(name)).doing("copy", &built)?;
    fs::remove_dir_all(&project).doing("remove", &project)
}
