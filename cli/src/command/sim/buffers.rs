//! A launch's buffers: from their files to the device, and back.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tilewright::DType;
use tilewright_sim::Gpu;

use super::comparison::{Expectation, Outcome, Tolerance};
use crate::report_file::make_folder;
use crate::tensor_file::{Encoding, RawArray, WholeFile};

/// What an argument says of its buffer.
pub struct Request {
    pub path: PathBuf,
    pub source: Source,
    pub expected: Option<PathBuf>,
    pub tolerance: Option<Tolerance>,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    /// The file holds the elements. `dtype` says what they are, if the file cannot.
    File { dtype: Option<DType> },
    /// There is no file. Unless it is zeroed, the buffer counts as uninitialised.
    Blank { dtype: DType, shape: Vec<usize>, is_zeroed: bool },
}

struct Buffer {
    /// The input file, or where it would be.
    input: PathBuf,
    name: PathBuf,
    source: Source,
    address: u64,
    array: RawArray,
    expected: Option<(PathBuf, Expectation)>,
}

#[derive(Default)]
pub struct Buffers(Vec<Buffer>);

fn read(path: &Path, most_bytes: u64) -> Result<(PathBuf, RawArray)> {
    let both = || anyhow::Ok((fs::canonicalize(path)?, RawArray::read(path, most_bytes)?));
    both().with_context(|| format!("cannot read {}", path.display()))
}

impl Buffer {
    fn new(gpu: &mut Gpu, name: PathBuf, Request { path, source, .. }: &Request) -> Result<Self> {
        let (input, mut array) = match source {
            Source::File { .. } => read(path, gpu.free_bytes())?,
            Source::Blank { dtype, shape, .. } => {
                ensure!(
                    !path.exists(),
                    "{} exists, and a buffer with a size reads no file; remove one",
                    path.display()
                );
                (path.clone(), RawArray::zeros(*dtype, shape, gpu.free_bytes())?)
            }
        };
        if let Source::File { dtype: Some(dtype) } = *source {
            let holds_bits = array.encoding == Encoding::Unsigned(dtype.bytes());
            let fits = holds_bits || array.encoding == Encoding::of(dtype);
            ensure!(fits, "`type` is {dtype}, but {} holds {}", path.display(), array.encoding);
            (array.encoding, array.is_opaque) = (Encoding::of(dtype), false);
        }
        let address = gpu.alloc(array.elements.len() as u64)?;
        if !matches!(source, Source::Blank { is_zeroed: false, .. }) {
            gpu.write(address, &array.elements)?;
        }
        Ok(Self { input, name, source: source.clone(), address, array, expected: None })
    }

    fn outcome(&self) -> Outcome {
        Outcome::new(self.name.display().to_string(), &self.array, self.expected.as_ref().map(|(_, wanted)| wanted))
    }
}

impl Buffers {
    /// Returns the buffer's address and its size in bytes. Arguments that name the same file share one buffer.
    pub fn upload(&mut self, gpu: &mut Gpu, request: &Request) -> Result<(u64, u64)> {
        let Request { ref path, ref source, tolerance, .. } = *request;
        let name = PathBuf::from(path.file_name().with_context(|| format!("{} names no file", path.display()))?);
        let index = self.0.iter().position(|buffer| buffer.name == name).unwrap_or(self.0.len());
        if let Some(known) = self.0.get(index) {
            let is_same = *path == known.input || fs::canonicalize(path).is_ok_and(|path| path == known.input);
            ensure!(is_same, "two files are named {}, and would be saved as one; rename one", name.display());
            let agrees = [&known.source, &Source::File { dtype: None }].contains(&source);
            ensure!(agrees, "give the size and type of {} where it is first named", name.display());
        } else {
            self.0.push(Buffer::new(gpu, name, request)?);
        }
        let buffer = &mut self.0[index];
        if let Some(expected) = &request.expected {
            let (file, array) = read(expected, gpu.free_bytes()).context("`expect`")?;
            let names = [path, expected].map(|path| path.to_string_lossy());
            let wanted = Expectation::new(&buffer.array, array, tolerance, [&names[0], &names[1]])?;
            let is_only = buffer.expected.as_ref().is_none_or(|(path, it)| (path, it.tolerance) == (&file, tolerance));
            ensure!(is_only, "an earlier argument has another `expect` for {}; keep one", path.display());
            buffer.expected = Some((file, wanted));
        }
        Ok((buffer.address, buffer.array.elements.len() as u64))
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
