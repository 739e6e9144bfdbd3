//! The steps of a build.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::cache::{Cache, Key};
use crate::conditions::Conditions;
use crate::error::{Doing, Error, Result};
use crate::prebuilt::{Built, Shelf};
use crate::ptx::{self, Mistake};
use crate::source::{Entry, Source};
use crate::toolchain::Toolchain;
use crate::toolchain::rustc::Rustc;
use crate::{Arch, Assembly, Kernel, Ptxas, embed, parallel};

/// The releases of rustc whose PTX this project has tested.
const TESTED_RELEASES: [&str; 1] = ["1.95.0"];

const VARIABLES: [&str; 6] = [
    "TILEWRIGHT_PREBUILD",
    "TILEWRIGHT_ONLY",
    "TILEWRIGHT_CACHE",
    "TILEWRIGHT_RUSTC",
    "TILEWRIGHT_RUST_SRC",
    "TILEWRIGHT_PTXAS",
];

/// A build of the kernels in one crate or file.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled before `build`"]
pub struct Builder {
    path: PathBuf,
    arch: Arch,
    unrolls: bool,
    conditions: Vec<String>,
    copy_to: Option<PathBuf>,
    rustc: Option<OsString>,
    cache: Option<PathBuf>,
    prebuilt: Option<PathBuf>,
}

