//! One file of tensors, in any format.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::array::{Array, Storage};
use super::names::choose;
use super::{gguf, npy, npz, safetensors};
use crate::formats::gguf::Gguf;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Gguf,
}

impl Format {
    /// Detects the format from the file's first bytes, whatever its extension.
    pub fn of(mut file: &File) -> Result<Self> {
        let mut start = Vec::new();
        file.take(32).read_to_end(&mut start)?;
        file.rewind()?;
        Ok(match &start[..] {
            [] => bail!("it is empty"),
            [b'G', b'G', b'U', b'F', ..] => Self::Gguf,
            start if start.starts_with(npy::MAGIC) => Self::Npy,
            [_, _, _, _, _, _, _, 0, b'{' | b' ', ..] => Self::Safetensors,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Npz,
            start if start.starts_with(b"version https://git-lfs") => {
                bail!("it is a Git LFS pointer, not the data; fetch that with `git lfs pull`")
            }
            start if start.len() <= 8 => bail!("it is truncated: it has only {} bytes", start.len()),
            _ => bail!("it starts neither as a .npy file nor as a .safetensors, .npz or .gguf file does"),
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
        }
    }
}

enum Contents {
    Npy,
    Npz(npz::Table),
    Safetensors(safetensors::Table),
    Gguf(Gguf),
}

/// A file whose list of tensors has been read. Its errors include the file's path.
pub struct Container {
    pub path: PathBuf,
    file: File,
    contents: Contents,
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let failure = || cannot_read(path);
        let open = || {
            ensure!(fs::metadata(path)?.is_file(), "it is a folder, a pipe or a device, and no file of tensors");
            let file = File::open(path)?;
            Ok((Format::of(&file)?, file))
        };
        let (format, file) = open().with_context(failure)?;
        let contents = match format {
            Format::Npy => Contents::Npy,
            Format::Npz => Contents::Npz(npz::Table::read(&file).with_context(failure)?),
            Format::Safetensors => Contents::Safetensors(safetensors::Table::read(&file).with_context(failure)?),
            Format::Gguf => Contents::Gguf(Gguf::open(path)?),
        };
        Ok(Self { path: path.to_owned(), file, contents })
    }

    /// The tensors' names, sorted. A `.npy` file has none.
    pub fn names(&self) -> Vec<&str> {
        match &self.contents {
            Contents::Npy => Vec::new(),
            Contents::Npz(table) => table.names(),
            Contents::Safetensors(table) => table.names(),
            Contents::Gguf(model) => model.tensors().iter().map(|tensor| tensor.name()).collect(),
        }
    }

    /// The tensor called `wanted`, or the file's only tensor if no name is given.
    pub fn array(&self, wanted: Option<&str>) -> Result<Array> {
        let read = || {
            let (header, storage) = match &self.contents {
                Contents::Npz(table) => {
                    let (header, entry) = table.header(&self.file, choose(&self.names(), wanted)?)?;
                    (header, Storage::Zipped(entry))
                }
                Contents::Safetensors(table) => (table.header(choose(&self.names(), wanted)?)?, Storage::Plain),
                _ => {
                    ensure!(wanted.is_none(), "a .npy file holds one array and no names; leave out the `:NAME`");
                    (npy::read_header(&self.file, self.file.metadata()?.len())?, Storage::Plain)
                }
            };
            Ok(Array { header, file: self.file.try_clone()?, storage })
        };
        match &self.contents {
            // The GGUF reader's errors already name the file.
            Contents::Gguf(model) => gguf::array(model, &self.path, wanted),
            _ => read().with_context(|| cannot_read(&self.path)),
        }
    }
}
