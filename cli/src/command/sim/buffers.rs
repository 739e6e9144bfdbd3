//! A launch's buffers: from their files to the device, and back.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tilewright_sim::Gpu;

use crate::report_file::make_folder;
use crate::tensor_file::{RawArray, WholeFile};

struct Buffer {
    input: PathBuf,
    name: PathBuf,
    address: u64,
    array: RawArray,
    expected: Option<(PathBuf, RawArray)>,
}

#[derive(Default)]
pub struct Buffers(Vec<Buffer>);

/// A buffer's size, and how it compares with its `expect` array after the launch.
#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub elements: usize,
    /// The number of elements that differ, or `None` if the buffer has no `expect`.
    pub differing: Option<usize>,
    pub first_difference: Option<usize>,
}

fn read(path: &Path, most_bytes: u64) -> Result<(PathBuf, RawArray)> {
    let both = || anyhow::Ok((fs::canonicalize(path)?, RawArray::read(path, most_bytes)?));
    both().with_context(|| format!("cannot read {}", path.display()))
}

impl Buffers {
    /// Returns the buffer's address. Arguments that name the same file share one buffer.
    pub fn upload(&mut self, gpu: &mut Gpu, path: &Path, expected: Option<&Path>) -> Result<u64> {
        let name = PathBuf::from(path.file_name().with_context(|| format!("{} names no file", path.display()))?);
        let index = self.0.iter().position(|buffer| buffer.name == name).unwrap_or(self.0.len());
        if let Some(known) = self.0.get(index) {
            let is_same = fs::canonicalize(path).is_ok_and(|path| path == known.input);
            ensure!(is_same, "two files are named {}, and would be saved as one; rename one", name.display());
        } else {
            let (input, array) = read(path, gpu.free_bytes())?;
            let address = gpu.alloc(array.elements.len() as u64)?;
            gpu.write(address, &array.elements)?;
            self.0.push(Buffer { input, name, address, array, expected: None });
        }
        let buffer = &mut self.0[index];
        if let Some(expected) = expected {
            let (source, wanted) = read(expected, gpu.free_bytes()).context("`expect`")?;
            let (has, wants) = (buffer.array.elements.len(), wanted.elements.len());
            ensure!(has == wants, "{} holds {has} bytes, but {} holds {wants}", path.display(), expected.display());
            let is_only = buffer.expected.as_ref().is_none_or(|(earlier, _)| *earlier == source);
            ensure!(is_only, "an earlier argument has another `expect` for {}; keep one", path.display());
            buffer.expected = Some((source, wanted));
        }
        Ok(buffer.address)
    }

    /// Finds out, before the launch, whether each buffer can be saved in `folder` without replacing an input.
    pub fn destinations(&self, folder: &Path) -> Result<Vec<WholeFile>> {
        let expected = self.0.iter().filter_map(|buffer| Some(&buffer.expected.as_ref()?.0));
        let inputs: Vec<_> = self.0.iter().map(|buffer| &buffer.input).chain(expected).collect();
        make_folder(folder)?;
        let destination = |buffer: &Buffer| {
            let path = folder.join(&buffer.name);
            if fs::canonicalize(&path).is_ok_and(|path| inputs.contains(&&path)) {
                bail!("saving {} would replace an input; give --out another folder", path.display());
            }
            WholeFile::new(&path)
        };
        self.0.iter().map(destination).collect()
    }

    /// Reads the buffers back, saves them and compares them. No file is replaced until all have been written.
    pub fn download(mut self, gpu: &Gpu, destinations: &[WholeFile]) -> Result<Vec<Outcome>> {
        self.0.iter_mut().try_for_each(|buffer| gpu.read(buffer.address, &mut buffer.array.elements))?;
        WholeFile::write_all(destinations.iter().zip(&self.0), |writer, Buffer { array, .. }| {
            Ok(writer.write_all(&array.header).and_then(|()| writer.write_all(&array.elements))?)
        })?;
        Ok(self.0.iter().map(Buffer::outcome).collect())
    }
}

impl Buffer {
    fn outcome(&self) -> Outcome {
        let found = self.array.elements.chunks(self.array.element_bytes);
        let differences = self.expected.as_ref().map(|(_, wanted)| {
            let pairs = found.clone().zip(wanted.elements.chunks(self.array.element_bytes));
            pairs.enumerate().filter(|(_, (found, wanted))| found != wanted).map(|(index, _)| index)
        });
        Outcome {
            name: self.name.display().to_string(),
            elements: found.len(),
            differing: differences.clone().map(Iterator::count),
            first_difference: differences.and_then(|mut indices| indices.next()),
        }
    }
}
