//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

/// A place that could be written to when it was last tried.
pub struct WholeFile(PathBuf);

impl WholeFile {
    pub fn new(path: &Path) -> Result<Self> {
        // Writing through a link replaces what it points to, not the link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        if let Ok(existing) = fs::metadata(&path) {
            ensure!(existing.is_file(), "it is a folder, a pipe or a device");
            ensure!(!existing.permissions().readonly(), "it is read-only");
        }
        let file = Self(path);
        file.temporary()?;
        Ok(file)
    }

    /// The same for every spelling of the path, though the file may not exist yet.
    pub fn identity(&self) -> Option<PathBuf> {
        Some(fs::canonicalize(self.0.parent()?).ok()?.join(self.0.file_name()?))
    }

    /// In the same folder, so that a rename can put it in place.
    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = self.0.parent().context("it has no folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        Ok(builder.prefix(".tilewright-").tempfile_in(folder).map_err(|error| std::io::Error::from(error.kind()))?)
    }

    /// Writes the new contents beside the file. Dropping the result discards them.
    pub fn stage(&self, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<TempPath> {
        let attempt = || {
            let temporary = self.temporary()?;
            let mut writer = BufWriter::new(temporary.as_file());
            write(&mut writer)?;
            let file = writer.into_inner().map_err(|error| error.into_error())?;
            if let Ok(existing) = fs::metadata(&self.0) {
                file.set_permissions(existing.permissions())?;
            }
            file.sync_all()?;
            anyhow::Ok(temporary.into_temp_path())
        };
        attempt().with_context(|| self.failure())
    }

    pub fn replace(&self, staged: TempPath) -> Result<()> {
        staged.persist(&self.0).map_err(|error| error.error).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
