//! The runtime's atomically replaced files, with the path added to each error.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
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

    /// Calls `write` with each file's contents, and replaces no file until all have been written.
    pub fn write_all<'a, T>(
        outputs: impl IntoIterator<Item = (&'a Self, T)>,
        write: impl Fn(&mut BufWriter<&File>, T) -> Result<()>,
    ) -> Result<()> {
        let mut staged = Vec::new();
        for (Self(file), contents) in outputs {
            staged.push((file, file.stage(|it| write(it, contents)).with_context(|| cannot_write(file.path()))?));
        }
        staged.into_iter().try_for_each(|(file, new)| file.replace(new).with_context(|| cannot_write(file.path())))
    }

    pub fn write_text(&self, text: &str) -> Result<()> {
        Self::write_all([(self, text)], |writer, text| Ok(writer.write_all(text.as_bytes())?))
    }
}