impl Builder {
    /// The kernels at `path`: a crate's folder, or a file that is compiled as a crate's root.
    ///
    /// For the device it is `no_std`, of edition 2024, and can use `core` and `tilewright_dsl`. Put anything else
    /// under `#[cfg(not(target_arch = "nvptx64"))]`. In a build script, it has its package's cargo features.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            arch: Arch::Sm80,
            unrolls: false,
            conditions: Vec::new(),
            copy_to: None,
            rustc: None,
            cache: None,
            prebuilt: None,
        }
    }

    /// The instruction set of per-thread kernels, `sm_80` by default. A tile names its own.
    pub fn arch(self, arch: Arch) -> Self {
        Self { arch, ..self }
    }

    /// Compiles per-thread kernels as tile kernels are: every loop of a fixed length is unrolled, and one that would
    /// still keep values in local memory is refused. A kernel that reads a large `Packed` needs that to be fast.
    pub fn unroll(self, unrolls: bool) -> Self {
        Self { unrolls, ..self }
    }

    /// Sets a condition, such as `wide` or `lanes="8"`, for the device and, in a build script, for the host too.
    pub fn cfg(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(condition.into());
        self
    }

    /// Also writes each kernel to `NAME.ptx` in this folder.
    pub fn copy_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { copy_to: Some(folder.into()), ..self }
    }

    /// Compiles with this rustc, and not the host's.
    pub fn rustc(self, program: impl Into<OsString>) -> Self {
        Self { rustc: Some(program.into()), ..self }
    }

    /// Keeps build products in this folder.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Takes the kernels from this folder, and compiles nothing, if they were made from the same source and the same DSL.
    ///
    /// A build with `TILEWRIGHT_PREBUILD=1` fills the folder. Ship it in your package, and keep it out of version control.
    pub fn prebuilt(self, folder: impl Into<PathBuf>) -> Self {
        Self { prebuilt: Some(folder.into()), ..self }
    }

    /// Compiles and checks every kernel. In a build script it also embeds them in the package being built.
    pub fn build(&self) -> Result<Vec<Kernel>> {
        let (folder, root) = self.locate()?;
        let mut conditions = build_script_out_dir().map(|_| Conditions::of_package()).unwrap_or_default();
        conditions.0.extend(self.conditions.iter().cloned());
        let shelf = self.prebuilt.as_ref().map(|all| Shelf {
            folder: all.join(root.to_string_lossy().replace(|it: char| !it.is_alphanumeric(), "_")),
            source: &folder,
            settings: format!("{} {}", self.arch, self.unrolls),
            conditions: &conditions,
        });
        let prebuilds = env::var_os("TILEWRIGHT_PREBUILD").is_some_and(|value| value == "1");
        let only = env::var("TILEWRIGHT_ONLY").ok().filter(|_| !prebuilds).unwrap_or_default();
        let built = match shelf.as_ref().filter(|_| !prebuilds).and_then(Shelf::load) {
            Some(built) => built.kernels.iter().try_for_each(|kernel| self.copy(kernel)).map(|()| built)?,
            None => self.compile(&folder, &root, &only, &conditions)?,
        };
        shelf.filter(|_| prebuilds).map(|shelf| shelf.save(&built)).transpose()?;

        if let Some(out_dir) = build_script_out_dir() {
            embed::write(&built, &out_dir)?;
            println!("cargo::rustc-env=TILEWRIGHT_BUILT_WITH=rustc {}", built.release);
            for condition in &self.conditions {
                let name = condition.split('=').next().unwrap_or_default();
                println!("cargo::rustc-check-cfg=cfg({name}, values(any()))\ncargo::rustc-cfg={condition}");
            }
            for file in &built.files {
                println!("cargo::rerun-if-changed={}", folder.join(file).display());
            }
            for name in built.variables.iter().map(String::as_str).chain(VARIABLES) {
                println!("cargo::rerun-if-env-changed={name}");
            }
        }
        Ok(built.kernels)
    }

    fn compile(&self, folder: &Path, root: &Path, only: &str, conditions: &Conditions) -> Result<Built> {
        let toolchain = Toolchain::prepare(Rustc::find(self.rustc.clone())?, Cache::open(&self.cache_folder())?)?;
        if !TESTED_RELEASES.contains(&toolchain.rustc.release()) {
            crate::canary::check(&toolchain, &TESTED_RELEASES)?;
        }
        let mut source = Source::read(&toolchain, folder, root, self.arch, conditions.clone())?;
        source.entries.iter_mut().for_each(|entry| entry.unrolls |= self.unrolls);
        for (index, entry) in source.entries.iter().enumerate() {
            if let Some(first) = source.entries[..index].iter().find(|other| other.name == entry.name) {
                let message = format!("`{}` is also declared at {}:{}", entry.name, first.place.file, first.place.line);
                return Err(Error::at(folder, &entry.place, &message, "rename one of the two"));
            }
        }
        let ptxas = Ptxas::find().map(|ptxas| ptxas.version().map(|version| (ptxas, version))).transpose()?;
        let is_wanted = |entry: &&Entry| !entry.uses_tiles || only.split(',').any(|part| entry.name.contains(part));
        let kernels = parallel::map(&source.entries.iter().filter(is_wanted).collect::<Vec<_>>(), |entry| {
            let arch = if entry.uses_tiles { source.tile_arch(entry)? } else { self.arch };
            let kernel = ptx::finish(&source.compile(entry, arch)?, entry, arch).map_err(|mistake| {
                let Mistake { place, message, way_out } = mistake;
                Error::at(folder, place.as_ref().unwrap_or(&entry.place), &message, &way_out)
            })?;
            if ptx::has_unordered_atomic(&kernel.ptx) && source.orders_an_atomic_update(entry, arch)? {
                let message = format!("rustc drops the ordering of an atomic update in `{}`", entry.name);
                let way_out = "use `Ordering::Relaxed`, with `instruction::barrier::fence_device()` before and after";
                return Err(Error::at(folder, &entry.place, &message, way_out));
            }
            self.copy(&kernel)?;
            if let Some((ptxas, version)) = &ptxas {
                assemble(&toolchain.cache, (ptxas, version), &kernel, (folder, entry))?;
            }
            let mut deltas = Vec::new();
            tilewright_dsl::ptx_deltas::encode(&kernel.ptx, |piece| deltas.extend_from_slice(piece));
            Ok((kernel, miniz_oxide::deflate::compress_to_vec_zlib(&deltas, 6)))
        })?;
        let (kernels, code) = kernels.into_iter().unzip();
        let Source { files, variables, unset, .. } = source;
        Ok(Built { kernels, code, release: toolchain.rustc.release().to_owned(), files, variables, unset })
    }

    fn copy(&self, kernel: &Kernel) -> Result<()> {
        let Some(to) = &self.copy_to else { return Ok(()) };
        fs::create_dir_all(to).doing("create", to)?;
        fs::write(to.join(format!("{}.ptx", kernel.name)), &kernel.ptx).doing("write to", to)
    }

    /// The folder that paths are reported from, and the root file within it.
    fn locate(&self) -> Result<(PathBuf, PathBuf)> {
        let (folder, root) = match (self.path.parent(), self.path.file_name()) {
            _ if self.path.is_dir() => (self.path.clone(), "src/lib.rs".into()),
            (Some(folder), Some(name)) if self.path.is_absolute() => (folder.into(), name.into()),
            _ => (PathBuf::from("."), self.path.clone()),
        };
        if !folder.join(&root).is_file() {
            let path = self.path.display();
            return Err(Error::new(format!("{path} is neither a file nor a crate's folder with a src/lib.rs")));
        }
        Ok((folder, root))
    }

    /// It lies above `OUT_DIR`, of which `check`, `clippy` and each profile have their own. Where target
    /// folders nest, as trybuild's does, the outermost serves all.
    fn cache_folder(&self) -> PathBuf {
        let named = self.cache.clone().or_else(|| env::var_os("TILEWRIGHT_CACHE").map(PathBuf::from));
        named.unwrap_or_else(|| {
            let inside = build_script_out_dir().or_else(|| env::current_exe().ok()).unwrap_or_default();
            let target = inside.ancestors().filter(is_target).last();
            target
                .map(Path::to_owned)
                .or_else(build_script_out_dir)
                .unwrap_or_else(|| "target".into())
                .join("tilewright")
        })
    }
}

