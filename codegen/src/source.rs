//! A kernel crate: which entry points it has, and the compilation of each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tilewright_dsl::descriptor::Arch;

use crate::cache::Key;
use crate::cfg::{CHECK_FLAGS, Cfgs};
use crate::error::{Doing, Error, Location, Result};
use crate::toolchain::Toolchain;
use crate::toolchain::rustc::{run, run_with_warnings};

const CRATE_FLAGS: [&str; 3] = ["--crate-name=kernels", "-Zcrate-attr=no_std", "-Zcrate-attr=feature(abi_ptx)"];

/// No linker is needed: with `link` among the outputs, LTO writes the whole program as PTX.
const ENTRY_FLAGS: [&str; 4] = ["--crate-type=staticlib", "--emit=asm,link", "-Clto=fat", "-Ccodegen-units=1"];

/// Rust has no way to ask for unrolling, and an array stays in registers only if every loop over it is unrolled and
/// every closure that holds it is inlined. Loops of unknown length stay rolled, so that a mainloop is not copied.
///
/// Per-thread kernels get these flags only on request. They may format a float, and unrolled, that code takes the
/// driver half a minute to compile.
const TILE_FLAGS: [&str; 5] = [
    "-Cllvm-args=-inline-threshold=1000000",
    "-Cllvm-args=-inlinehint-threshold=1000000",
    "-Cllvm-args=-unroll-threshold=100000",
    "-Cllvm-args=-unroll-runtime=false",
    "-Cllvm-args=-unroll-allow-partial=false",
];

/// An entry point that the macros declared.
pub(crate) struct Entry {
    pub name: String,
    pub uses_tiles: bool,
    /// Whether the kernel must keep every array in registers.
    pub unrolls: bool,
    /// Whether its macro saw that its tile is for `sm_80`.
    pub is_portable: bool,
    pub location: Location,
    /// The architecture that `#[kernel(arch: [..])]` chose for it, which overrides the builder's.
    pub arch: Option<Arch>,
}

impl Entry {
    fn flags(&self) -> Vec<&'static str> {
        [&ENTRY_FLAGS[..], if self.unrolls { &TILE_FLAGS } else { &[] }].concat()
    }
}

pub(crate) struct Source<'a> {
    toolchain: &'a Toolchain,
    /// Where rustc runs, so that every path in the PTX is relative.
    folder: &'a Path,
    root: &'a Path,
    pub entries: Vec<Entry>,
    /// The files that rustc read, relative to the folder.
    pub files: Vec<PathBuf>,
    /// The environment variables that the source reads.
    pub variables: Vec<String>,
    conditions: Cfgs,
    /// The author's own `cfg` options that the source tests, and that are off.
    pub unset: Vec<String>,
    /// A hash of those files, variables and conditions.
    inputs: String,
}

impl<'a> Source<'a> {
    /// Type-checks the crate for the device.
    pub fn read(
        toolchain: &'a Toolchain,
        folder: &'a Path,
        root: &'a Path,
        arch: Arch,
        conditions: Cfgs,
    ) -> Result<Self> {
        let (entries, files, variables, unset, inputs) = Default::default();
        let mut source = Self { toolchain, folder, root, entries, files, variables, conditions, unset, inputs };

        let scratch = toolchain.cache.scratch()?;
        let mut command = source.rustc(arch, "list", scratch.path())?;
        command.args(["--crate-type=rlib", "--emit=metadata,dep-info"]).args(CHECK_FLAGS);
        // Where this is set, rustc words its advice for cargo.
        command.env_remove("CARGO_CRATE_NAME");
        let [listing, warnings] = run_with_warnings(&mut command, &format!("compile {} for the GPU", root.display()))?;
        source.entries = listing.lines().filter_map(parse_entry).collect();
        source.unset = source.conditions.unset(&warnings);

        let depended = scratch.path().join("kernels.d");
        for line in fs::read_to_string(&depended).doing("read", &depended)?.lines() {
            if let Some(setting) = line.strip_prefix("# env-dep:") {
                source.variables.extend(setting.split('=').next().map(str::to_owned));
            } else if let Some(file) = line.strip_suffix(':') {
                source.files.push(file.replace("\\ ", " ").into());
            }
        }
        source.inputs = source.hash_inputs()?;
        Ok(source)
    }

    fn hash_inputs(&self) -> Result<String> {
        Ok(with_inputs(Key::default(), self.folder, &self.files, &self.variables, &self.conditions)?.hex())
    }

