//! The runtime's atomically replaced files, with the path added to each error.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;
use tilewright::whole_file;

/// A file that is replaced atomically, and that was writable when checked.
pub struct WholeFile(whole_file::WholeFile);

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl WholeFile {
    pub fn new(path: &Path) -> Result<Self> {
        whole_file::WholeFile::new(path).map(Self).with_context(|| cannot_write(path))
    }

    /// The absolute path, with symbolic links resolved.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A canonical path, equal for every spelling of the file's path even if the file does not exist yet.
    pub fn identity(&self) -> Option<PathBuf> {
        Some(fs::canonicalize(self.0.path().parent()?).ok()?.join(self.0.path().file_name()?))
    }

    /// Writes the new contents beside the file. Dropping the result discards them.
    pub fn stage(&self, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<TempPath> {
        self.0.stage(write).with_context(|| cannot_write(self.0.path()))
    }

    pub fn write_text(&self, text: &str) -> Result<()> {
        self.replace(self.stage(|writer| Ok(writer.write_all(text.as_bytes())?))?)
    }

    pub fn replace(&self, staged: TempPath) -> Result<()> {
        self.0.replace(staged).with_context(|| cannot_write(self.0.path()))
    }
}
