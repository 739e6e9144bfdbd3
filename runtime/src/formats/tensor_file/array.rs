//! The elements of one tensor in a file, which are read when they are wanted.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, ensure};
use tilewright_dsl::DType;

use super::encoding::Encoding;
use super::header::Header;
use super::npz;
use crate::formats::gguf::GgufTensor;
use crate::formats::weight_blocks::WeightBlocks;
use crate::rounding;

const CHUNK_ELEMENTS: usize = 1 << 16;

pub enum Storage {
    Plain,
    /// An entry of a `.npz` archive, by its index.
    Zipped(usize),
    Gguf(GgufTensor),
}

pub struct Array {
    pub header: Header,
    pub file: File,
    pub storage: Storage,
}

/// An empty vector with room for `count` items, or an error in place of an abort.
pub fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let (mut items, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()));
    ensure!(items.try_reserve_exact(count).is_ok(), "out of memory: the host refused {bytes} bytes for it");
    Ok(items)
}

impl Array {
    /// Calls `visit` with chunks of little-endian elements, in file order. Quantised blocks are decoded to `f32`.
    pub fn for_each_chunk(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let (count, size) = (self.header.count(), self.header.encoding.bytes());
        let mut read_all = |reader: &mut dyn Read| {
            let mut chunk = vec![0; CHUNK_ELEMENTS.min(count) * size];
            for done in (0..count).step_by(CHUNK_ELEMENTS) {
                let chunk = &mut chunk[..CHUNK_ELEMENTS.min(count - done) * size];
                self.read_chunk(reader, chunk)?;
                if self.header.big_endian {
                    chunk.chunks_exact_mut(size).for_each(<[u8]>::reverse);
                }
                visit(chunk);
            }
            Ok(())
        };
        if let Storage::Zipped(entry) = self.storage {
            return npz::read_entry(&self.file, entry, self.header.offset, read_all);
        }
        (&self.file).seek(SeekFrom::Start(self.header.offset))?;
        read_all(&mut &self.file)
    }

    fn read_chunk(&self, reader: &mut dyn Read, chunk: &mut [u8]) -> Result<()> {
        let Encoding::Blocks(format) = self.header.encoding else { return Ok(reader.read_exact(chunk)?) };
        let len = chunk.len() / size_of::<f32>();
        let mut bytes = vec![0; len / format.block_len() * format.block_bytes()];
        reader.read_exact(&mut bytes)?;
        let values = WeightBlocks::new(format, [1, len], bytes)?.to_f32();
        chunk.as_chunks_mut().0.iter_mut().zip(values).for_each(|(element, value)| *element = value.to_le_bytes());
        Ok(())
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Result<Vec<f64>> {
        let encoding = self.header.encoding;
        let mut stored = reserve(self.header.count())?;
        self.for_each_chunk(|chunk| {
            let words = chunk.chunks_exact(encoding.bytes()).map(rounding::word);
            stored.extend(words.map(|word| encoding.round(word, DType::F64).1));
        })?;
        Ok(self.header.stored_indices().map(|at| stored[at]).collect())
    }
}