    fn rustc(&self, arch: Arch, pass: &str, to: &Path) -> Result<Command> {
        let mut command = self.toolchain.with_dsl(arch)?;
        command.current_dir(self.folder).env("TILEWRIGHT_DEVICE_PASS", pass);
        command.arg(self.root).args(CRATE_FLAGS).args(self.conditions.flags());
        command.arg("--out-dir").arg(to).arg("-Zremap-cwd-prefix=");
        Ok(command)
    }

    /// The instruction set of a tile-level entry point. A `#[kernel]`'s tile is a type, which only its code reveals.
    pub fn tile_arch(&self, entry: &Entry) -> Result<Arch> {
        let is_portable = entry.is_portable || self.compile(entry, Arch::Sm90a)?.contains("// tilewright.portable");
        Ok(if is_portable { Arch::Sm80 } else { Arch::Sm90a })
    }

    /// One entry point's PTX, as rustc writes it.
    pub fn compile(&self, entry: &Entry, arch: Arch) -> Result<String> {
        let flags = [&CRATE_FLAGS[..], &entry.flags()].concat().join(" ");
        let key = self.toolchain.key.clone().with(flags).with(&self.inputs).with(&entry.name).with(arch.name());
        let folder = self.toolchain.cache.entry("kernel", &key, |to| {
            let mut command = self.rustc(arch, &format!("entry:{}", entry.name), to)?;
            run(command.args(entry.flags()), &format!("compile the kernel `{}`", entry.name))
                .map_err(|failure| self.explain(failure, entry))?;
            // The code of an edited file must not be filed under the old text's key.
            if self.hash_inputs()? != self.inputs {
                return Err(Error::new(format!("{} changed during the build: build again", self.root.display())));
            }
            fs::remove_file(to.join("libkernels.a")).doing("tidy", to)
        })?;
        fs::read_to_string(folder.join("kernels.s")).doing("read the PTX in", &folder)
    }

    /// LLVM stops at an operation that it has no routine for, and names neither the operation nor a line.
    fn explain(&self, failure: Error, entry: &Entry) -> Error {
        if !failure.to_string().contains("unsupported library call operation") {
            return failure;
        }
        let message = format!("`{}` needs a library routine that does not exist on the GPU", entry.name);
        Error::at(self.folder, &entry.location, &message, "avoid conversions between floats and 128-bit integers")
    }

    /// Whether an entry point has an atomic update that is stronger than `Relaxed`. Only the LLVM IR shows that.
    pub fn orders_an_atomic_update(&self, entry: &Entry, arch: Arch) -> Result<bool> {
        let scratch = self.toolchain.cache.scratch()?;
        let mut command = self.rustc(arch, &format!("entry:{}", entry.name), scratch.path())?;
        run(command.args(entry.flags()).arg("--emit=llvm-ir"), &format!("compile the kernel `{}`", entry.name))?;
        let ir = fs::read_to_string(scratch.path().join("kernels.ll")).doing("read the IR in", scratch.path())?;
        Ok(ir.lines().any(|line| line.contains(" = atomicrmw ") && !line.contains(" monotonic")))
    }
}

/// Adds to `key` all inputs of a kernel crate but the toolchain. `files` are relative to `folder`.
pub(crate) fn with_inputs(
    mut key: Key,
    folder: &Path,
    files: &[PathBuf],
    variables: &[String],
    conditions: &Cfgs,
) -> Result<Key> {
    let texts = files.iter().map(|file| fs::read(folder.join(file)).doing("read", file)).collect::<Result<Vec<_>>>()?;
    for (file, text) in files.iter().zip(&texts) {
        key = key.with(file.as_os_str().as_encoded_bytes()).with(text);
    }
    let variables = variables.iter().map(|name| format!("{name}={:?}", std::env::var_os(name)));
    Ok(variables.chain(conditions.named_in(&texts).flags()).fold(key, Key::with))
}

/// Reads `tilewright.entry NAME LEVEL[@ARCH] LINE COLUMN FILE`.
fn parse_entry(line: &str) -> Option<Entry> {
    let mut fields = line.strip_prefix("tilewright.entry ")?.splitn(5, ' ');
    let (name, level) = (fields.next()?.to_owned(), fields.next()?);
    let (level, arch) = level.split_once('@').unwrap_or((level, ""));
    let (uses_tiles, is_portable) = (matches!(level, "tile" | "portable"), level == "portable");
    let (line, column) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some(Entry {
        name,
        uses_tiles,
        unrolls: level != "thread",
        is_portable,
        location: Location { file: fields.next()?.to_owned(), line, column },
        arch: [Arch::Sm80, Arch::Sm90a].into_iter().find(|known| known.name() == arch),
    })
}
