//! Where an output tensor goes. A file of named tensors keeps all else that it holds.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tilewright::Tensor;
use tilewright::tensor_file::{Format, Shards, has_extension, npy, npz, safetensors, scale_names};

use super::spelling::split_name;
use super::whole_file::{WholeFile, cannot_write};

const DEFAULT_NAME: &str = "d";

/// An output tensor's file and name, which were writable when checked.
pub struct Destination {
    file: WholeFile,
    format: Format,
    name: Option<String>,
    /// The `FILE[:NAME]` that the user gave.
    spelling: PathBuf,
}

impl Destination {
    /// Finds out now, before any work is done, whether the file can be written with nothing lost.
    pub fn new(spelling: &Path) -> Result<Self> {
        let (path, name) = split_name(spelling);
        let format = format_of(path, name).with_context(|| cannot_write(path))?;
        let (file, name) = (WholeFile::new(path)?, name.map(str::to_owned));
        let destination = Self { file, format, name, spelling: spelling.to_owned() };
        destination.check_what_is_kept(path).with_context(|| cannot_write(path))?;
        Ok(destination)
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// Opens the existing file, if it has tensors that must be kept.
    fn existing(&self) -> Result<Option<File>> {
        let file = match File::open(self.file.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match Format::of(&file) {
            // `mktemp` leaves an empty file.
            _ if file.metadata()?.len() == 0 => Ok(None),
            Ok(Format::Npy) | Err(_) if self.format == Format::Npy => Ok(None),
            Ok(format) if format == self.format => Ok(Some(file)),
            Ok(format) => {
                bail!("it is really a .{} file, whose tensors would be lost; name another", format.extension())
            }
            Err(error) => Err(error.context(CANNOT_KEEP)),
        }
    }

    fn check_what_is_kept(&self, path: &Path) -> Result<()> {
        let is_blob = self.file.path().parent().is_some_and(|folder| folder.ends_with("blobs"));
        ensure!(
            !(is_blob && path.is_symlink()),
            "it is a link into a Hugging Face cache, whose files are named by their hashes and shared by revisions; \
             name a file outside the cache"
        );
        let Some(file) = self.existing()? else { return Ok(()) };
        let owned = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect::<Vec<_>>();
        let names = match self.format {
            Format::Npz => npz::Table::read(&file).map(|table| owned(table.names())),
            _ => safetensors::Table::read(&file).map(|table| owned(table.names())),
        };
        let (names, name) = (names.context(CANNOT_KEEP)?, self.name());
        let is_replaced = names.iter().any(|held| held == name);
        ensure!(
            self.name.is_some() || !is_replaced || names.len() == 1,
            "it holds a tensor `{name}` among others; to replace that, say {}:{name}, or else give a new name",
            path.display()
        );
        // Ignore missing shards: no reader could apply a scale from one either.
        let shards = is_replaced.then(|| Shards::around(path, name).ok()).flatten().flatten();
        let is_held = |scale: &String| names.contains(scale) || shards.as_ref().is_some_and(|all| all.holds(scale));
        match scale_names(name).into_iter().find(is_held) {
            Some(scale) => bail!("`{scale}` would be taken for the scale of the new `{name}`; give another name"),
            None => Ok(()),
        }
    }

    pub fn shares_file_with(&self, other: &Self) -> bool {
        self.file.identity() == other.file.identity()
    }

    fn write(&self, writer: &mut BufWriter<&File>, tensor: &Tensor) -> Result<()> {
        match self.format {
            Format::Npz => npz::write(writer, self.existing()?.as_ref(), self.name(), tensor),
            Format::Safetensors => safetensors::write(writer, self.existing()?.as_ref(), self.name(), tensor),
            _ => npy::write(writer, tensor),
        }
    }

    /// Writes every output, and replaces no file until all the tensors are on disk.
    pub fn write_all(outputs: &[(&Self, &Tensor)]) -> Result<()> {
        let _turn = lock_folders(outputs.iter().map(|it| it.0).filter(|it| it.format != Format::Npy));
        let files = outputs.iter().map(|output| (&output.0.file, output));
        WholeFile::write_all(files, |writer, (to, tensor)| to.write(writer, tensor))
    }
}

const CANNOT_KEEP: &str = "what it holds cannot be kept, so remove it or name another";

fn format_of(path: &Path, name: Option<&str>) -> Result<Format> {
    let format =
        [Format::Npy, Format::Npz, Format::Safetensors].into_iter().find(|it| has_extension(path, it.extension()));
    let Some(format) = format.filter(|&format| format != Format::Npy || name.is_none()) else {
        let cause = match () {
            () if path.is_dir() || has_extension(path, "json") => "a model's folder or index is only read; ",
            () if has_extension(path, "gguf") => "a GGUF file is only read; ",
            () => "",
        };
        bail!("{cause}an output is FILE.npy or FILE.safetensors[:NAME] or FILE.npz[:NAME]");
    };
    ensure!(name != Some(safetensors::METADATA), "the format reserves that name; choose another");
    Ok(format)
}

/// Serialises commands that add to the same file, so that none loses another's tensors. The lock is on the folder,
/// because the file is replaced. On a file system that cannot lock a folder, writing goes ahead unlocked.
fn lock_folders<'a>(destinations: impl Iterator<Item = &'a Destination>) -> Vec<File> {
    let folders: BTreeSet<_> = destinations.filter_map(|it| Some(it.file.identity()?.parent()?.to_owned())).collect();
    folders.iter().filter_map(|folder| File::open(folder).ok()).filter(|folder| folder.lock().is_ok()).collect()
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spelling.display().fmt(f)
    }
}
