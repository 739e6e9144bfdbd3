//! Writing a tensor whole or not at all.

use std::fs;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use tilewright::Tensor;

use super::{npy, safetensors, split_name};

enum Format {
    Npy,
    Safetensors { name: String },
}

/// A place that a tensor could be written to when it was last tried.
pub struct Destination {
    path: PathBuf,
    format: Format,
}

impl Destination {
    /// Finds out now, before any work is done, whether the file can be written.
    pub fn new(spelling: &Path) -> Result<Self> {
        let (path, name) = split_name(spelling);
        Self::probe(path, name).with_context(|| format!("cannot write {}", path.display()))
    }

    fn probe(path: &Path, name: Option<&str>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (extension.to_str(), name) {
            (Some("npy"), None) => Format::Npy,
            (Some("safetensors"), _) => Format::Safetensors { name: name.unwrap_or("d").to_owned() },
            _ => bail!("an output is FILE.npy or FILE.safetensors[:NAME]"),
        };
        ensure!(name != Some("__metadata__"), "the format reserves that name; choose another");
        // Writing through a link replaces what it points to, not the link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        if let Ok(existing) = fs::metadata(&path) {
            ensure!(existing.is_file(), "it is a folder, a pipe or a device");
            ensure!(!existing.permissions().readonly(), "it is read-only");
        }
        let destination = Self { path, format };
        destination.temporary()?;
        Ok(destination)
    }

    /// In the same folder, so that a rename can put it in place.
    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().context("it has no folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        Ok(builder.prefix(".tilewright-").tempfile_in(folder).map_err(|error| std::io::Error::from(error.kind()))?)
    }

    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        self.replace(tensor).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn replace(&self, tensor: &Tensor) -> Result<()> {
        let temporary = self.temporary()?;
        let mut writer = BufWriter::new(temporary.as_file());
        match &self.format {
            Format::Npy => npy::write(&mut writer, tensor)?,
            Format::Safetensors { name } => safetensors::write(&mut writer, name, tensor)?,
        }
        let file = writer.into_inner().map_err(|error| error.into_error())?;
        if let Ok(existing) = fs::metadata(&self.path) {
            file.set_permissions(existing.permissions())?;
        }
        file.sync_all()?;
        temporary.persist(&self.path).map_err(|error| error.error)?;
        Ok(())
    }
}
