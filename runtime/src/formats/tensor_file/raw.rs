//! A `.npy` file as the bytes that a kernel sees.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::slice::Chunks;

use anyhow::{Result, ensure};
use tilewright_dsl::DType;

use super::array::{Array, Storage, reserve};
use super::encoding::Encoding;
use super::npy;
use crate::rounding;

/// An array of any shape and type, row-major and little-endian however its file holds it.
pub struct RawArray {
    /// The `.npy` header of a file that would hold `elements` in this layout.
    pub header: Vec<u8>,
    pub elements: Vec<u8>,
    pub encoding: Encoding,
    /// Whether the file leaves the type open, as it does for bf16 and fp8. `encoding` is then an unsigned integer.
    pub is_opaque: bool,
}

impl RawArray {
    pub fn zeros(dtype: DType, shape: &[usize], most_bytes: u64) -> Result<Self> {
        let bytes = shape.iter().fold(dtype.bytes() as u128, |bytes, &size| bytes.saturating_mul(size as u128));
        ensure!(bytes <= most_bytes.into(), "it takes {bytes} bytes, and the simulated device has {most_bytes} left");
        let is_opaque = dtype == DType::BF16 || dtype.is_fp8();
        let code = if is_opaque { "V" } else { &dtype.name()[..1] };
        let header = npy::header(&format!("<{code}{}", dtype.bytes()), shape)?;
        let mut elements = reserve(bytes.try_into()?)?;
        elements.resize(bytes as usize, 0);
        Ok(Self { header, elements, encoding: Encoding::of(dtype), is_opaque: false })
    }

    /// The bytes of each element.
    pub fn chunks(&self) -> Chunks<'_, u8> {
        self.elements.chunks(self.encoding.bytes())
    }

    /// The value of the element that has these bytes.
    pub fn value(&self, element: &[u8]) -> f64 {
        self.encoding.round(rounding::word(element), DType::F64).1
    }
    pub fn read(path: &Path, most_bytes: u64) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is a folder, a pipe or a device");
        let mut file = File::open(path)?;
        let (layout, descr) = npy::read_opaque_header(&file, metadata.len())?;
        let (bytes, encoding) = (metadata.len() - layout.offset, layout.encoding);
        let element_bytes = encoding.bytes();
        let is_opaque = descr.contains(['V', 'f']) && matches!(encoding, Encoding::Unsigned(_));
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
            return Ok(Self { header, elements: stored, encoding, is_opaque });
        }
        let mut elements = reserve(stored.len())?;
        for at in array.header.stored_indices() {
            elements.extend_from_slice(&stored[at * element_bytes..][..element_bytes]);
        }
        Ok(Self { header, elements, encoding, is_opaque })
    }
}
