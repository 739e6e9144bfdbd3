//! The libraries that every kernel is compiled against: `core`, the DSL and its macros. Each is built once.

pub(crate) mod cargo;
mod rust_src;
pub(crate) mod rustc;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tilewright_dsl::descriptor::Arch;

use self::rustc::{DEVICE_FLAGS, Rustc, TARGET, run};
use crate::cache::{Cache, Key};
use crate::error::{Doing, Result};
use crate::location::{CORE_PREFIX, DSL_PREFIX, FETCHED_PREFIX};
use crate::parallel;

const DSL_SOURCE: &str = env!("DEP_TILEWRIGHT_DSL_SOURCE");
const MACROS_SOURCE: &str = env!("DEP_TILEWRIGHT_DSL_MACROS");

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
        let key = library_key(compiler)?;
        Ok(Self { rustc, cache, sysroot: built[0].clone(), macros: built[1].clone(), key })
    }

    fn arch_flags(&self, arch: Arch) -> Vec<String> {
        let (sysroot, cpu) = (format!("--sysroot={}", self.sysroot.display()), format!("-Ctarget-cpu={arch}"));
        let version = format!("-Ctarget-feature=+ptx{}", arch.ptx_version().replace('.', ""));
        let mut flags = vec![sysroot, cpu, version, "-Cdebuginfo=line-directives-only".to_owned()];
        // Blackwell has instructions for pairs of `f32`, and LLVM would take a minute to pair up an accumulator's registers.
        flags.extend(matches!(arch, Arch::Sm100a | Arch::Sm120a).then(|| "-Cno-vectorize-slp".to_owned()));
        flags
    }

    /// A rustc command for a device crate that is given all its libraries.
    pub fn for_arch(&self, arch: Arch) -> Command {
        let mut command = self.rustc.for_device();
        command.args(self.arch_flags(arch)).arg("-L").arg(&self.macros);
        command
    }

    /// The flags with which cargo must compile the dependencies of device code.
    pub fn dependency_flags(&self, arch: Arch) -> Vec<String> {
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let fetched =
            home.iter().flat_map(|home| [home.join("registry").join("src"), home.join("git").join("checkouts")]);
        let fetched = fetched.map(|folder| format!("--remap-path-prefix={}={FETCHED_PREFIX}", folder.display()));
        let flags = DEVICE_FLAGS.map(str::to_owned).into_iter().chain(self.arch_flags(arch));
        // The DSL may be a fetched crate too, and the last prefix that matches wins.
        // Cargo learns which crate types a target lacks from rustc's warnings, so they cannot be turned off.
        flags.chain(fetched).chain([remap_dsl(), "--cap-lints=warn".to_owned()]).collect()
    }

    /// A rustc command for a kernel crate. The DSL is first compiled for `arch`, unless it is cached.
    pub fn with_dsl(&self, arch: Arch) -> Result<Command> {
        let folder = self.cache.entry("dsl", &self.key.clone().with(arch.name()), |to| {
            let mut command = self.for_arch(arch);
            command.arg(Path::new(DSL_SOURCE).join("src/lib.rs")).arg("--out-dir").arg(to);
            command.args(["--crate-name=tilewright_dsl", "--crate-type=rlib", "--extern=tilewright_macros"]);
            command.arg(remap_dsl());
            run(&mut command, "compile tilewright-dsl for the GPU").map(drop)
        })?;
        let mut command = self.for_arch(arch);
        command.arg("-L").arg(folder).arg("--extern=tilewright_dsl");
        Ok(command)
    }
}

fn remap_dsl() -> String {
    format!("--remap-path-prefix={DSL_SOURCE}={DSL_PREFIX}")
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
        command.arg(format!("--remap-path-prefix={}={CORE_PREFIX}library", source.display()));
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
    let build = || {
        let mut cargo = cargo::build(&project, rustc);
        cargo.arg("--package=tilewright-macros");
        cargo
    };
    cargo::run_fetching(build, "compile tilewright-macros", "the dependencies of tilewright-macros")?;

    let name = format!("{DLL_PREFIX}tilewright_macros{DLL_SUFFIX}");
    let built = project.join("target/debug").join(&name);
    fs::copy(&built, to.join(name)).doing("copy", &built)?;
    fs::remove_dir_all(&project).doing("remove", &project)
}
