//! A kernel crate: which entry points it has, and the compilation of each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tilewright_dsl::descriptor::Arch;

use crate::cache::Key;
use crate::cfg::{CHECK_FLAGS, Cfgs};
use crate::dependencies::Dependencies;
use crate::error::{Doing, Error, Result};
use crate::location::{KERNEL_CRATE_PREFIX, Location};
use crate::toolchain::Toolchain;
use crate::toolchain::rustc::{dep_info, run, run_with_warnings};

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

/// LLVM optimises each function before it inlines it. A closure's choice between two captured values then becomes a
/// choice between their addresses, and a loop over an array by value gets a shape that cannot be unrolled. Either keeps
/// values on the stack for good. These passes inline first, and move values to registers before anything else.
const INLINE_FIRST_FLAGS: [&str; 4] = [
    "--crate-type=rlib",
    "-Ccodegen-units=1",
    "-Cno-prepopulate-passes",
    "-Cpasses=cgscc(inline,function(sroa)) function(sroa,instcombine<no-verify-fixpoint>,simplifycfg) lto-pre-link<O3>",
];

/// How an entry point is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Plain,
    /// The same code, with a comment on each `.loc` that lists the calls through which it was inlined. This is slower.
    WithCallers,
    /// As `WithCallers`, and with [`INLINE_FIRST_FLAGS`].
    InlineFirst,
}

/// An entry point that the macros declared.
pub(crate) struct Entry {
    pub name: String,
    pub uses_tiles: bool,
    /// Whether the kernel must keep every array in registers.
    pub unrolls: bool,
    /// Whether it may have a stack all the same, to print or to format a panic.
    pub may_have_stack: bool,
    pub location: Location,
    /// The architecture that its tile or `#[kernel(arch: [..])]` chose for it, which overrides the builder's.
    pub arch: Option<Arch>,
}

impl Entry {
    fn flags(&self) -> Vec<&'static str> {
        [&ENTRY_FLAGS[..], if self.unrolls { &TILE_FLAGS } else { &[] }].concat()
    }
}

