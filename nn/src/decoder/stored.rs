//! A weight tensor in a file, and its bytes on the host.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use tilewright::gguf::GgufTensor;
use tilewright::tensor_file::{Array, Encoding, reserve};
use tilewright::{DType, WeightFormat, bf16, rounding};
use tilewright_dsl::tile::weights::Slab;

/// Where a tensor's data is. It has been checked against its file's size.
pub enum Source {
    Blocks(GgufTensor),
    /// Floats, in one array or in one for each expert. A file is opened only while it is read.
    Floats(Vec<Box<dyn Fn() -> Result<Array>>>),
}

pub struct Entry {
    pub source: Source,
    /// Experts, rows and columns. A plain matrix has one expert, and a vector one row too.
    pub shape: [usize; 3],
}

/// A batch of matrices, in blocks or else in bf16.
pub struct Stored {
    pub format: Option<WeightFormat>,
    pub shape: [usize; 3],
    pub bytes: Vec<u8>,
}

/// The values and the bytes of the least piece of a row.
fn unit(format: Option<WeightFormat>) -> [usize; 2] {
    format.map_or([1, size_of::<bf16>()], |format| [format.block_len(), format.block_bytes()])
}

/// What a weight takes on the device.
pub fn device_bytes_a_weight(format: Option<WeightFormat>) -> f64 {
    format.map_or(size_of::<bf16>() as f64, |format| {
        f64::from(Slab::of(format.layout()).bytes()) / f64::from(Slab::SIDE * Slab::SIDE)
    })
}

impl Entry {
    pub fn format(&self) -> Option<WeightFormat> {
        if let Source::Blocks(tensor) = &self.source { tensor.format() } else { None }
    }

    /// The columns that a cut must keep together.
    pub fn block_len(&self) -> usize {
        unit(self.format())[0]
    }

    pub fn device_bytes(&self) -> f64 {
        let [experts, rows, cols] = self.shape;
        let cols = self.format().map_or(cols, |_| cols.next_multiple_of(Slab::PADDED_K as usize));
        experts as f64 * rows as f64 * cols as f64 * device_bytes_a_weight(self.format())
    }

    pub fn read(&self) -> Result<Stored> {
        let bytes = match &self.source {
            Source::Blocks(tensor) => tensor.bytes()?,
            Source::Floats(arrays) => {
                let mut bytes = reserve(self.shape.iter().product::<usize>() * size_of::<bf16>())?;
                for open in arrays {
                    let array = open()?;
                    let encoding = array.header.encoding;
                    array.for_each_chunk(|chunk| {
                        if encoding == Encoding::Float(DType::BF16) {
                            return bytes.extend_from_slice(chunk);
                        }
                        let words = chunk.chunks_exact(encoding.bytes()).map(rounding::word);
                        bytes.extend(words.flat_map(|word| (encoding.round(word, DType::BF16).0 as u16).to_le_bytes()));
                    })?;
                }
                bytes
            }
        };
        let [len, unit_bytes] = unit(self.format());
        ensure!(
            bytes.len() == self.shape.iter().product::<usize>() / len * unit_bytes,
            "it has changed since it was opened"
        );
        Ok(Stored { format: self.format(), shape: self.shape, bytes })
    }

    /// Reads a small tensor, such as a norm's weight, without rounding it to bf16.
    pub fn values(&self) -> Result<Vec<f32>> {
        match &self.source {
            Source::Blocks(tensor) => Ok(tensor.blocks()?.to_f32()),
            Source::Floats(arrays) => {
                let values = arrays.first().context("it has no data")?()?.values()?;
                Ok(values.into_iter().map(|value| value as f32).collect())
            }
        }
    }
}

impl Stored {
    /// These rows of each matrix, and the whole blocks that cover these columns. Also returns the columns that it has.
    pub fn cut(&self, rows: Range<usize>, cols: Range<usize>) -> (Self, Range<usize>) {
        let ([experts, height, width], [len, unit_bytes]) = (self.shape, unit(self.format));
        let (units, row_bytes) = (cols.start / len..cols.end.div_ceil(len), width / len * unit_bytes);
        let mut bytes = Vec::with_capacity(experts * rows.len() * units.len() * unit_bytes);
        for row in (0..experts).flat_map(|expert| rows.clone().map(move |row| expert * height + row)) {
            bytes.extend_from_slice(&self.bytes[row * row_bytes..][units.start * unit_bytes..units.end * unit_bytes]);
        }
        let shape = [experts, rows.len(), units.len() * len];
        (Self { format: self.format, shape, bytes }, units.start * len..units.end * len)
    }

    /// Each matrix's rows, followed by those of `other`, which has the same format and columns.
    pub fn above(&self, other: &Self) -> Self {
        let [own, others] = [self, other].map(|it| it.bytes.chunks(it.bytes.len() / it.shape[0]));
        let bytes = own.zip(others).flat_map(<[_; 2]>::from).collect::<Vec<_>>().concat();
        Self { format: self.format, shape: [self.shape[0], self.shape[1] + other.shape[1], self.shape[2]], bytes }
    }
}
