//! Where an output tensor goes, and in which format.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tilewright::Tensor;

use super::{WholeFile, npy, safetensors, split_name};

enum Format {
    Npy,
    Safetensors { name: String },
}

/// A place that a tensor could be written to when it was last tried.
pub struct Destination {
    file: WholeFile,
    format: Format,
    /// As the user spelt it.
    spelling: PathBuf,
}

impl Destination {
    /// Finds out now, before any work is done, whether the file can be written.
    pub fn new(spelling: &Path) -> Result<Self> {
        let (path, name) = split_name(spelling);
        let format = Self::format(path, name).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file: WholeFile::new(path)?, format, spelling: spelling.to_owned() })
    }

    fn format(path: &Path, name: Option<&str>) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (extension.to_str(), name) {
            (Some("npy"), None) => Format::Npy,
            (Some("safetensors"), _) => Format::Safetensors { name: name.unwrap_or("d").to_owned() },
            _ => bail!("an output is FILE.npy or FILE.safetensors[:NAME]"),
        };
        ensure!(name != Some("__metadata__"), "the format reserves that name; choose another");
        Ok(format)
    }

    pub fn shares_file_with(&self, other: &Self) -> bool {
        self.file.identity() == other.file.identity()
    }

    /// Replaces no file until every tensor is on the disk.
    pub fn write_all<'a>(outputs: impl Iterator<Item = (&'a Self, &'a Tensor)>) -> Result<()> {
        let stage = |(Self { file, format, .. }, tensor): (&'a Self, &Tensor)| {
            let staged = file.stage(|writer| match format {
                Format::Npy => npy::write(writer, tensor),
                Format::Safetensors { name } => safetensors::write(writer, name, tensor),
            })?;
            Ok((file, staged))
        };
        outputs.map(stage).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|(file, staged)| file.replace(staged))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spelling.display().fmt(f)
    }
}
