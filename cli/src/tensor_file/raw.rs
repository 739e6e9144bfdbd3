//! A `.npy` file as the bytes that a kernel sees.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Result, ensure};

use super::npy;

/// An array of any shape and type, in the order in which it is stored.
pub struct RawArray {
    pub header: Vec<u8>,
    pub elements: Vec<u8>,
    pub element_bytes: usize,
}

fn take(file: &File, bytes: u64) -> Result<Vec<u8>> {
    let mut taken = Vec::new();
    ensure!(taken.try_reserve_exact(bytes.try_into()?).is_ok(), "there is no memory for its {bytes} bytes");
    file.take(bytes).read_to_end(&mut taken)?;
    Ok(taken)
}

impl RawArray {
    pub fn read(path: &Path, most_bytes: u64) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is a folder, a pipe or a device");
        let mut file = File::open(path)?;
        ensure!(take(&file, npy::MAGIC.len() as u64)? == npy::MAGIC, "it is no .npy file");
        file.rewind()?;
        let header = npy::read_opaque_header(&file, metadata.len())?;
        let (bytes, element_bytes) = (metadata.len() - header.offset, header.encoding.bytes());
        ensure!(!header.big_endian || element_bytes == 1, "it is big-endian, and a GPU is not; save it little-endian");
        ensure!(bytes <= most_bytes, "it holds {bytes} bytes, and the simulated device has {most_bytes} left");
        file.rewind()?;
        Ok(Self { header: take(&file, header.offset)?, elements: take(&file, bytes)?, element_bytes })
    }
}
