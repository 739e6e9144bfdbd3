//! [`Builder`], and the steps of a build: list the entry points, compile each, finish its PTX, check it and embed it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tilewright_dsl::descriptor::Arch;

use crate::cache::{Cache, Key, build_script_out_dir};
use crate::cfg::Cfgs;
use crate::dependencies::Inputs;
use crate::error::{Doing, Error, Result};
use crate::kernel::Kernel;
use crate::location::Location;
use crate::prebuilt::{Built, Prebuilt};
use crate::ptx::{self, Diagnostic};
use crate::ptxas::{Assembly, Ptxas};
use crate::source::{Entry, Mode, Source};
use crate::toolchain::Toolchain;
use crate::toolchain::rustc::{Rustc, TARGET};
use crate::{canary, embed, parallel, relay};

/// The releases of rustc whose PTX this project has tested.
const TESTED_RELEASES: [&str; 1] = ["1.95.0"];

/// The builder rewrites the PTX, so its own source is an input of the finished kernels.
const OWN_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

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
    /// On the device, the crate is `no_std` and of edition 2024. It can use `core`, `tilewright_dsl` and its package's
    /// `no_std` dependencies. Put anything else under `#[cfg(not(target_arch = "nvptx64"))]`. A build script passes on
    /// its package's cargo features.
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

    /// Sets the architecture of per-thread kernels, `sm_80` by default. A tile kernel has its tile's architecture, and a
    /// kernel with an `arch` list has those in its list.
    pub fn arch(self, arch: Arch) -> Self {
        Self { arch, ..self }
    }

    /// Compiles per-thread kernels with the flags of tile kernels: every loop with a constant trip count is unrolled,
    /// and a kernel that still uses local memory is refused. A kernel that reads a large `Packed` is slow without this.
    pub fn unroll(self, unrolls: bool) -> Self {
        Self { unrolls, ..self }
    }

    /// Sets a `cfg` option, such as `wide` or `lanes="8"`, for the device and, in a build script, for the host too.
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

    /// Loads the kernels from this folder, with no compilation, if they were built from the same source and DSL.
    ///
    /// A build with `TILEWRIGHT_PREBUILD=1` fills the folder. Ship the folder in your package, but do not commit it.
    pub fn prebuilt(self, folder: impl Into<PathBuf>) -> Self {
        Self { prebuilt: Some(folder.into()), ..self }
    }

    /// Compiles and checks every kernel. In a build script it also embeds them in the package being built.
    ///
    /// In a build script, a mistake in the package's own device code gives no kernels and no `Err`. The package's
    /// compilation then fails with that mistake as its error, so that editors show it at its line.
    pub fn build(&self) -> Result<Vec<Kernel>> {
        let (folder, root) = self.locate()?;
        let Some(out_dir) = build_script_out_dir() else { return Ok(self.load_or_compile(&folder, &root)?.kernels) };
        for condition in &self.conditions {
            let name = condition.split('=').next().unwrap_or_default();
            println!("cargo::rustc-check-cfg=cfg({name}, values(any()))\ncargo::rustc-cfg={condition}");
        }
        // Where another crate's device code uses this package, the package's own kernels are not needed.
        let is_for_device = env::var_os("TARGET").is_some_and(|target| target == TARGET);
        let built = match (!is_for_device).then(|| self.load_or_compile(&folder, &root)) {
            Some(Ok(built)) => embed::write(&built, &out_dir).map(|()| built)?,
            Some(Err(failure)) => relay::to_host(failure, &folder, &root, &out_dir).map(|()| Built::default())?,
            None => Built::default(),
        };
        println!("cargo::rustc-env=TILEWRIGHT_BUILT_WITH=rustc {}", built.release);
        let Inputs { files, variables } = built.dependencies.unwrap_or_default();
        for file in built.files.iter().chain(&files) {
            println!("cargo::rerun-if-changed={}", folder.join(file).display());
        }
        for name in built.variables.iter().chain(&variables).map(String::as_str).chain(VARIABLES) {
            println!("cargo::rerun-if-env-changed={name}");
        }
        Ok(built.kernels)
    }

    fn load_or_compile(&self, folder: &Path, root: &Path) -> Result<Built> {
        let mut conditions = build_script_out_dir().map(|_| Cfgs::of_package()).unwrap_or_default();
        conditions.0.extend(self.conditions.iter().cloned());
        let prebuilt = self.prebuilt.as_ref().map(|all| Prebuilt {
            folder: all.join(root.to_string_lossy().replace(|it: char| !it.is_alphanumeric(), "_")),
            source: folder,
            settings: format!("{} {}", self.arch, self.unrolls),
            conditions: &conditions,
        });
        let prebuilds = env::var_os("TILEWRIGHT_PREBUILD").is_some_and(|value| value == "1");
        let only = env::var("TILEWRIGHT_ONLY").ok().filter(|_| !prebuilds).unwrap_or_default();
        let built = match prebuilt.as_ref().filter(|_| !prebuilds).and_then(Prebuilt::load) {
            Some(built) => self.copied(built)?,
            None => self.reuse_or_compile(folder, root, &only, &conditions)?,
        };
        match prebuilt.filter(|_| prebuilds) {
            // The package's user chooses their versions, and the host and the device must agree.
            Some(_) if built.dependencies.is_some() => {
                println!("cargo::warning=kernels that use other crates are not prebuilt: each user compiles them");
            }
            Some(prebuilt) => prebuilt.save(&built)?,
            None => {}
        }
        Ok(built)
    }

    /// Cargo runs a build script again for each profile and set of features. Those runs take the last one's kernels.
    fn reuse_or_compile(&self, folder: &Path, root: &Path, only: &str, conditions: &Cfgs) -> Result<Built> {
        let toolchain = Toolchain::prepare(Rustc::find(self.rustc.clone())?, Cache::open(self.cache.as_deref())?)?;
        if !TESTED_RELEASES.contains(&toolchain.rustc.release()) {
            canary::check(&toolchain, &TESTED_RELEASES)?;
        }
        let ptxas = Ptxas::find().map(|ptxas| ptxas.version().map(|version| (ptxas, version))).transpose()?;
        let path = std::path::absolute(folder.join(root)).doing("find", root)?;
        let place = Key::default().with(path.as_os_str().as_encoded_bytes()).with(self.conditions.join(" "));
        let (kept, _lock) = toolchain.cache.working_folder("finished", &place)?;
        let tools = toolchain.key.clone().with_tree(Path::new(OWN_SOURCE))?.hex();
        let settings = format!("{tools} {:?} {only} {} {}", ptxas.as_ref().map(|it| &it.1), self.arch, self.unrolls);
        let last = Prebuilt { folder: kept, source: folder, settings, conditions };
        if let Some(built) = last.load() {
            return self.copied(built);
        }
        let source = Source::read(&toolchain, folder, root, self.arch, conditions.clone())?;
        let built = self.compile(source, ptxas.as_ref(), only)?;
        if built.dependencies.is_none() {
            last.save(&built)?;
        }
        Ok(built)
    }

    /// `ptxas` comes with its version.
    fn compile(&self, mut source: Source<'_>, ptxas: Option<&(Ptxas, String)>, only: &str) -> Result<Built> {
        let Source { toolchain, folder, .. } = source;
        source.entries.iter_mut().for_each(|entry| entry.unrolls |= self.unrolls);
        for (index, entry) in source.entries.iter().enumerate() {
            if let Some(first) = source.entries[..index].iter().find(|other| other.name == entry.name) {
                let Location { file, line, .. } = &first.location;
                let message = format!("`{}` is also declared at {file}:{line}", entry.name);
                return Err(Error::at(folder, &entry.location, &message, "rename one of the two"));
            }
        }
        let is_wanted = |entry: &&Entry| !entry.uses_tiles || only.split(',').any(|part| entry.name.contains(part));
        let kernels = parallel::map(&source.entries.iter().filter(is_wanted).collect::<Vec<_>>(), |entry| {
            let arch = if entry.uses_tiles { source.tile_arch(entry)? } else { entry.arch.unwrap_or(self.arch) };
            let kernel = ptx::finish(&best_ptx(&source, entry, arch)?, entry, arch).map_err(|diagnostic| {
                let Diagnostic { location, message, help } = diagnostic;
                Error::at(folder, location.as_ref().unwrap_or(&entry.location), &message, &help)
            })?;
            if ptx::has_unordered_atomic(&kernel.ptx) && source.orders_an_atomic_update(entry, arch)? {
                let message = format!("rustc drops the ordering of an atomic update in `{}`", entry.name);
                let help = "use `Ordering::Relaxed`, with `instruction::barrier::fence_device()` before and after";
                return Err(Error::at(folder, &entry.location, &message, help));
            }
            self.copy(&kernel)?;
            if let Some((ptxas, version)) = ptxas {
                let help = "check its instructions against `Builder::arch`";
                let blame = |failure| Error::at(folder, &entry.location, &format!("`{}`: {failure}", entry.name), help);
                check_assembly(ptxas.assemble_in(&toolchain.cache, version, &kernel.ptx, arch, blame)?, entry, folder)?;
            }
            let mut deltas = Vec::new();
            tilewright_dsl::ptx_deltas::encode(&kernel.ptx, |piece| deltas.extend_from_slice(piece));
            Ok((kernel, miniz_oxide::deflate::compress_to_vec_zlib(&deltas, 6)))
        })?;
        let (kernels, code) = kernels.into_iter().unzip();
        let Source { files, variables, inputs, unset, dependencies, .. } = source;
        let release = toolchain.rustc.release().to_owned();
        Ok(Built { kernels, code, release, files, variables, inputs, unset, dependencies: dependencies.into_inputs() })
    }

    fn copied(&self, built: Built) -> Result<Built> {
        built.kernels.iter().try_for_each(|kernel| self.copy(kernel)).map(|()| built)
    }

    fn copy(&self, kernel: &Kernel) -> Result<()> {
        let Some(to) = &self.copy_to else { return Ok(()) };
        fs::create_dir_all(to).doing("create", to)?;
        fs::write(to.join(format!("{}.ptx", kernel.name)), &kernel.ptx).doing("write to", to)
    }

    /// Returns the folder that reported paths are relative to, and the crate's root file within that folder.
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
}