pub(crate) struct Source<'a> {
    pub toolchain: &'a Toolchain,
    /// Where rustc runs, so that every path in the PTX is relative.
    pub folder: &'a Path,
    root: &'a Path,
    pub dependencies: Dependencies<'a>,
    pub entries: Vec<Entry>,
    /// The files that rustc read, relative to the folder.
    pub files: Vec<PathBuf>,
    /// The environment variables that the source reads.
    pub variables: Vec<String>,
    conditions: Cfgs,
    /// The author's own `cfg` options that the source tests, and that are off.
    pub unset: Vec<String>,
    /// A hash of those files, variables and conditions.
    pub inputs: String,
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
        let dependencies = Dependencies::none(toolchain, folder);
        let mut source =
            Self { toolchain, folder, root, dependencies, entries, files, variables, conditions, unset, inputs };

        let scratch = toolchain.cache.scratch()?;
        // Unresolved imports hide other unresolved names, so finding all dependencies may take several rounds.
        let [listing, warnings] = loop {
            let mut command = source.rustc(arch, "list", scratch.path())?;
            command.args(["--crate-type=rlib", "--emit=metadata,dep-info"]).args(CHECK_FLAGS);
            // Where this is set, rustc words its advice for cargo.
            command.env_remove("CARGO_CRATE_NAME");
            match run_with_warnings(&mut command, &format!("compile {} for the GPU", root.display())) {
                Ok(output) => break output,
                Err(failure) => match source.dependencies.add_missing(&failure, root, &source.conditions) {
                    Ok(true) => {}
                    Ok(false) => return Err(failure),
                    Err(cause) => return Err(Error::new(format!("{failure}\n{cause}"))),
                },
            }
        };
        source.entries = listing.lines().filter_map(parse_entry).collect();
        source.unset = source.conditions.unset(&warnings);
        (source.files, source.variables) = dep_info(&scratch.path().join("kernels.d"))?;
        source.inputs = source.hash_inputs()?;
        Ok(source)
    }

    fn hash_inputs(&self) -> Result<String> {
        hash_inputs(self.folder, &self.files, &self.variables, &self.conditions)
    }

    /// A rustc command that has the DSL and the dependencies, and no source yet.
    fn with_libraries(&self, arch: Arch, to: &Path) -> Result<Command> {
        let libraries = self.dependencies.libraries(arch)?;
        let mut command =
            if libraries.has_dsl { self.toolchain.for_arch(arch) } else { self.toolchain.with_dsl(arch)? };
        command.args(libraries.flags).current_dir(self.folder).arg("--out-dir").arg(to).arg("-Zremap-cwd-prefix=");
        Ok(command)
    }

    fn rustc(&self, arch: Arch, pass: &str, to: &Path) -> Result<Command> {
        let mut command = self.with_libraries(arch, to)?;
        command.env("TILEWRIGHT_DEVICE_PASS", pass).arg(self.root).args(CRATE_FLAGS).args(self.conditions.flags());
        Ok(command)
    }

    /// The instruction set of a tile-level entry point. A `#[kernel]`'s tile is a type, which only its code reveals.
    pub fn tile_arch(&self, entry: &Entry) -> Result<Arch> {
        if let Some(arch) = entry.arch {
            return Ok(arch);
        }
        let is_portable = self.compile(entry, Arch::Sm90a, Mode::Plain)?.contains("// tilewright.portable");
        Ok(if is_portable { Arch::Sm80 } else { Arch::Sm90a })
    }

    /// One entry point's PTX, as rustc writes it.
    pub fn compile(&self, entry: &Entry, arch: Arch, mode: Mode) -> Result<String> {
        let inline_first = if mode == Mode::InlineFirst { &INLINE_FIRST_FLAGS[..] } else { &[] };
        let flags = format!("{mode:?} {}", [&CRATE_FLAGS[..], &entry.flags(), inline_first].concat().join(" "));
        let key = self.toolchain.key.clone().with(flags).with(&self.inputs).with(&entry.name).with(arch.name());
        let libraries = self.dependencies.libraries(arch)?.flags;
        let key = libraries.iter().fold(key, |key, flag| key.with(flag.as_encoded_bytes()));
        let folder = self.toolchain.cache.entry("kernel", &key, |to| {
            let work = to.join("work");
            let ptx = self.write_ptx(entry, arch, mode, &work)?;
            // The code of an edited file must not be filed under the old text's key.
            if self.hash_inputs()? != self.inputs {
                return Err(Error::new(format!("{} changed during the build: build again", self.root.display())));
            }
            fs::rename(&ptx, to.join("kernels.s")).doing("move", &ptx)?;
            fs::remove_dir_all(&work).doing("remove", &work)
        })?;
        fs::read_to_string(folder.join("kernels.s")).doing("read the PTX in", &folder)
    }

    /// Runs rustc on one entry point, and returns the path of the PTX in the folder `to`.
    fn write_ptx(&self, entry: &Entry, arch: Arch, mode: Mode, to: &Path) -> Result<PathBuf> {
        fs::create_dir(to).doing("create", to)?;
        let compile = |command: &mut Command| {
            run(command, &format!("compile the kernel `{}`", entry.name))
                .map_err(|failure| self.explain(failure, entry))
        };
        let mut command = self.rustc(arch, &format!("entry:{}", entry.name), to)?;
        if mode != Mode::Plain {
            command.args(["-Zverbose-asm", "--remap-path-scope=debuginfo"]);
            command.arg(format!("--remap-path-prefix=={KERNEL_CRATE_PREFIX}"));
        }
        if mode != Mode::InlineFirst {
            return compile(command.args(entry.flags())).map(|_| to.join("kernels.s"));
        }
        // rustc skips LTO's passes too when it is given its own, so a second crate does the LTO.
        compile(command.args(TILE_FLAGS).args(INLINE_FIRST_FLAGS))?;
        fs::write(to.join("linked.rs"), "#![no_std] extern crate kernels;").doing("write to", to)?;
        let mut command = self.with_libraries(arch, to)?;
        compile(command.arg(to.join("linked.rs")).arg("-L").arg(to).args(entry.flags()).arg("-Zverbose-asm"))?;
        Ok(to.join("linked.s"))
    }

    /// LLVM stops at an operation that it has no routine for, and names neither the operation nor a line.
    fn explain(&self, failure: Error, entry: &Entry) -> Error {
        if !failure.to_string().contains("unsupported library call operation") {
            return failure.or_at(self.folder, &entry.location);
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

/// Hashes all inputs of a kernel crate but the toolchain. `files` are relative to `folder`.
pub(crate) fn hash_inputs(folder: &Path, files: &[PathBuf], variables: &[String], conditions: &Cfgs) -> Result<String> {
    let mut key = Key::default();
    let texts = files.iter().map(|file| fs::read(folder.join(file)).doing("read", file)).collect::<Result<Vec<_>>>()?;
    for (file, text) in files.iter().zip(&texts) {
        key = key.with(file.as_os_str().as_encoded_bytes()).with(text);
    }
    let variables = variables.iter().map(|name| format!("{name}={:?}", std::env::var_os(name)));
    Ok(variables.chain(conditions.named_in(&texts).flags()).fold(key, Key::with).hex())
}

/// Reads `tilewright.entry NAME LEVEL[@ARCH] LINE COLUMN FILE`.
fn parse_entry(line: &str) -> Option<Entry> {
    let mut fields = line.strip_prefix("tilewright.entry ")?.splitn(5, ' ');
    let (name, level) = (fields.next()?.to_owned(), fields.next()?);
    let (level, arch) = level.split_once('@').unwrap_or((level, ""));
    let (line, column) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some(Entry {
        name,
        uses_tiles: level == "tile",
        unrolls: level != "thread",
        may_have_stack: level == "region",
        location: Location { file: fields.next()?.to_owned(), line, column },
        arch: Arch::named(arch),
    })
}