fn is_target(folder: &&Path) -> bool {
    fs::read_to_string(folder.join("CACHEDIR.TAG")).is_ok_and(|tag| tag.contains("cargo"))
}

/// Cargo sets `OUT_DIR` for some tests too, but `NUM_JOBS` only for build scripts.
fn build_script_out_dir() -> Option<PathBuf> {
    env::var_os("NUM_JOBS").and(env::var_os("OUT_DIR")).map(PathBuf::from)
}

/// Refuses a kernel that ptxas rejects, and a tensor-core kernel that it would make several times slower.
fn assemble(cache: &Cache, ptxas: (&Ptxas, &str), kernel: &Kernel, (folder, entry): (&Path, &Entry)) -> Result<()> {
    let refuse = |message: String, way_out| Error::at(folder, &entry.place, &message, way_out);
    let logged = cache.entry("ptxas", &Key::default().with(ptxas.1).with(&kernel.ptx), |to| {
        let log = ptxas.0.log(&kernel.ptx, kernel.arch).map_err(|failure| {
            refuse(format!("`{}`: {failure}", kernel.name), "check its instructions against the builder's `arch`")
        })?;
        fs::write(to.join("log"), log).doing("write to", to)
    })?;
    let assembly = Assembly::from_log(&fs::read_to_string(logged.join("log")).doing("read", &logged)?);
    if entry.uses_tiles && assembly.spilled_bytes > 0 {
        let message = format!("`{}` runs out of registers, and spills {} bytes", kernel.name, assembly.spilled_bytes);
        return Err(refuse(message, "use a smaller tile, or keep fewer values and possible panics beside its sums"));
    }
    match assembly.serialized.first() {
        Some(note) => Err(refuse(
            format!("`{}` would run its wgmmas one at a time: {note}", kernel.name),
            "between an accumulator's `zero` and `finish`, avoid calls and anything that may panic",
        )),
        None => Ok(()),
    }
}
