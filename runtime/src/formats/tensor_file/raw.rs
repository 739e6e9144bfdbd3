//! A `.npy` file as the bytes that a kernel sees.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Result, ensure};

use super::array::{Array, Storage, reserve};
use super::npy;

/// An array of any shape and type, row-major and little-endian however its file holds it.
pub struct RawArray {
    /// The `.npy` header of a file that would hold `elements` in this layout.
    pub header: Vec<u8>,
    pub elements: Vec<u8>,
    pub element_bytes: usize,
}

impl RawArray {
    pub fn read(path: &Path, most_bytes: u64) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is a folder, a pipe or a device");
        let mut file = File::open(path)?;
        let (layout, descr) = npy::read_opaque_header(&file, metadata.len())?;
        let (bytes, element_bytes) = (metadata.len() - layout.offset, layout.encoding.bytes());
        ensure!(bytes <= most_bytes, "it holds {bytes} bytes, and the simulated device has {most_bytes} left");

        let mut header = Vec::new();
        if layout.column_major || layout.big_endian {
            header = npy::header(&descr.replace('>', "<"), &layout.shape)?;
        } else {
            file.rewind()?;
            (&file).take(layout.offset).read_to_end(&mut header)?;
        }
        let (array, mut stored) =
            (Array { header: layout, file, storage: Storage::Plain }, reserve(bytes.try_into()?)?);
        array.for_each_chunk(|chunk| stored.extend_from_slice(chunk))?;
        if !array.header.column_major {
            return Ok(Self { header, elements: stored, element_bytes });
        }
        let mut elements = reserve(stored.len())?;
        for at in array.header.stored_indices() {
            elements.extend_from_slice(&stored[at * element_bytes..][..element_bytes]);
        }
        Ok(Self { header, elements, element_bytes })
    }
}
