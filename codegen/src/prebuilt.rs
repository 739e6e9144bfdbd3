//! The finished kernels of a `Builder`, kept in a package or in the cache.
//!
//! A folder holds each kernel's compressed PTX, and a file `index` that starts with a hash of the kernels' source and
//! the builder's version. A folder with another hash is ignored, so the format needs no version of its own.

use std::fs;
use std::path::{Path, PathBuf};

use tilewright_dsl::descriptor::Arch;

use crate::cache::Key;
use crate::cfg::Cfgs;
use crate::dependencies::Inputs;
use crate::error::{Doing, Result};
use crate::kernel::Kernel;
use crate::source::hash_inputs;
use crate::toolchain::library_key;

/// The kernels of one `Builder`, with what they were made from.
#[derive(Default)]
pub(crate) struct Built {
    pub kernels: Vec<Kernel>,
    /// Each kernel's PTX, compressed.
    pub code: Vec<Vec<u8>>,
    /// The release of the rustc that compiled the kernels.
    pub release: String,
    /// The source files that rustc read, relative to the crate's folder.
    pub files: Vec<PathBuf>,
    /// The environment variables that the source read.
    pub variables: Vec<String>,
    /// A hash of those files and variables, and of the `cfg` options that the files name.
    pub inputs: String,
    /// The author's own `cfg` options that the source tested, and that were off.
    pub unset: Vec<String>,
    /// What the other crates that the source uses were made from, if it uses any.
    pub dependencies: Option<Inputs>,
}

/// The folder of one `Builder`'s prebuilt kernels, and the inputs that they must match.
pub(crate) struct Prebuilt<'a> {
    pub folder: PathBuf,
    /// The crate's folder.
    pub source: &'a Path,
    pub settings: String,
    pub conditions: &'a Cfgs,
}

impl Prebuilt<'_> {
    fn key(&self, inputs: &str) -> Result<String> {
        Ok(library_key(Key::default())?.with(env!("CARGO_PKG_VERSION")).with(&self.settings).with(inputs).hex())
    }

    /// Saves kernels that use no other crates.
    pub fn save(&self, built: &Built) -> Result<()> {
        let Built { kernels, code, release, files, variables, inputs, unset, dependencies: _ } = built;
        // The index goes first and comes last, so a killed build leaves none that describes other code.
        let index = self.folder.join("index");
        if index.exists() {
            fs::remove_file(&index).doing("remove", &index)?;
        }
        fs::create_dir_all(&self.folder).doing("create", &self.folder)?;
        let mut lines = vec![self.key(inputs)?, release.clone()];
        lines.extend(files.iter().map(|file| format!("file {}", file.display())));
        lines.extend(variables.iter().map(|name| format!("variable {name}")));
        lines.extend(unset.iter().map(|name| format!("unset {name}")));
        for (kernel, code) in kernels.iter().zip(code) {
            let Kernel { name, declared_at, arch, threads, cluster_blocks, shared_bytes, accumulators, .. } = kernel;
            let threads = threads.unwrap_or(0);
            lines.push(format!(
                "kernel {name} {arch} {threads} {cluster_blocks} {shared_bytes} {accumulators} {declared_at}"
            ));
            fs::write(self.folder.join(format!("{name}.ptx.z")), code).doing("write to", &self.folder)?;
        }
        let partial = index.with_extension("partial");
        fs::write(&partial, lines.join("\n")).and_then(|()| fs::rename(&partial, &index)).doing("write", &index)
    }

    /// Returns `None` if the prebuilt kernels are missing, damaged or out of date.
    pub fn load(&self) -> Option<Built> {
        let index = fs::read_to_string(self.folder.join("index")).ok()?;
        let listed = |kind| index.lines().filter_map(move |line| line.strip_prefix(kind));
        let files: Vec<_> = listed("file ").map(PathBuf::from).collect();
        let variables: Vec<_> = listed("variable ").map(str::to_owned).collect();
        let (mut head, inputs) = (index.lines(), hash_inputs(self.source, &files, &variables, self.conditions).ok()?);
        if head.next()? != self.key(&inputs).ok()? {
            return None;
        }
        let (kernels, code) = listed("kernel ").map(|line| self.kernel(line)).collect::<Option<_>>()?;
        let unset = listed("unset ").map(str::to_owned).collect();
        Some(Built {
            kernels,
            code,
            release: head.next()?.to_owned(),
            files,
            variables,
            inputs,
            unset,
            dependencies: None,
        })
    }

    fn kernel(&self, line: &str) -> Option<(Kernel, Vec<u8>)> {
        let [name, arch, threads, cluster_blocks, shared_bytes, accumulators, declared_at] =
            line.splitn(7, ' ').collect::<Vec<_>>().try_into().ok()?;
        let code = fs::read(self.folder.join(format!("{name}.ptx.z"))).ok()?;
        let (deltas, mut ptx) = (miniz_oxide::inflate::decompress_to_vec_zlib(&code).ok()?, Vec::new());
        tilewright_dsl::ptx_deltas::decode(&deltas, |piece| ptx.extend_from_slice(piece));
        let kernel = Kernel {
            name: name.to_owned(),
            declared_at: declared_at.to_owned(),
            arch: Arch::named(arch)?,
            threads: Some(threads.parse().ok()?).filter(|&threads| threads > 0),
            cluster_blocks: cluster_blocks.parse().ok()?,
            shared_bytes: shared_bytes.parse().ok()?,
            accumulators: accumulators.parse().ok()?,
            ptx: String::from_utf8(ptx).ok()?,
        };
        Some((kernel, code))
    }
}