/// An entry point's PTX from rustc. The slower modes serve only the kernels that need them.
fn best_ptx(source: &Source<'_>, entry: &Entry, arch: Arch) -> Result<String> {
    let plain = source.compile(entry, arch, Mode::Plain)?;
    if entry.unrolls && ptx::has_frame(&plain) {
        source.compile(entry, arch, Mode::InlineFirst)
    } else if ptx::lacks_callers(&plain) {
        source.compile(entry, arch, Mode::WithCallers)
    } else {
        Ok(plain)
    }
}

/// Refuses a tensor-core kernel that ptxas would make several times slower.
fn check_assembly(assembly: Assembly, entry: &Entry, folder: &Path) -> Result<()> {
    let Entry { name, location, .. } = entry;
    let refuse = |message: String, help| Error::at(folder, location, &message, help);
    if entry.uses_tiles && assembly.spilled_bytes > 0 {
        let message = format!("`{name}` runs out of registers, and spills {} bytes", assembly.spilled_bytes);
        return Err(refuse(message, "use a smaller tile, or keep fewer values and panics live beside the accumulator"));
    }
    let help =
        "avoid calls and anything that may panic, in a consumer, an epilogue or a `score`: read a `View` with `load`";
    match assembly.serialized.first() {
        Some(note) => Err(refuse(format!("ptxas serialises the wgmmas of `{name}`: {note}"), help)),
        None => Ok(()),
    }
}
