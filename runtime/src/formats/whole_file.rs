//! Atomic replacement of a file, for the command line and for checkpoints. Not a stable interface.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// An output path that was writable when it was checked. Errors do not include the path, so callers should add it.
pub struct WholeFile(PathBuf);

impl WholeFile {
    /// Checks that `path` can be written. A missing folder is [`ErrorKind::NotFound`].
    pub fn new(path: &Path) -> io::Result<Self> {
        // Writing through a link replaces what it points to, not the link.
        let file = Self(fs::canonicalize(path).or_else(|_| std::path::absolute(path))?);
        match fs::metadata(&file.0) {
            Ok(existing) if !existing.is_file() => Err(io::Error::other("it is a folder, a pipe or a device")),
            Ok(existing) if existing.permissions().readonly() => Err(io::Error::other("it is read-only")),
            _ => file.temporary().map(|_| file),
        }
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates a temporary file in the same folder, so that a rename can replace the target atomically.
    fn temporary(&self) -> io::Result<NamedTempFile> {
        let folder = self.0.parent().ok_or_else(|| io::Error::other("it has no folder"))?;
        if !folder.is_dir() {
            return Err(io::Error::new(ErrorKind::NotFound, format!("there is no folder {}", folder.display())));
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        builder.prefix(".tilewright-").tempfile_in(folder).map_err(|error| error.kind().into())
    }

    /// Writes the new contents beside the file. Dropping the result discards them.
    pub fn stage<E: From<io::Error>>(
        &self,
        write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
    ) -> Result<TempPath, E> {
        let temporary = self.temporary()?;
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        let file = writer.into_inner().map_err(|error| error.into_error())?;
        if let Ok(existing) = fs::metadata(&self.0) {
            file.set_permissions(existing.permissions())?;
        }
        file.sync_all()?;
        Ok(temporary.into_temp_path())
    }

    /// Renames the staged file over the target.
    pub fn replace(&self, staged: TempPath) -> io::Result<()> {
        staged.persist(&self.0).map_err(|error| error.error)
    }
}
