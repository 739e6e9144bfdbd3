//! Kernels that were compiled when their crate was packaged.
//!
//! A folder has `index`, and each kernel's compressed PTX. The index starts with a hash of the source that they came from. If that
//! differs now, they are not used, so its format needs no version.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::Key;
use crate::conditions::Conditions;
use crate::error::{Doing, Result};
use crate::source::with_inputs;
use crate::toolchain::library_key;
use crate::{Arch, Kernel};

/// The kernels of one `Builder`, with what they were made from.
pub(crate) struct Built {
    pub kernels: Vec<Kernel>,
    /// Each one's PTX, compressed.
    pub code: Vec<Vec<u8>>,
    /// That of rustc.
    pub release: String,
    /// Relative to the crate's folder.
    pub files: Vec<PathBuf>,
    /// The environment variables that the source read.
    pub variables: Vec<String>,
    /// The author's conditions that the source tested, and that were off.
    pub unset: Vec<String>,
}

/// Where one `Builder`'s lie.
pub(crate) struct Shelf<'a> {
    pub folder: PathBuf,
    /// The crate's folder.
    pub source: &'a Path,
    pub settings: String,
    pub conditions: &'a Conditions,
}

impl Shelf<'_> {
    fn key(&self, files: &[PathBuf], variables: &[String]) -> Result<String> {
        let key = library_key(Key::default())?.with(env!("CARGO_PKG_VERSION")).with(&self.settings);
        Ok(with_inputs(key, self.source, files, variables, self.conditions)?.hex())
    }

    pub fn save(&self, Built { kernels, code, release, files, variables, unset }: &Built) -> Result<()> {
        fs::create_dir_all(&self.folder).doing("create", &self.folder)?;
        let mut lines = vec![self.key(files, variables)?, release.clone()];
        lines.extend(files.iter().map(|file| format!("file {}", file.display())));
        lines.extend(variables.iter().map(|name| format!("variable {name}")));
        lines.extend(unset.iter().map(|name| format!("unset {name}")));
        for (Kernel { name, declared_at, arch, threads, cluster_blocks, shared_bytes, accumulators, .. }, code) in
            kernels.iter().zip(code)
        {
            let threads = threads.unwrap_or(0);
            lines.push(format!(
                "kernel {name} {arch} {threads} {cluster_blocks} {shared_bytes} {accumulators} {declared_at}"
            ));
            fs::write(self.folder.join(format!("{name}.ptx.z")), code).doing("write to", &self.folder)?;
        }
        fs::write(self.folder.join("index"), lines.join("\n")).doing("write to", &self.folder)
    }

    /// `None` if they are missing, damaged or out of date.
    pub fn load(&self) -> Option<Built> {
        let index = fs::read_to_string(self.folder.join("index")).ok()?;
        let listed = |kind| index.lines().filter_map(move |line| line.strip_prefix(kind));
        let files: Vec<_> = listed("file ").map(PathBuf::from).collect();
        let variables: Vec<_> = listed("variable ").map(str::to_owned).collect();
        let mut head = index.lines();
        if head.next()? != self.key(&files, &variables).ok()? {
            return None;
        }
        let (kernels, code) = listed("kernel ").map(|line| self.kernel(line)).collect::<Option<_>>()?;
        let unset = listed("unset ").map(str::to_owned).collect();
        Some(Built { kernels, code, release: head.next()?.to_owned(), files, variables, unset })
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
            arch: [Arch::Sm80, Arch::Sm90a].into_iter().find(|known| known.name() == arch)?,
            threads: Some(threads.parse().ok()?).filter(|&threads| threads > 0),
            cluster_blocks: cluster_blocks.parse().ok()?,
            shared_bytes: shared_bytes.parse().ok()?,
            accumulators: accumulators.parse().ok()?,
            ptx: String::from_utf8(ptx).ok()?,
        };
        Some((kernel, code))
    }
}
