//! Keeps two commands from writing the same checkpoints.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, bail};

/// The lock file. It is never removed, or two commands could each lock a different file of this name.
const NAME: &str = "train.lock";

/// Locks a folder of checkpoints until the result is dropped or the process ends, however it ends.
pub fn take(folder: &Path) -> Result<File> {
    let path = folder.join(NAME);
    let failure = || format!("cannot lock {}", path.display());
    let file = File::options().append(true).create(true).open(&path).with_context(failure)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another `tilewright train` is using the checkpoints in {}; wait for it to end, or give --checkpoint \
             another folder",
            folder.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).with_context(failure),
    }
}
