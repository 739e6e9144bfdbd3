//! Finds installed programs, CUDA's among them.

use std::env;
use std::path::{Path, PathBuf};

/// Looks on `PATH`, then under `CUDA_HOME` and `/usr/local/cuda`.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits = env::var_os("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into()]);
    let mut folders = env::split_paths(&path).chain(toolkits.map(|home| PathBuf::from(home).join("bin")));
    folders.find_map(|folder| find_in(&folder, name))
}

pub fn find_in(folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(name).with_extension(env::consts::EXE_EXTENSION)).filter(|file| file.is_file())
}
