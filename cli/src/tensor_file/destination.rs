//! Where an output tensor goes, and in which format.

use std::path::Path;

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
        Ok(Self { file: WholeFile::new(path)?, format })
    }

    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        self.file.replace(self.file.stage(|writer| match &self.format {
            Format::Npy => npy::write(writer, tensor),
            Format::Safetensors { name } => safetensors::write(writer, name, tensor),
        })?)
    }
}
