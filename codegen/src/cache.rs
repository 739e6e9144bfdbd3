//! Build products, filed under a hash of everything that went into them.
//!
//! An entry is a folder. It is made under a lock and another name, and renamed when whole, so concurrent builds make
//! it once and a killed build leaves nothing that looks finished.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use crate::error::{Doing, Result};

const SCRATCH_PREFIX: &str = "partial-";

/// No step of a build takes this long, so a scratch folder of this age is a killed build's.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 60 * 60);

/// A hash of a list of inputs.
#[derive(Clone, Default)]
pub(crate) struct Key(Sha256);

impl Key {
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        self.0.update((input.as_ref().len() as u64).to_le_bytes());
        self.0.update(input);
        self
    }

    /// Takes in the names and contents of all files under `folder`.
    pub fn with_tree(mut self, folder: &Path) -> Result<Self> {
        let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>());
        let mut entries = entries.doing("list", folder)?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, key) = (entry.path(), self.with(entry.file_name().as_encoded_bytes()));
            self = if path.is_dir() { key.with_tree(&path)? } else { key.with(fs::read(&path).doing("read", &path)?) };
        }
        Ok(self)
    }

    pub fn hex(&self) -> String {
        self.0.clone().finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

pub(crate) struct Cache(PathBuf);

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).doing("create the kernel cache", folder)?;
        let cache = Self(std::path::absolute(folder).doing("find", folder)?);
        cache.sweep();
        Ok(cache)
    }

    /// Removes what killed builds left. Another build may be doing the same, so a failure is no error.
    fn sweep(&self) {
        let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX) && age(&entry) > Some(ABANDONED_AFTER) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// The folder of an entry, which `make` fills if there is none yet.
    pub fn entry(&self, label: &str, key: &Key, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let name = format!("{label}-{}", key.hex());
        let finished = self.0.join(&name);
        if finished.exists() {
            return Ok(finished);
        }
        let lock_path = self.0.join(format!("{name}.lock"));
        let lock = File::create(&lock_path).doing("create", &lock_path)?;
        // Where the file system has no locks, two builds do the same work, and one's rename wins.
        let _ = lock.lock();
        if !finished.exists() {
            let scratch = self.scratch()?;
            make(scratch.path())?;
            if let Err(cause) = fs::rename(scratch.path(), &finished)
                && !finished.exists()
            {
                return Err(cause).doing("create", &finished);
            }
        }
        let _ = fs::remove_file(lock_path);
        Ok(finished)
    }

    /// An empty folder that no other build uses. Its name is new each time, because the compiler of a killed build
    /// may still be writing to the old one.
    pub fn scratch(&self) -> Result<Scratch> {
        let thread = std::thread::current().id();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let key = Key::default().with(format!("{} {thread:?} {now:?}", std::process::id()));
        let path = self.0.join(format!("{SCRATCH_PREFIX}{}", key.hex()));
        fs::create_dir(&path).doing("create", &path)?;
        Ok(Scratch(path))
    }
}

/// A folder that is removed when dropped.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::Error;

    #[test]
    fn concurrent_builds_make_an_entry_once_and_all_see_it_whole() {
        let (folder, makers) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = Cache::open(folder.path()).unwrap().entry("kernel", &Key::default(), |to| {
                        makers.fetch_add(1, Ordering::Relaxed);
                        std::thread::sleep(Duration::from_millis(50));
                        fs::write(to.join("ptx"), "whole").doing("write", to)
                    });
                    assert_eq!(fs::read_to_string(entry.unwrap().join("ptx")).unwrap(), "whole");
                });
            }
        });
        assert_eq!(makers.into_inner(), 1);
    }

    #[test]
    fn a_failed_attempt_is_not_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let failed = cache.entry("kernel", &Key::default(), |to| {
            fs::write(to.join("half"), "").unwrap();
            Err(Error::new("stopped"))
        });
        assert!(failed.is_err());
        assert!(!cache.entry("kernel", &Key::default(), |_| Ok(())).unwrap().join("half").exists());
    }

    #[test]
    fn keys_tell_where_one_input_ends() {
        assert_ne!(Key::default().with("ab").with("c").hex(), Key::default().with("a").with("bc").hex());
    }
}
