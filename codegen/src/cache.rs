//! The on-disk cache of build products, keyed by a hash of their inputs.
//!
//! An entry is a folder. It is built under a file lock in a temporary folder, and renamed when complete. So concurrent
//! builds make an entry once, and a killed build leaves nothing that looks finished.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use tempfile::TempDir;
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3Default;

use crate::error::{Doing, Result};

const SCRATCH_PREFIX: &str = "partial-";

/// No step of a build takes this long, so a scratch folder of this age is a killed build's.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 60 * 60);

/// The 128-bit XXH3 hash of a list of inputs. The inputs are the author's own, so it need not be cryptographic.
#[derive(Clone, Default)]
pub(crate) struct Key(Xxh3Default);

impl Key {
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        self.0.update(&(input.as_ref().len() as u64).to_le_bytes());
        self.0.update(input.as_ref());
        self
    }

    /// Adds the relative path and the contents of every file under `folder`.
    pub fn with_tree(mut self, folder: &Path) -> Result<Self> {
        for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
            let path = entry.map_err(io::Error::from).doing("list", folder)?.into_path();
            if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(folder)) {
                self = self.with(name.as_os_str().as_encoded_bytes()).with(fs::read(&path).doing("read", &path)?);
            }
        }
        Ok(self)
    }

    pub fn hex(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

/// `OUT_DIR`, if this process is a build script. Cargo sets it for some tests too, but `NUM_JOBS` only for scripts.
pub(crate) fn build_script_out_dir() -> Option<PathBuf> {
    env::var_os("NUM_JOBS").and(env::var_os("OUT_DIR")).map(PathBuf::from)
}

/// `tilewright` in cargo's target folder, so that `check`, `clippy` and all profiles, each with its own `OUT_DIR`,
/// share one cache. Where target folders nest, as trybuild's does, the outermost serves all.
fn default_folder() -> PathBuf {
    let is_target = |path: &&Path| fs::read_to_string(path.join("CACHEDIR.TAG")).is_ok_and(|tag| tag.contains("cargo"));
    let inside = build_script_out_dir().or_else(|| env::current_exe().ok()).unwrap_or_default();
    let target = inside.ancestors().filter(is_target).last().map(Path::to_owned);
    target.or_else(build_script_out_dir).unwrap_or_else(|| "target".into()).join("tilewright")
}

pub(crate) struct Cache(PathBuf);

impl Cache {
    /// Opens the cache in `folder`, or else in `TILEWRIGHT_CACHE`, or else in the default folder.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let named = folder.map(Path::to_owned).or_else(|| env::var_os("TILEWRIGHT_CACHE").map(PathBuf::from));
        let folder = &named.unwrap_or_else(default_folder);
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

    /// A folder that one build at a time works in, and that keeps its contents. The file is the lock on it.
    pub fn working_folder(&self, label: &str, key: &Key) -> Result<(PathBuf, File)> {
        let folder = self.0.join(format!("{label}-{}", key.hex()));
        fs::create_dir_all(&folder).doing("create", &folder)?;
        let lock = File::create(folder.join("lock")).doing("create a lock in", &folder)?;
        // Cargo too works on without a lock where the file system has none.
        let _ = lock.lock();
        Ok((folder, lock))
    }

    /// An empty folder that is removed when dropped. Its name is new each time, because the compiler of a killed build
    /// may still be writing to an old one.
    pub fn scratch(&self) -> Result<TempDir> {
        TempDir::with_prefix_in(SCRATCH_PREFIX, &self.0).doing("create a folder in", &self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::error::Error;

    #[test]
    fn concurrent_builds_make_an_entry_once_and_all_see_it_whole() {
        let (folder, makers) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = Cache::open(Some(folder.path())).unwrap().entry("kernel", &Key::default(), |to| {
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
        let cache = Cache::open(Some(folder.path())).unwrap();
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
